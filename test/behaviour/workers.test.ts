// The library's worker at a real gateway. test/library/worker.test.ts has the cases that need a scripted one.
import { expect, onTestFinished, test, vi } from 'vitest'
import { eventually, range, sleep } from '../support/environment.js'
import { expectHolders } from '../support/erasure.js'
import { single } from '../support/gateway.js'
import { unsigned } from '../support/parties.js'
import { numbered } from '../support/scenario.js'
import { decoded, draft, sealingHubs } from '../support/sealing.js'

function work(gateway, handler, options) {
  const worker = gateway.client('acme.reader').work('billing', handler, options)
  onTestFinished(() => worker.close())
  return worker
}

const numberOf = ({ payload }) => Number(decoded(payload))
const expectQueue = (gateway, queue, more) => gateway.expectPeer('acme.reader', { queues: [queue], ...more })

/** A handler that waits until `open` is called. */
function gate() {
  const jobs = []
  let open: (value?: unknown) => void
  const opened = new Promise((resolve) => (open = resolve))
  const started = (count) => eventually(() => expect(jobs).toHaveLength(count))
  return { jobs, open, started, handler: (job) => jobs.push(job) && opened }
}

test('workers share a queue across shards, keep the order of a key, and go on past an envelope that always fails', async () => {
  const gateway = await single({ shards: 2 })
  const keyed = numbered(10).map((envelope) => ({ ...envelope, attributes: { partitionkey: 'a' } }))
  await gateway.send('acme.hub', [...keyed, ...range(30, 10).map((n) => unsigned(`${n}`, { topic: `trades.${n}` }))])
  const [handled, failed] = [[], []]
  const workers = range(2).map(() =>
    work(gateway, (job) => (numberOf(job) === 20 ? Promise.reject(new Error('bad')) : handled.push(numberOf(job))), {
      concurrency: 3,
      maxAttempts: 2,
      onError: (_, { attempt }) => failed.push(attempt),
    }),
  )
  await expectQueue(gateway, { depth: 0, parked_by_code: { 'attempts-exhausted': 1 } }, { delivered: 39 })
  await Promise.all(workers.map((worker) => worker.drain()))
  expect(handled.toSorted((a, b) => a - b)).toEqual(range(40).filter((n) => n !== 20))
  expect([handled.filter((n) => n < 10), failed]).toEqual([range(10), [1, 2]])
})

test('a slow handler keeps its lease, and those that were fetched ahead of it', async () => {
  const gateway = await single()
  await gateway.send('acme.hub', numbered(30))
  const attempts = []
  const handler = (job) => attempts.push(job.attempt) === 10 && sleep(4000)
  await work(gateway, handler, { lease: 3, count: 30 }).closed
  expect(attempts).toEqual(Array(30).fill(1))
  expect(await gateway.peer('acme.reader')).toMatchObject({ delivered: 30, queues: [{ depth: 0, leases: 0 }] })
})

test('a drain finishes what is running, and leaves later envelopes to the next worker', async () => {
  const gateway = await single()
  const [{ handler, started, open, jobs }, stop] = [gate(), new AbortController()]
  await gateway.send('acme.hub', numbered(2))
  const worker = work(gateway, handler, { concurrency: 3, lease: 3, signal: stop.signal })
  await started(2)
  await expectQueue(gateway, { leases: 2 })
  stop.abort()
  open()
  await worker.closed
  expect([(await gateway.peer('acme.reader')).delivered, jobs[0].signal.aborted]).toEqual([2, false])

  await gateway.send('acme.hub', numbered(1, 2))
  await work(gateway, handler, { count: 1 }).closed
  expect(jobs.map(numberOf)).toEqual([0, 1, 2])
  // A Worker does not learn that a pull's connection has closed, so there that pull may use up an attempt.
  expect(jobs[2].attempt).toBeLessThanOrEqual(gateway.runtime === 'workerd' ? 2 : 1)
})

test('a worker outlasts a restart, and acknowledges what it finished meanwhile', async () => {
  const gateway = await single()
  const [{ handler, started, open, jobs }, onDrop] = [gate(), vi.fn()]
  await gateway.send('acme.hub', numbered(2))
  const worker = work(gateway, handler, { count: 2, onDrop })
  await started(1)
  await gateway.stop()
  open()
  await eventually(() => expect(onDrop).toHaveBeenCalled())
  await gateway.resume()
  await worker.closed
  expect([jobs.map(numberOf), (await gateway.peer('acme.reader')).delivered]).toEqual([[0, 1], 2])
})

test('an erasure aborts its running job, and is told again after that job has ended', async () => {
  const gateway = await single()
  const [{ handler, started, open, jobs }, onErased, envelope] = [gate(), vi.fn(), unsigned()]
  const { digest } = (await gateway.post('acme.hub', envelope)).result
  work(gateway, handler, { concurrency: 2, onErased })
  await started(1)
  await gateway.client('acme.hub').erase(digest)
  await eventually(() => expect(onErased).toHaveBeenCalledTimes(1))
  expect(jobs[0].signal.aborted).toBe(true)
  open()
  await eventually(() => expect(onErased).toHaveBeenCalledTimes(2))
  expect(onErased.mock.lastCall).toEqual([{ digest, message_id: envelope.meta.message_id, topic: 'trades.executed' }])
  await expectHolders(gateway, envelope, [{ peer: 'acme.reader', state: 'told' }])
})

test('a sealed payload is opened, and is parked by a worker that has no key for it', async () => {
  const { gateway, desk, risk, clientOf } = await sealingHubs()
  await clientOf(desk).publish(draft('secret', { sealFor: [risk.id], attributes: { desk: 'rates' } }))
  const handler = vi.fn()
  await clientOf(risk).work('keyed', handler, { count: 1 }).closed
  const [[job]] = handler.mock.calls
  expect(job).toMatchObject({ origin: desk.id, sealedFor: [risk.id], attributes: { desk: 'rates' }, attempt: 1 })
  expect(decoded(job.payload)).toBe('secret')

  await clientOf(risk, { ageKey: desk.secret }).work('keyless', handler, { untilEmpty: true }).closed
  const { queues } = await gateway.peer(risk.id)
  expect(queues.find(({ name }) => name === 'keyless').parked_by_code).toEqual({ 'seal-unreadable': 1 })
  expect(handler).toHaveBeenCalledTimes(1)
})
