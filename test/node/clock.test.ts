import { describe, expect, test } from 'vitest'
import { ledgerOf } from '../support/audit.js'
import { callRoute, echoService, label, serviceAt } from '../support/calls.js'
import { eventually, sleep, stampgate } from '../support/environment.js'
import { pair, single, unstartedPair } from '../support/gateway.js'
import { hub, textOf, unsigned } from '../support/parties.js'
import { auditClean, DAY, eventsOf, HOUR, MINUTE, numbered, numbersIn, YEAR } from '../support/scenario.js'
import { loseStore } from '../support/witnessing.js'

const publish = (gateway, body = 'now') =>
  gateway.call(
    'acme.hub',
    '/v1/publish/news?classification=public&residency=EU&model_class=frontier-ok&ttl_seconds=60',
    {
      method: 'POST',
      body,
    },
  )

const problemsOf = async (gateway) => (await gateway.admin('status')).problems.map(({ code }) => code)

async function expectNothingDatedAhead(gateway) {
  const { peers } = await gateway.admin('status')
  const times = [...(await ledgerOf(gateway)).map(({ at }) => at), ...peers.map((peer) => peer.last_contact)]
  expect(times.filter((time) => Date.parse(time) > Date.now() + 4 * MINUTE)).toEqual([])
}

/** Lets time go by in steps, so that the gateway acts in between. */
async function pass({ clock }, ms, steps = 10) {
  for (let step = 0; step < steps; step++) {
    clock.pass(ms / steps)
    await sleep(15)
  }
}

async function jump(gateway, ms, when) {
  if (when === 'at a start') await gateway.stop()
  gateway.clock.step(ms)
  if (when === 'at a start') await gateway.resume()
}

describe.each(['while running', 'at a start'])('a clock that jumps %s', (when) => {
  test('by a year destroys and dates nothing, and all goes on once it is put right', async () => {
    const gateway = await single()
    await gateway.send('acme.hub', numbered(3))
    await jump(gateway, YEAR, when)
    expect(await publish(gateway)).toMatchObject({ status: 503, body: { code: 'clock-ahead' } })
    await pass(gateway, MINUTE)
    expect(await problemsOf(gateway)).toEqual(['clock-ahead'])
    await jump(gateway, -YEAR, when)
    await expectNothingDatedAhead(gateway)
    await gateway.send('acme.hub', numbered(1, 3))
    expect(numbersIn(await gateway.receive('acme.reader', 4))).toEqual([0, 1, 2, 3])
    await auditClean(gateway)
  })

  test('by two days for some seconds costs a subscriber nothing', async () => {
    const gateway = await single()
    await gateway.send('acme.hub', [...numbered(3), unsigned('3', { ttl_seconds: 604_800 })])
    await jump(gateway, 2 * DAY, when)
    await pass(gateway, 6000)
    const socket = await gateway.socket('acme.reader', 'name=n', { acks: true })
    await gateway.expectPeer('acme.reader', { delivered: 1 })
    gateway.clock.step(-2 * DAY)
    await gateway.expectPeer('acme.reader', { delivered: 4, expired_undelivered: 0 }, 5000)
    expect(numbersIn(socket.of('envelope').map(({ envelope }) => envelope))).toEqual([3, 0, 1, 2])
    await eventually(async () => expect((await publish(gateway)).status).toBe(200), 5000)
    await auditClean(gateway)
  })

  test.each(['push', 'pull'])('by two days is not believed against a partner, over %s, at either end', async (link) => {
    const { acme, globex } = await pair({ link })
    await acme.send('acme.hub', numbered(3))
    await acme.expectPeer(globex.id, { delivered: 3 })
    for (const gateway of [acme, globex]) {
      await jump(gateway, 2 * DAY, when)
      for (let seconds = 0; seconds < 40; seconds += 2)
        await Promise.all([acme, globex].map((end) => pass(end, 2000, 1)))
      expect(await problemsOf(gateway)).toEqual(['clock-ahead'])
      gateway.clock.step(-2 * DAY)
      await eventually(async () => expect(await problemsOf(gateway)).toEqual([]), 5000)
      await expectNothingDatedAhead(gateway)
    }
    expect(numbersIn(await globex.receive('globex.hub', 3))).toEqual([0, 1, 2])
    await auditClean(acme, globex)
  })
})

