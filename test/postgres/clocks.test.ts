import { expect, test } from 'vitest'
import { ledgerOf } from '../support/audit.js'
import { echoService, serviceAt, unstartedCallers } from '../support/calls.js'
import { eventually } from '../support/environment.js'
import { replicaOf } from '../support/replicas.js'
import { auditClean, eventsOf } from '../support/scenario.js'

test.each(['leads', 'follows'])('calls work at both replicas when the one that %s is 45 s fast', async (role) => {
  const service = await echoService()
  const { acme, globex } = await unstartedCallers(serviceAt(service.url))
  const fast = await replicaOf(acme)
  fast.clock.step(45_000)
  for (const gateway of role === 'leads' ? [globex, fast, acme] : [globex, acme, fast]) await gateway.start()
  await eventually(() => expect(eventsOf(fast, 'clock-corrected')).toHaveLength(1), 5000)
  for (const replica of [fast, acme, fast, acme]) {
    const { status, body } = await replica.call('acme.hub', '/v1/call/a', { method: 'POST', body: 'hello' })
    expect([status, body]).toEqual([200, 'hello'])
  }
  expect(eventsOf(acme, 'clock-corrected')).toEqual([])
  // One that started alone has dated the first entries by its own clock.
  if (role === 'leads') return
  expect(Date.parse((await ledgerOf(acme)).at(-2).at)).toBeLessThan(Date.now() + 2000)
  await auditClean(acme, globex)
})
