// Real processes, and one promise throughout: what was accepted arrives once, and in order.
import { cpSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { describe, expect, test } from 'vitest'
import { audit, ledgerOf } from '../support/audit.js'
import {
  eventually,
  execute,
  ROOT,
  range,
  requireProgram,
  scratch,
  seeded,
  sleep,
  stampgate,
} from '../support/environment.js'
import { single, unstartedPair } from '../support/gateway.js'
import { hub, textOf, unsigned } from '../support/parties.js'
import { proxyTo } from '../support/proxy.js'

const processes = (options) => unstartedPair({ runtimes: ['process', 'process'], ...options })
const startAll = (...gateways) => Promise.all(gateways.map((gateway) => gateway.start()))
const numbered = (count, from = 0, padding = '') => range(count, from).map((index) => unsigned(`${index} ${padding}`))
const numbers = (envelopes) => envelopes.map((envelope) => Number.parseInt(textOf(envelope), 10))

/** As a publisher would: the same batch again until it is answered. */
function insist(gateway, batch) {
  return eventually(async () =>
    expect((await gateway.post('acme.hub', batch)).body.results.filter(({ status }) => status === 'refused')).toEqual(
      [],
    ),
  )
}

async function expectExactly(count, { acme, globex }, received = globex.receive('globex.hub', count)) {
  expect(numbers(await received)).toEqual(range(count))
  await acme.expectPeer(globex.id, { backlog: 0, parked: 0 }, 60_000)
  await globex.expectPeer('globex.hub', { backlog: 0, delivered: count })
  expect((await audit(acme.folder.trust(), await ledgerOf(acme), await ledgerOf(globex))).faults).toEqual([])
}

describe.each(['push', 'pull'])('over %s', (link) => {
  test('kill -9 of either gateway under load, again and again', { timeout: 200_000 }, async () => {
    const { acme, globex } = await processes({ link })
    await startAll(acme, globex)
    const random = seeded(link.length * 1009 + link.charCodeAt(2))
    const received = globex.receive('globex.hub', 4000, { signal: AbortSignal.timeout(180_000) })
    let killing = Promise.resolve()
    for (const round of range(80)) {
      if (round % 10 === 3) {
        await killing
        const victim = [acme, globex][Math.floor(round / 10) % 2]
        killing = sleep(random() * 120)
          .then(() => victim.stop('SIGKILL'))
          .then(() => victim.resume())
      }
      await insist(acme, numbered(50, round * 50))
    }
    await killing
    await expectExactly(4000, { acme, globex }, received)
  })

  test('an answer lost after the commit', async () => {
    const { acme, globex } = await processes({ link })
    const [caller, called, setting] = link === 'push' ? [acme, globex, 'push_to'] : [globex, acme, 'pull_from']
    const proxy = await proxyTo(called.port)
    caller.config.peers[called.id][setting] = proxy.url
    await startAll(acme, globex)
    let lost = 0
    // The answer is the response to a push, and the ack of a pull, which is the only large frame that goes up.
    proxy.passes = (direction, chunk, cut) =>
      lost === 3 || direction !== (link === 'push' ? 'down' : 'up') || chunk.length < 1500 || !(++lost && cut())
    await acme.send('acme.hub', numbered(300), 100)
    await expectExactly(300, { acme, globex })
    expect([lost, (await globex.admin('status')).decisions.duplicate > 0]).toEqual([3, true])
  })

  test('a peer that is down, then returns when there is no new traffic', async () => {
    const { acme, globex } = await processes({ link })
    await acme.start()
    await acme.send('acme.hub', numbered(100))
    await acme.stop('SIGKILL')
    await acme.resume()
    await globex.start()
    await expectExactly(100, { acme, globex })
  })
})

test('a subscriber that stops reading during 100 MB of traffic', async () => {
  const gateway = await single({}, [], 'process')
  const stalled = await gateway.socket('acme.reader', 'name=slow', { acks: true })
  stalled.ws.pause()
  const [others] = await Promise.all([
    gateway.receive('acme.reader', 200),
    gateway.send('acme.hub', numbered(200, 0, 'x'.repeat(500_000)), 10),
  ])
  stalled.ws.resume()
  await stalled.next('envelope', 200)
  expect([numbers(others), numbers(stalled.of('envelope').map(({ envelope }) => envelope))]).toEqual([
    range(200),
    range(200),
  ])
})

test('a full store answers 503, holds the link back, and recovers', async () => {
  const { acme, globex } = await processes({
    globex: { retention: '0s', limits: { store_bytes: '3MB', peer_bytes: '1GB' } },
  })
  await startAll(acme, globex)
  for (const index of range(12)) {
    await acme.send('acme.hub', numbered(1, index, 'x'.repeat(400_000)))
    await sleep(50)
  }
  await acme.expectPeer(globex.id, { links: [{ state: 'down', error: expect.stringContaining('store-full') }] })
  await expectExactly(12, { acme, globex })
})

test('a disk that takes no more answers 503, and loses nothing that it accepted', async () => {
  const gateway = await single({}, [], 'process')
  const limitFileSize = (soft) =>
    execute(requireProgram('prlimit'), [`--pid=${gateway.running.run.child.pid}`, `--fsize=${soft}:unlimited`])
  await limitFileSize(2_000_000)
  const envelopes = numbered(10, 0, 'x'.repeat(300_000))
  let answer = { status: 200 }
  for (const envelope of envelopes) if (answer.status === 200) answer = await gateway.post('acme.hub', envelope)
  expect(answer).toMatchObject({ status: 503, body: { code: 'store-unavailable' } })
  await limitFileSize(1)
  await gateway.change((config) => Object.assign(config.peers, hub('acme.new', 'DE')))
  expect((await gateway.post('acme.new', [])).status).toBe(200)
  await limitFileSize('unlimited')
  await insist(gateway, envelopes)
  expect(numbers(await gateway.receive('acme.reader', 10))).toEqual(range(10))
  const ledger = await ledgerOf(gateway)
  expect([(await audit([gateway.self], ledger)).faults, ledger.filter(({ type }) => type === 'terms').length]).toEqual([
    [],
    2,
  ])
})

test('a clock that steps back', async () => {
  const { acme, globex } = await processes()
  Object.assign(acme, {
    nodeArgs: ['--import', join(ROOT, 'test/support/shifted-clock.js')],
    env: { CLOCK_STEPS: '100000,250000,-350000' },
  })
  const stepTo = async (behind) => {
    acme.running.run.child.kill('SIGUSR2')
    await eventually(() => expect(acme.running.run.stdout).toContain(`"behind":${behind}}`))
  }
  await acme.start()
  await acme.send('acme.hub', numbered(10))
  await stepTo(100_000)
  await acme.send('acme.hub', numbered(10, 10))
  await stepTo(350_000)
  expect(await acme.post('acme.hub', unsigned())).toMatchObject({ status: 503, body: { code: 'clock-behind' } })
  await globex.start()
  await acme.expectPeer(globex.id, { delivered: 20, clock_drift_seconds: expect.closeTo(350, -1) })
  await stepTo(0)
  await acme.send('acme.hub', numbered(10, 20))
  await expectExactly(30, { acme, globex })
})

test('a rotation and a revocation, each with a backlog queued', async () => {
  const { acme, globex } = await processes()
  await acme.start()
  globex.write()
  const run = async ({ folder }, ...args) => expect(await stampgate(folder.dir, ...args)).toMatchObject({ code: 0 })
  const sendCard = async () => {
    const file = join(scratch(), 'card.json')
    await run(acme, 'card', '--out', file)
    await run(globex, 'peer', 'update', file, '--yes')
  }
  await acme.send('acme.hub', numbered(50))
  await run(acme, 'key', 'rotate', '--in', '1s')
  await sendCard()
  await sleep(1000)
  await acme.send('acme.hub', numbered(50, 50))
  await run(acme, 'key', 'revoke', acme.folder.trust().keys(acme.id)[1].id)
  await sendCard()
  await acme.send('acme.hub', numbered(50, 100))
  await globex.resume()

  globex.parties = [{ card: acme.folder.trust().card(acme.id) }]
  const received = await globex.receive('globex.hub', 150)
  const [first, , third] = acme.folder.trust().keys(acme.id)
  expect(received.map(({ signed_by }) => signed_by[1].key_id)).toEqual([
    ...Array(50).fill(first.id),
    ...Array(100).fill(third.id),
  ])
  await expectExactly(150, { acme, globex }, received)
})

test('a restore from an older backup gives unknown-cursor, also once the feed is as long again', async () => {
  const gateway = await single({}, [], 'process')
  const backup = scratch()
  await gateway.send('acme.hub', numbered(2))
  expect(await gateway.stop()).toBe(0)
  cpSync(gateway.folder.dataDir, backup, { recursive: true })
  await gateway.resume()
  await gateway.send('acme.hub', numbered(2, 2))
  const before = await gateway.socket('acme.reader')
  const [old, newer] = [await before.next('envelope', 2), await before.next('envelope', 3)]

  await gateway.stop()
  rmSync(gateway.folder.dataDir, { recursive: true })
  cpSync(backup, gateway.folder.dataDir, { recursive: true })
  await gateway.resume()
  for (const from of [10, 15]) {
    expect((await (await gateway.socket('acme.reader', `after=${newer.cursor}`)).next('error')).code).toBe(
      'unknown-cursor',
    )
    await gateway.send('acme.hub', numbered(5, from))
  }
  expect(numbers(await gateway.receive('acme.reader', 1, { after: old.cursor }))).toEqual([10])
})
