// Exports of one period, from real gateways, with deliveries and erasures that are open across its edges.
import { expect, test } from 'vitest'
import { isoTime } from '../../src/base/time.js'
import { auditWith, ledgerOf, rewritten } from '../support/audit.js'
import { TestClock } from '../support/clock.js'
import { erase, expectHolders } from '../support/erasure.js'
import { single, unstartedPair } from '../support/gateway.js'
import { unsigned } from '../support/parties.js'
import { MINUTE, numbered } from '../support/scenario.js'

const LASTING = { ttl_seconds: 86_400 }

/** A moment that lies after every entry so far, and before every later one. */
function cut({ clock }) {
  clock.step(10)
  const time = clock.now()
  clock.step(10)
  return time
}

const exportOf = (gateway, period = {}) =>
  ledgerOf(gateway, `?${new URLSearchParams(Object.entries(period).map(([name, at]) => [name, isoTime(at)]))}`)

/** globex is away. acme has erased one envelope that globex has, and holds two more for it. */
async function openAtTheEdge() {
  const { acme, globex } = await unstartedPair()
  acme.clock = globex.clock = new TestClock()
  await Promise.all([acme.start(), globex.start()])
  const withdrawn = unsigned('withdrawn', LASTING)
  await acme.send('acme.hub', [withdrawn])
  await acme.expectPeer(globex.id, { delivered: 1 })
  await globex.receive('globex.hub', 1)
  await globex.expectPeer('globex.hub', { delivered: 1 })
  await globex.stop()
  await erase(acme, withdrawn)
  const check = (options, ...files) => auditWith(options, [acme.self, globex.self], ...files)
  return { acme, globex, withdrawn, check }
}

test('a confirmation that comes after the period gives one answer, which states the delay', async () => {
  const { acme, globex, withdrawn, check } = await openAtTheEdge()
  await acme.send('acme.hub', numbered(1, 0, LASTING))
  const until = cut(acme)
  await acme.stop()
  acme.clock.pass(13 * MINUTE)
  await globex.resume()
  await acme.resume()
  await expectHolders(acme, withdrawn, [{ peer: globex.id, state: 'confirmed' }])
  await acme.expectPeer(globex.id, { delivered: 2 })
  await globex.socket('globex.hub', '', { acks: true })
  await globex.expectPeer('globex.hub', { delivered: 2 })
  for (const period of [{}, { until }]) {
    const result = await check({ until }, await exportOf(acme, period), await exportOf(globex, period))
    expect([result.status, result.answers]).toEqual(['passed', ['yes', 'not-shown', 'yes']])
    expect(result.texts[1]).toContain(period.until ? '1 still waiting' : 'with a delay of up to 13 minutes')
    expect(result.texts[2]).toContain('The slowest confirmation came 13 minutes after the request.')
  }
})

test('an export carries what was open at its start, after a prune too', async () => {
  const { acme, globex, check } = await openAtTheEdge()
  await acme.send('acme.hub', numbered(2, 0, LASTING))
  const since = cut(acme)
  const until = cut(acme)
  const [earlier, next] = [await exportOf(acme, { until: since }), await exportOf(acme, { since, until })]
  await acme.admin('prune', { method: 'POST', body: JSON.stringify(earlier.at(-1)) })
  const pruned = await exportOf(acme)
  await acme.stop()
  const theirs = await exportOf(await globex.resume(), { since, until })

  for (const ours of [next, pruned]) {
    const { status, answers, notices } = await check({}, ours, theirs)
    expect([status, answers, notices.toSorted()]).toEqual([
      'passed',
      ['yes', 'not-shown', 'not-shown'],
      ['erasure-pending', 'pending', 'pending'],
    ])
  }
  expect(await check({}, earlier, next, theirs)).toMatchObject({ status: 'passed', outcomes: { pending: 2 } })

  for (const list of ['deliveries', 'erasures']) {
    const silent = rewritten(next, acme.self, (_, { open }) => void open[list].pop())
    expect((await check({ since }, earlier, silent, theirs)).shortfalls).toEqual(['open-omitted'])
  }
  const [opening, ...rest] = structuredClone(next)
  opening.open.deliveries = []
  expect((await check({}, [opening, ...rest])).faults).toEqual(['ledger-broken'])
})

test('what was carried in is settled by the entries of the period', async () => {
  const gateway = await single()
  const check = async (period) => auditWith({}, [gateway.self], await exportOf(gateway, period))
  await gateway.send('acme.hub', numbered(2, 0, LASTING))
  const since = cut(gateway)
  await gateway.receive('acme.reader', 1)
  await gateway.expectPeer('acme.reader', { delivered: 1 })
  const until = cut(gateway)
  await gateway.admin('discard?peer=acme.reader', { method: 'POST' })
  const later = cut(gateway)
  expect((await check({ since, until })).texts[1]).toContain('1 still waiting, 1 arrived')
  expect((await check({ since: until })).answers[1]).toBe('no')
  expect((await check({ since: later })).answers).toEqual(['yes', 'yes', 'yes'])
})

test('older content that is erased late in the period is no yes', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', numbered(1, 0, { ttl_seconds: 60 }))
  await gateway.receive('acme.reader', 1)
  await gateway.expectPeer('acme.reader', { delivered: 1 })
  const since = cut(gateway)
  await gateway.stop()
  gateway.clock.pass(3 * MINUTE)
  await gateway.resume()
  const erasedIn = async (period) => (await auditWith({}, [gateway.self], await exportOf(gateway, period))).answers[2]
  expect([await erasedIn(), await erasedIn({ since })]).toEqual(['no', 'not-shown'])
})

test('a backlog that is too long to list is counted, and is no yes', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', numbered(2500, 0, LASTING))
  const ledger = await exportOf(gateway, { since: cut(gateway) })
  const { deliveries, unlisted } = ledger[0].open
  expect([deliveries.length + unlisted.deliveries, unlisted.deliveries > 0]).toEqual([2500, true])
  const countOnly = rewritten(ledger, gateway.self, (_, { open }) => void open.deliveries.splice(0))
  expect((await auditWith({}, [gateway.self], countOnly)).answers).toEqual(['yes', 'not-shown', 'yes'])
})

test('a new store says nothing of a period that ended before it', async () => {
  const until = Date.now() - MINUTE
  const gateway = await single()
  for (const ledger of [await exportOf(gateway, { until }), await exportOf(gateway)])
    expect(await auditWith({ until }, [gateway.self], ledger)).toMatchObject({
      shortfalls: ['ledger-gap'],
      answers: Array(3).fill('not-shown'),
    })
})
