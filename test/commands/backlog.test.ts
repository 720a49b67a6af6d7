import { expect, test } from 'vitest'
import { formsOfText, foundInStore } from '../support/data-folder.js'
import { bin, eventually, jsonLines, launch, printed, program, stampgate } from '../support/environment.js'
import { pair, single, unstartedPair } from '../support/gateway.js'
import { unsigned } from '../support/parties.js'
import { auditClean, HOUR } from '../support/scenario.js'
import { copyStore } from '../support/witnessing.js'

const TEXT = 'not to be kept!'
const isStored = (gateway) => foundInStore(gateway, formsOfText(TEXT)).length > 0

test.each(['running', 'stopped'])('peer remove on a %s gateway loses a backlog only when told to', async (state) => {
  const { acme, globex } = await unstartedPair()
  await (await acme.start()).send('acme.hub', [unsigned(TEXT), unsigned(TEXT)])
  if (state === 'stopped') await acme.stop()
  const remove = (...flags) => stampgate(acme.folder.dir, 'peer', 'remove', globex.id, ...flags)
  expect((await remove()).stderr).toMatch(/would lose 2 envelopes.*--discard/)
  expect([acme.folder.setup().peers.has(globex.id), isStored(acme)]).toEqual([true, true])
  expect(await remove('--discard')).toMatchObject({ code: 0, stdout: expect.stringContaining('Discarded 2 envelopes') })
  await eventually(() => {
    acme.clock.pass(200)
    expect(isStored(acme)).toBe(false)
  }, 5000)
  if (state === 'stopped') await acme.resume()
  expect((await auditClean(acme)).outcomes).toEqual({ discarded: 2 })
})

test('a peer that is edited out stays in the status with its backlog, until that is discarded', async () => {
  const { acme, globex } = await unstartedPair()
  await (await acme.start()).send('acme.hub', [unsigned()])
  await acme.change((config) => {
    config.routes = []
    delete config.peers[globex.id]
  })
  await acme.expectPeer(globex.id, { state: 'removed', backlog: 1 })
  expect((await stampgate(acme.folder.dir, 'discard', '--peer', globex.id)).stdout).toContain('Discarded 1 envelope')
  expect(await acme.peer(globex.id)).toBeUndefined()
  await auditClean(acme)
})

test("a stopped gateway's ledger export erases what has expired, and records that", async () => {
  const gateway = await single()
  await gateway.stop()
  gateway.clock.step(-2 * HOUR)
  await gateway.resume()
  await gateway.admin('clock/confirm', { method: 'POST' })
  const query = 'classification=public&residency=EU&model_class=frontier-ok&ttl_seconds=60'
  await gateway.call('acme.hub', `/v1/publish/news?${query}`, { method: 'POST', body: TEXT })
  await gateway.stop()
  expect(isStored(gateway)).toBe(true)
  const { stdout } = await stampgate(gateway.folder.dir, 'ledger', 'export')
  expect(jsonLines(stdout).find(({ type }) => type === 'erased').envelopes).toMatchObject([
    { reason: 'expiry', undelivered: ['acme.reader'] },
  ])
  expect(isStored(gateway)).toBe(false)
})

test.runIf(process.platform === 'linux' && program('script'))(
  'discard spares what came after its question',
  async () => {
    const gateway = await single({ shards: 2 })
    await gateway.send('acme.hub', [unsigned(), unsigned()])
    const command = `${process.execPath} ${bin('stampgate')} --dir ${gateway.folder.dir} discard --peer acme.reader`
    const terminal = launch('script', ['-qec', command, '/dev/null'], { isTypedTo: true })
    await printed(terminal, (text) => text.includes('Discard 2 envelopes'))
    await gateway.send('acme.hub', [unsigned()])
    terminal.child.stdin.end('y\n')
    expect(await terminal.exited).toBe(0)
    await gateway.expectPeer('acme.reader', { discarded: 2, backlog: 1 })
  },
)

test.runIf(process.platform === 'linux' && program('script'))(
  'redrive asks before it overrides a recovery',
  async () => {
    const { acme, globex } = await pair()
    await acme.send('acme.hub', [unsigned()])
    await acme.expectPeer(globex.id, { delivered: 1 })
    const putBack = await copyStore(globex)
    await globex.resume().then(() => acme.send('acme.hub', [unsigned()]))
    await acme.expectPeer(globex.id, { delivered: 2 })
    await Promise.all([acme.stop(), globex.stop()])
    await putBack().then(() => globex.resume())
    await globex.expectPeer('globex.hub', { parked: 1 })
    const command = `${process.execPath} ${bin('stampgate')} --dir ${globex.folder.dir} redrive`
    for (const [answer, code, parked] of [
      ['n', 1, 1],
      ['y', 0, 0],
    ]) {
      const terminal = launch('script', ['-qec', command, '/dev/null'], { isTypedTo: true })
      await printed(terminal, (text) => /waits for acme.gateway .* erased content/.test(text))
      terminal.child.stdin.end(`${answer}\n`)
      expect([await terminal.exited, (await globex.peer('globex.hub')).parked]).toEqual([code, parked])
    }
  },
)
