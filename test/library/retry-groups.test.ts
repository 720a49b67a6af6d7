// A shard's outbox on a store in memory, and a partner that refuses for causes which come and go.
import { setImmediate as nextTurn } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { Host } from '../../src/gateway/host.js'
import { Model } from '../store/model.js'
import { dice, range } from '../support/environment.js'
import { route, TestGateway } from '../support/gateway.js'
import { gatewayParty, hub, textOf, unsigned } from '../support/parties.js'

const HUBS = ['acme.a', 'acme.b']
const TO = 'acme.reader'

/** `refusalFor` is the partner: it gives a code, or takes the envelope. */
async function link(refusalFor) {
  const config = {
    peers: Object.assign(...[...HUBS, TO].map((id) => hub(id, 'DE'))),
    routes: HUBS.map((id) => route(id, TO)),
  }
  const { folder, clock } = (await TestGateway.make(gatewayParty('acme', 'EU'), config)).write()
  clock.speed(0)
  const store = Object.assign(new Model(), { id: 'memory', space: () => ({ used: 0, hasRoom: true }) })
  const runtime = { clock, nextTurn, log() {}, wakeIn() {}, memoryBudget: () => 1e8, hibernates: false }
  const [shard] = (await Host.open(folder.setup(), { stores: new Map([[0, store]]), runtime, reach: folder.reach }))
    .shards
  const { outbox } = shard
  const [sent, taken] = [[], []]
  return {
    clock,
    outbox,
    sent,
    taken,
    async admit(from, topics) {
      const submissions = topics.map((topic, index) => {
        const number = sent.push({ from, topic, number: sent.length }) - 1
        return { index, encoding: 'json', body: JSON.stringify(unsigned(String(number), { topic, ttl_seconds: 1e6 })) }
      })
      await shard.admit({ id: from }, submissions)
    },
    /** Sends all that may go now, in batches of `count`. Returns what the partner was offered. */
    async drain(count, isCut = () => false) {
      const offered = []
      for (let after = 0, turns = 0; ; ) {
        expect(++turns, 'a drain ends').toBeLessThan(500)
        const page = await outbox.forLink(TO, { after, count, bytes: 1e6, only: 'queued' })
        after = page.position
        if (page.items.length === 0 && page.exhausted) return offered
        if (isCut()) return outbox.abandon(TO)
        const settlement = { proof: 'webhook', delivered: [], refused: [] }
        for (const { position, text } of page.items) {
          const envelope = sent[textOf(JSON.parse(text))]
          const code = refusalFor(envelope)
          offered.push(envelope)
          if (code) settlement.refused.push([position, code])
          else settlement.delivered.push(position) && taken.push(envelope)
        }
        await outbox.settle(TO, () => [settlement])
      }
    },
  }
}

const numbersOn = (envelopes, stream) =>
  envelopes.filter((each) => streamOf(each) === stream).map(({ number }) => number)
const streamOf = ({ from, topic }) => `${from} ${topic}`

test.each([
  ['routes', ['no-route']],
  ['keys', ['unknown-key']],
  ['routes, keys and clocks', ['unknown-key', 'clock-skew', 'no-route']],
])(
  'while %s go wrong and are mended, each envelope arrives once, in its order, and others do not wait',
  async (_, codes) => {
    for (const seed of range(12)) {
      const { below, pick } = dice(seed)
      const [broken, everBroken] = [new Set(), new Set()]
      const causeOf = (code, envelope) => `${code} ${code === 'no-route' ? streamOf(envelope) : envelope.from}`
      const among = (causes) => (envelope) => codes.find((code) => causes.has(causeOf(code, envelope)))
      const { clock, outbox, sent, taken, admit, drain } = await link(among(broken))
      const topic = () => pick(['x', 'y', 'z'])
      const steps = [
        () => admit(pick(HUBS), range(below(6) + 1).map(topic)),
        () => admit(pick(HUBS), [topic()]),
        () => {
          const cause = causeOf(pick(codes), { from: pick(HUBS), topic: topic() })
          for (const causes of [broken, everBroken]) causes.add(cause)
        },
        () => broken.delete(pick([...broken])),
        () => clock.pass(pick([500, 3000, 61_000])),
        () => pick([() => outbox.retryNow(), () => outbox.forgetRetryGroups()])(),
      ]
      for (const _ of range(50)) {
        await pick(steps)()
        if (await drain(pick([1, 3, 100]), () => below(8) === 0))
          expect(
            sent.filter((each) => !among(everBroken)(each) && !taken.includes(each)),
            `seed ${seed}`,
          ).toEqual([])
      }
      broken.clear()
      clock.pass(60_000)
      await drain(pick([1, 3, 100]))
      for (const stream of new Set(sent.map(streamOf)))
        expect(numbersOn(taken, stream), `seed ${seed}, ${stream}`).toEqual(numbersOn(sent, stream))
      expect(outbox.retryIn(TO)).toBe(Number.POSITIVE_INFINITY)
    }
  },
)

test('only the first of a cause is tried again, after 2 s and then ever later, up to a minute', async () => {
  const { clock, outbox, sent, admit, drain } = await link(() => 'no-route')
  await admit('acme.a', ['x', 'x', 'y', 'x', 'y'])
  expect(await drain(100)).toEqual(sent)
  const waits = []
  for (const _ of range(20)) {
    waits.push(Math.round(outbox.retryIn(TO)))
    clock.pass(waits.at(-1) - 2)
    expect(await drain(100)).toEqual([])
    clock.pass(4)
    expect(await drain(100)).toEqual([sent[0], sent[2]])
  }
  expect([waits[0], waits.at(-1), waits.toSorted((a, b) => a - b)]).toEqual([2000, 60_000, waits])
})

test('of many causes a round tries sixteen, and one that is mended gets its turn', async () => {
  for (const mended of [0, 7, 20, 49]) {
    let open = 'none'
    const { clock, taken, admit, drain } = await link(({ topic }) => topic !== open && 'no-route')
    const topics = range(50).map((index) => `t${index}`)
    await admit('acme.a', [...topics, ...topics])
    await drain(100)
    clock.pass(60_000)
    expect(await drain(100)).toHaveLength(16)
    open = topics[mended]
    for (const _ of range(4)) {
      clock.pass(60_000)
      await drain(100)
    }
    expect(taken.map(({ number }) => number)).toEqual([mended, mended + 50])
  }
})

test('when one of many causes is mended, the same round tries all the others', async () => {
  let code = 'no-route'
  const { clock, sent, taken, admit, drain } = await link(() => code)
  await admit(
    'acme.a',
    range(50).map((index) => `t${index}`),
  )
  for (const next of [code, code, code, undefined]) {
    code = next
    clock.pass(60_000)
    await drain(100)
  }
  expect(new Set(taken)).toEqual(new Set(sent))
})

test('what is as large as an envelope that a proxy refused waits behind it, and smaller ones pass', async () => {
  let most = 100
  const { clock, taken, admit, drain } = await link(({ topic }) => topic.length > most && 'proxy-limit')
  const numbers = (envelopes) => envelopes.map(({ number }) => number)
  await admit(
    'acme.a',
    [150, 1, 200, 150, 1].map((length) => 't'.repeat(length)),
  )
  expect(numbers(await drain(1))).toEqual([0, 1, 4])
  most = 200
  clock.pass(60_000)
  await drain(1)
  expect(numbers(taken)).toEqual([1, 4, 0, 2, 3])
})