test('what a named subscriber passed over by a wrong clock still reaches it after a restart', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', [...numbered(2), unsigned('2', { ttl_seconds: 604_800 })])
  await jump(gateway, 2 * DAY, 'at a start')
  await gateway.socket('acme.reader', 'name=n', { acks: true })
  await gateway.expectPeer('acme.reader', { delivered: 1 })
  await jump(gateway, -2 * DAY, 'at a start')
  expect(numbersIn(await gateway.receive('acme.reader', 2, { name: 'n' }))).toEqual([0, 1])
  await gateway.admin('clock/confirm', { method: 'POST' })
  await auditClean(gateway)
})

describe.each([
  ['while running', (gateway) => gateway.receive('acme.reader', 3)],
  ['at a start', async (_, partner) => (await partner.start()).receive('globex.hub', 3)],
])('a step of two days %s that no partner can bear out', (when, receive) => {
  async function stepped() {
    const { acme, globex } = when === 'at a start' ? await unstartedPair() : { acme: await single() }
    if (globex) await acme.start()
    await acme.send('acme.hub', numbered(3))
    await jump(acme, 2 * DAY, when)
    await pass(acme, MINUTE)
    await acme.stop()
    await acme.resume()
    expect((await publish(acme)).status).toBe(200)
    await pass(acme, 2 * MINUTE)
    const reader = globex?.id ?? 'acme.reader'
    await acme.expectPeer(reader, { backlog: 3, expired_undelivered: 1 })
    expect(await problemsOf(acme)).toEqual(['clock-unconfirmed'])
    return { acme, globex, reader }
  }

  test('erases nothing from before it, however long it lasts', async () => {
    const { acme, globex } = await stepped()
    acme.clock.step(-2 * DAY - 3 * MINUTE)
    expect(numbersIn(await receive(acme, globex))).toEqual([0, 1, 2])
  })

  test.each([
    ['it is confirmed', (gateway) => gateway.admin('clock/confirm', { method: 'POST' })],
    ['it has expired by the earlier time too', ({ clock }) => clock.pass(DAY)],
  ])('lets that go once %s', async (_, settle) => {
    const { acme, reader } = await stepped()
    await settle(acme)
    await acme.expectPeer(reader, { backlog: 0, expired_undelivered: 4 })
    expect(await problemsOf(acme)).toEqual([])
  })
})

test('a clock that is put right after minutes takes the ledger back with it', async () => {
  const gateway = await single()
  gateway.clock.step(HOUR)
  await pass(gateway, 2 * MINUTE)
  expect((await publish(gateway)).status).toBe(200)
  gateway.clock.step(-HOUR)
  await eventually(async () => expect((await publish(gateway)).status).toBe(200), 5000)
  expect((await auditClean(gateway)).notices).toContain('clock-reset')
})

test('a restore under a clock that was ahead fails no calls once the clock is put right', async () => {
  const service = await echoService()
  const gateway = await single({
    peers: { ...hub('acme.hub', 'DE', { labels: [label(['>'])] }), 'acme.desk': serviceAt(service.url) },
    routes: [callRoute('acme.hub', 'acme.desk')],
  })
  await gateway.stop()
  await loseStore(gateway)
  gateway.clock.step(HOUR)
  await pass(await gateway.resume(), 2 * MINUTE)
  const call = () => gateway.call('acme.hub', '/v1/call/a', { method: 'POST' })
  expect((await call()).status).toBe(200)
  gateway.clock.step(-HOUR)
  await gateway.admin('clock/confirm', { method: 'POST' })
  expect((await ledgerOf(gateway)).map(({ type }) => type)).toEqual(expect.arrayContaining(['restored', 'clock-reset']))
  expect((await call()).status).toBe(200)
})

