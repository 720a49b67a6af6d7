import { spawnSync } from 'node:child_process'
import { rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { execute, launch, needed, printed, ROOT, requireProgram, scratch } from '../support/environment.js'
import { PART, publishParts, smallFile, storedParts } from '../support/files.js'
import { partner, route, single } from '../support/gateway.js'
import { party, textOf, tokenOf, unsigned } from '../support/parties.js'

const python = needed(
  'Python with cryptography',
  ['python3', '/usr/bin/python3'].find((name) => spawnSync(name, ['-c', 'import cryptography']).status === 0),
)

test.skipIf(!python)('the Python example signs and publishes an envelope', async () => {
  const desk = party('acme.desk', 'DE')
  const gateway = await single({ peers: partner(desk), routes: [route(desk.id, 'acme.reader')] }, [desk])
  const key = join(scratch(), 'key.pem')
  writeFileSync(key, desk.pem())
  const cards = [gateway, desk].map(({ id }) => join(gateway.folder.keysDir, `${id}.json`))
  expect(
    await execute(python, [join(ROOT, 'examples/publish.py'), gateway.url, ...cards, key, 'trades.größe', 'grüß dich']),
  ).toMatchObject({ code: 0 })
  expect((await gateway.receive('acme.reader', 1)).map(textOf)).toEqual(['grüß dich'])
})

test('the Python worker goes on past a failure and a restart, and acts on an erasure', async () => {
  const gateway = await single()
  const start = (token) =>
    launch(requireProgram('python3'), [join(ROOT, 'examples/worker.py'), gateway.url, 'billing'], {
      env: { STAMPGATE_TOKEN: token },
    })
  const worker = start(tokenOf('acme.reader'))
  // The example cannot decode this payload as text, so its handler raises.
  await gateway.send('acme.hub', [unsigned(Uint8Array.of(0xff))])
  const { digest } = (await gateway.post('acme.hub', { ...unsigned('order'), attributes: { desk: 'rates' } })).result
  await gateway.expectPeer('acme.reader', { delivered: 1, queues: [{ depth: 1 }] })
  expect(worker.stderr).toContain('failed:')

  await gateway.stop()
  await gateway.resume()
  await gateway.client('acme.hub').erase(digest)
  await printed(worker, (text) => text.includes(`${digest}\n`))
  expect(worker.stdout).toBe(`acme.hub {'desk': 'rates'} order\nerased ${digest}\n`)
  await gateway.expectPeer('acme.reader', { erasures_pending: 0, erasures_unconfirmed: 0 })

  const stranger = start('wrong')
  expect([await stranger.exited, stranger.stderr]).toEqual([1, expect.stringContaining('unauthenticated')])
})

test('the Python worker downloads a file, and does not acknowledge one that breaks off', async () => {
  const gateway = await single()
  await publishParts(gateway, smallFile(3 * PART))
  const earlier = storedParts(gateway)
  await publishParts(gateway, smallFile(4 * PART, { seed: 2 }))
  rmSync(storedParts(gateway).find((part) => !earlier.includes(part) && part.endsWith('/2')))
  const worker = launch(requireProgram('python3'), [join(ROOT, 'examples/worker.py'), gateway.url, 'scans'], {
    env: { STAMPGATE_TOKEN: tokenOf('acme.reader') },
  })
  await expect.poll(() => worker.stderr, { timeout: 10_000 }).toContain('failed:')
  expect(worker.stdout).toBe(`acme.hub {} ${3 * PART} bytes\n`)
  await gateway.expectPeer('acme.reader', { delivered: 1 })
})
