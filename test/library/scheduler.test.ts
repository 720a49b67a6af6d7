// The scheduler on a clock of its own, with a sender whose attempts the test ends by hand.
import { setImmediate as nextTurn } from 'node:timers/promises'
import { expect, test } from 'vitest'
import { RETRY_MS, retryDelay } from '../../src/gateway/delivery/retry.js'
import { Scheduler } from '../../src/gateway/delivery/scheduler.js'

function rig(keys, traits = {}) {
  let [now, alarm] = [0, Number.POSITIVE_INFINITY]
  const clock = {
    now: () => now,
    elapsed: () => now,
    after: (_, step) => clearImmediate.bind(null, setImmediate(step)),
  }
  const scheduler = new Scheduler({ clock, nextTurn, wakeIn: (ms) => (alarm = Math.min(alarm, now + ms)) })
  const [open, started] = [new Map(), []]
  const send = (key, attempt) =>
    new Promise((resolve) => {
      started.push(key)
      open.set(key, { resolve, attempt })
    })
  const schedule = scheduler.add({ type: 'notice', keys: () => keys, send, ...traits })
  const settle = () => nextTurn().then(() => nextTurn())
  return {
    scheduler,
    schedule,
    open,
    /** The keys whose attempts have begun since the last call. */
    started: () => settle().then(() => started.splice(0)),
    async end(key, outcome) {
      open.get(key).resolve(outcome)
      open.delete(key)
      await settle()
    },
    /** Moves the clock, and wakes the scheduler only if it has asked for that. */
    pass(ms) {
      now += ms
      if (alarm > now) return
      alarm = Number.POSITIVE_INFINITY
      scheduler.wake()
    },
  }
}

test('a key has one attempt at a time, and a failing key holds up no other', async () => {
  const { scheduler, started, end, pass } = rig(['a', 'b'])
  scheduler.wake()
  scheduler.wake()
  expect(await started()).toEqual(['a', 'b'])
  await end('a', 'retry')
  await end('b', 'done')
  expect(await started()).toEqual(['b'])
  pass(RETRY_MS.notice.least - 1)
  expect(await started()).toEqual([])
  pass(1)
  expect(await started()).toEqual(['a'])
})

test.each([
  ['idle', 'wake'],
  ['sent', 'hurry'],
  ['retry', 'hurry'],
])('after the outcome %s, %s starts the key again, even if it came during the attempt', async (outcome, signal) => {
  const { schedule, started, end } = rig(['a'])
  schedule.wake()
  await started()
  schedule[signal]()
  await end('a', outcome)
  expect(await started()).toEqual(['a'])
  await end('a', outcome)
  if (signal === 'hurry') schedule.wake()
  expect(await started()).toEqual([])
  schedule[signal]()
  expect(await started()).toEqual(['a'])
})

test('hurry does not cut a Retry-After short', async () => {
  const { schedule, started, end, pass } = rig(['a'])
  schedule.wake()
  await started()
  await end('a', { retryAfterMs: 5000 })
  schedule.hurry()
  pass(4999)
  expect(await started()).toEqual([])
  pass(1)
  expect(await started()).toEqual(['a'])
})

test('while the peer is down, every key waits', async () => {
  const keys = ['a']
  const { schedule, started, end, pass } = rig(keys)
  schedule.wake()
  await started()
  await end('a', { downForMs: 0 })
  keys.push('b')
  schedule.wake()
  expect(await started()).toEqual([])
  pass(RETRY_MS.notice.least)
  expect(await started()).toEqual(['a', 'b'])
})

test('retries leave one slot for the keys that work', async () => {
  const keys = ['a', 'b']
  const { schedule, started, end, pass } = rig(keys, { width: 2 })
  schedule.wake()
  await started()
  await end('a', 'retry')
  await end('b', 'retry')
  pass(RETRY_MS.notice.least)
  expect(await started()).toEqual(['a'])
  keys.push('c', 'd')
  schedule.wake()
  expect(await started()).toEqual(['c'])
})

test('an item that appears while its transport is not ready is sent at the first wake afterwards', async () => {
  const transport = { isReady: false }
  const { scheduler, started } = rig([], { keys: () => (transport.isReady ? ['a'] : []) })
  scheduler.wake()
  expect(await started()).toEqual([])
  transport.isReady = true
  scheduler.wake()
  expect(await started()).toEqual(['a'])
})

test('stop aborts the attempts in flight, waits for them, and starts no more', async () => {
  const { scheduler, schedule, open, started, end } = rig(['a'])
  scheduler.wake()
  await started()
  const stopped = schedule.stop().then(() => 'stopped')
  expect(await Promise.race([stopped, started()])).toEqual([])
  expect(open.get('a').attempt).toMatchObject({ isStopping: true, signal: { aborted: true } })
  await end('a', 'done')
  scheduler.wake()
  expect([await stopped, await started()]).toEqual(['stopped', []])
})

test.each(Object.entries(RETRY_MS))(
  'the delay for %s starts at its least and stays within its most',
  (kind, bounds) => {
    expect(retryDelay(kind)).toBe(bounds.least)
    for (let failingMs = 1; failingMs < 1e9; failingMs *= 2) {
      expect(retryDelay(kind, failingMs)).toBeGreaterThanOrEqual(bounds.least)
      expect(retryDelay(kind, failingMs)).toBeLessThanOrEqual(bounds.most)
    }
    expect(retryDelay(kind, 1e9)).toBe(bounds.most)
  },
)
