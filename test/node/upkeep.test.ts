// A gateway wakes for its background work only when some can be done.
import { expect, onTestFinished, test, vi } from 'vitest'
import { Host } from '../../src/gateway/host.js'
import { callers, echoService, serviceAt } from '../support/calls.js'
import { eventually } from '../support/environment.js'
import { YEAR } from '../support/scenario.js'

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