test.each([
  ["a weekend's stop", (gateway) => jump(gateway, 3 * DAY, 'at a start')],
  ["a laptop's sleep", ({ clock }) => clock.pass(20 * DAY)],
])('%s carries on unasked, and what expired meanwhile is erased', async (_, absence) => {
  const gateway = await single()
  await gateway.send('acme.hub', [unsigned('brief'), unsigned('lasting', { ttl_seconds: 2_592_000 })])
  await absence(gateway)
  expect((await publish(gateway)).status).toBe(200)
  const socket = await gateway.socket('acme.reader')
  await socket.next('live')
  expect(socket.of('envelope').map(({ envelope }) => textOf(envelope))).toEqual(['lasting', 'now'])
  await pass(gateway, 30_000)
  await gateway.expectPeer('acme.reader', { expired_undelivered: 1 })
  await auditClean(gateway)
})

test.each(['push', 'pull'])("after a month's stop, a partner's signed time is enough, over %s", async (link) => {
  const { acme, globex } = await pair({ link })
  await Promise.all([acme, globex].map((gateway) => jump(gateway, 30 * DAY, 'at a start')))
  await eventually(async () => {
    for (const { clock } of [acme, globex]) clock.pass(500)
    expect([await problemsOf(acme), await problemsOf(globex)]).toEqual([[], []])
  })
  expect((await publish(acme)).status).toBe(200)
  await acme.expectPeer(globex.id, { delivered: 1 })
  await auditClean(acme, globex)
})

describe('a ledger that is dated a year ahead', () => {
  async function datedAhead(gateway) {
    await gateway.send('acme.hub', numbered(1))
    gateway.clock.step(YEAR)
    await gateway.admin('clock/confirm', { method: 'POST' })
    await gateway.expectPeer('acme.hub', { stored_bytes: 0 })
    expect((await publish(gateway, 'ahead')).status).toBe(200)
    await jump(gateway, -YEAR, 'at a start')
    const { body } = await publish(gateway)
    expect(body.code).toBe('clock-behind')
    expect(body.detail.match(/\d{4}-\d\d-\d\dT/g)).toHaveLength(2)
  }

  test.each(['running', 'stopped'])('is set back by `clock confirm` on a %s gateway, on the record', async (state) => {
    const gateway = await single()
    await datedAhead(gateway)
    if (state === 'stopped') await gateway.stop()
    expect(await stampgate(gateway.folder.dir, 'clock', 'confirm')).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('has been set back'),
    })
    if (state === 'stopped') await gateway.resume()
    expect((await publish(gateway)).status).toBe(200)
    expect((await gateway.receive('acme.reader', 1)).map(textOf)).toEqual(['now'])
    await gateway.expectPeer('acme.reader', { parked_by_code: { 'clock-skew': 1 } })
    expect((await auditClean(gateway)).notices).toContain('clock-reset')
  })

  test.each(['push', 'pull'])("is set back by a partner's signed time, over %s", async (link) => {
    const { acme, globex } = await unstartedPair({ link })
    await datedAhead(await acme.start())
    await globex.start()
    await eventually(() => expect(eventsOf(acme, 'clock-reset')).toMatchObject([{ confirmed_by: globex.id }]))
    await acme.send('acme.hub', numbered(2, 1))
    expect(numbersIn(await globex.receive('globex.hub', 2))).toEqual([1, 2])
    await auditClean(acme, globex)
  })
})

test.each(['push', 'pull'])('a %s link between clocks that are apart gives both times', async (link) => {
  const { acme, globex } = await unstartedPair({ link })
  globex.clock.step(HOUR)
  await Promise.all([acme.start(), globex.start()])
  const [caller, called] = link === 'push' ? [acme, globex] : [globex, acme]
  const error = expect.stringMatching(/^clock-skew: .* reads \d{4}-.*Z, and ours \d{4}-.*Z/)
  await caller.expectPeer(called.id, { state: 'down', links: [{ error }] }, 5000)
})
