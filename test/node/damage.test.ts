// Bytes of the store change while the gateway is stopped.
import { readFileSync, rmSync, writeFileSync } from 'node:fs'
import { expect, test } from 'vitest'
import { audit, ledgerOf } from '../support/audit.js'
import { formsOfText } from '../support/data-folder.js'
import { mockServer, printed, range, seeded } from '../support/environment.js'
import { ADMIN_TOKEN, route, single } from '../support/gateway.js'
import { textOf, unsigned } from '../support/parties.js'
import { serve } from '../support/runtimes.js'

/** A stopped gateway, with each batch queued for a subscriber and for a webhook that will be up at the next start. */
async function stoppedWith(batches) {
  const received = []
  let status = 503
  const webhook = await mockServer((_, body, response) => {
    if (status === 200) received.push(textOf(JSON.parse(body)))
    response.writeHead(status).end()
  })
  const gateway = await single({
    peers: { 'acme.erp': { location: 'DE', clearance: 'restricted', webhook } },
    routes: [route('acme.hub', 'acme.erp')],
  })
  for (const batch of batches) await gateway.send('acme.hub', batch)
  await gateway.stop()
  status = 200
  const file = gateway.folder.storeFile(0)
  const bytes = readFileSync(file)
  return { gateway, received, file, bytes, pageSize: bytes.readUInt16BE(16) === 1 ? 65_536 : bytes.readUInt16BE(16) }
}

function offsetsOf(bytes, needle) {
  const offsets = []
  for (let at = bytes.indexOf(needle); at >= 0; at = bytes.indexOf(needle, at + 1)) offsets.push(at)
  return offsets
}

async function expectParked({ gateway, received }, damaged, others) {
  await gateway.resume()
  await gateway.expectPeer('acme.erp', { backlog: 0 }, 10_000)
  expect(received).toEqual(others.map(textOf))
  expect((await gateway.receive('acme.reader', others.length)).map(textOf)).toEqual(others.map(textOf))
  for (const peer of ['acme.erp', 'acme.reader'])
    await gateway.expectPeer(peer, { backlog: 0, parked: 1, delivered: others.length })
  const [{ destinations }] = (await gateway.admin(`trace?message_id=${damaged.meta.message_id}`)).traces
  expect(destinations).toMatchObject(range(2).map(() => ({ state: 'parked', code: 'content-damaged' })))
  expect(JSON.stringify(gateway.logs)).toContain('content-damaged')
  expect((await gateway.post('acme.hub', damaged)).result).toMatchObject({ code: 'id-conflict' })

  await gateway.send('acme.hub', [unsigned('afterwards')])
  await gateway.expectPeer('acme.erp', { delivered: others.length + 1 })
  expect((await audit([gateway.self], await ledgerOf(gateway))).faults).toEqual([])
}

test('content with a changed byte is parked and reported, and the rest of its batch flows', async () => {
  const [first, damaged, last] = ['the first', 'pay 100 to Ada!', 'the last'].map((text) => unsigned(text))
  const store = await stoppedWith([[first, damaged, last]])
  const forged = formsOfText('pay 900 to Ada!')
  const changed = formsOfText(textOf(damaged)).flatMap((form, index) =>
    offsetsOf(store.bytes, form).map((offset) => store.bytes.write(forged[index], offset)),
  )
  expect(changed).not.toEqual([])
  writeFileSync(store.file, store.bytes)
  await expectParked(store, damaged, [first, last])
})

test.each([
  ['zeros', 0],
  ['ones', 0xff],
])('content with a page overwritten by %s is parked and reported, and the rest flows', async (_, fill) => {
  const [first, damaged, last] = ['the first', 'LOSES-A-PAGE'.repeat(20_000), 'the last'].map((text) => unsigned(text))
  const store = await stoppedWith([[first], [damaged], [last]])
  const offsets = formsOfText('LOSES-A-PAGE').flatMap((form) => offsetsOf(store.bytes, form))
  const page = Math.floor(offsets[offsets.length >> 1] / store.pageSize)
  writeFileSync(store.file, store.bytes.fill(fill, page * store.pageSize, (page + 1) * store.pageSize))
  await expectParked(store, damaged, [first, last])
})

/** Starts the gateway, asks it for everything that reads or writes the store, and stops it. Any answer will do. */
async function exercise(gateway) {
  const run = serve(gateway)
  await printed(run, (text) => text.includes('"listening"'))
  const admin = (path, init) => gateway.call({ token: ADMIN_TOKEN }, `/admin/${path}`, init)
  await Promise.allSettled([
    gateway.post('acme.hub', unsigned()),
    gateway.socket('acme.reader', 'name=n', { acks: true }),
    ...['status', 'ledger', 'trace?message_id=m-1'].map((path) => admin(path)),
  ])
  await admin('redrive?since=2020-01-01T00:00:00Z', { method: 'POST' }).catch(() => undefined)
  run.child.kill()
  return { code: await run.exited, ...run }
}

test('no damaged page ends the process with a stack trace, or changes what is delivered', async () => {
  const texts = range(4).map((index) => `envelope ${index}`)
  const { gateway, received, file, bytes, pageSize } = await stoppedWith([
    texts.map((text, index) => unsigned(text, { meta: { message_id: `m-${index}` } })),
  ])
  const pageAt = (page) => bytes.subarray(page * pageSize, (page + 1) * pageSize)
  const used = range(bytes.length / pageSize).filter((page) => pageAt(page).some(Boolean))
  const random = seeded(12)
  for (const page of used) {
    const copy = Buffer.from(bytes)
    copy.set(
      pageAt(page).map(() => random() * 256),
      page * pageSize,
    )
    rmSync(`${file}-wal`, { force: true })
    writeFileSync(file, copy)
    const { code, stdout, stderr } = await exercise(gateway)
    expect(stderr, `page ${page}`).not.toMatch(/^\s+at .*:\d+/m)
    // Either it runs until it is told to stop, or it does not start and says why.
    if (stdout.includes('"listening"'))
      expect([code, stdout], `page ${page}`).toEqual([0, expect.stringContaining('"stopped"')])
    else expect(stderr, `page ${page}`).toMatch(/backup/)
  }
  expect(received.filter((text) => ![...texts, 'hello'].includes(text))).toEqual([])
})
