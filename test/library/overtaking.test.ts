// Probes during a long outage, when thousands of envelopes have been tried.
import { expect, test } from 'vitest'
import { Overtaking } from '../../src/gateway/links/overtaking.js'

const COUNT = 3000
const FAILED = { settlements: [], failure: new Error('500'), suspect: { code: 'webhook-failed', likely: 'envelope' } }

/** A peer that fails everything, with a backlog in which each envelope has its own topic. */
function outage() {
  const envelopeAt = (position) => ({ position, topic: `t${position}`, text: '{}' })
  const overtaking = new Overtaking({ elapsed: () => 0, after: () => () => undefined })
  const seen = { reads: 0, probed: 0, tail: COUNT }
  const send = async ([{ position }]) => {
    if (position > 1) seen.probed = position
    return FAILED
  }
  const next = async (after) => {
    seen.reads++
    return after < seen.tail ? envelopeAt(after + 1) : undefined
  }
  const line = { feed: { send }, attempt: { signal: new AbortController().signal }, next }
  let failingMs = 0
  /** Returns the processor time that the probes took. */
  const probe = async (count) => {
    const before = process.cpuUsage()
    for (let done = 0; done < count; done++) {
      failingMs += 1000
      await overtaking.judge(line, envelopeAt(1), FAILED, failingMs)
    }
    return process.cpuUsage(before).user
  }
  return { seen, probe }
}

test('probes stay cheap when they start again at the head of a long backlog', async () => {
  const { seen, probe } = outage()
  const firstPass = await probe(COUNT - 1)
  expect(seen.probed).toBe(COUNT)
  expect(await probe(100)).toBeLessThan(firstPass)
  expect(seen.probed).toBe(101)
})

test('envelopes that can no longer be read, as at a shutdown, are not looked for one by one', async () => {
  const { seen, probe } = outage()
  await probe(300)
  Object.assign(seen, { reads: 0, tail: 0 })
  await probe(1)
  expect(seen.reads).toBeLessThan(10)
})
