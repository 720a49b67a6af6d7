// A gateway wakes for its background work only when some can be done, and catches up when it is behind.
import { expect, onTestFinished, test, vi } from 'vitest'
import { Transaction } from '../../src/gateway/commit/transaction.js'
import { Host } from '../../src/gateway/host.js'
import { callers, echoService, serviceAt } from '../support/calls.js'
import { eventually } from '../support/environment.js'
import { single } from '../support/gateway.js'
import { numbered, YEAR } from '../support/scenario.js'

test('a call that is overdue, and cannot be ended yet, does not keep the gateway busy', async () => {
  const service = await echoService(() => undefined)
  const { acme, ask } = await callers(serviceAt(service.url))
  ask('price').catch(() => undefined)
  await eventually(() => expect(service.requests).toHaveLength(1))
  acme.clock.step(YEAR)
  const tick = vi.spyOn(Host.prototype, 'tick')
  onTestFinished(() => tick.mockRestore())
  acme.clock.pass(1000)
  // No time passes here, so only a timer without a delay can fire.
  for (let turn = 0; turn < 50; turn++) await new Promise((resolve) => setTimeout(resolve))
  acme.clock.step(-YEAR)
  expect(tick.mock.calls.length).toBeGreaterThan(0)
  expect(tick.mock.calls.length).toBeLessThan(10)
})

test.each([
  { lateMs: 1000, commits: [500, 500, 200] },
  { lateMs: 10_000, commits: [1200] },
])('erasure that is $lateMs ms behind takes commits of $commits envelopes', async ({ lateMs, commits }) => {
  const gateway = await single()
  await gateway.send('acme.hub', numbered(1200, 0, { ttl_seconds: 60 }))
  const append = vi.spyOn(Transaction.prototype, 'append')
  onTestFinished(() => append.mockRestore())
  gateway.clock.pass(60_000 + lateMs)
  await gateway.expectPeer('acme.hub', { stored_bytes: 0 })
  const erased = new Map()
  for (const [index, [type, { envelopes }]] of append.mock.calls.entries()) {
    const tx = append.mock.contexts[index]
    if (type === 'erased') erased.set(tx, (erased.get(tx) ?? 0) + envelopes.length)
  }
  expect([...erased.values()]).toEqual(commits)
})
