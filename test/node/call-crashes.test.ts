// Either gateway dies at each step of a call. The service must run it once at most, and the asker be told the truth.
import { describe, expect, test, vi } from 'vitest'
import * as stores from '../../src/node/stores.js'
import { echoService, failureOf, serviceAt, unstartedCallers } from '../support/calls.js'
import { eventually } from '../support/environment.js'
import { auditClean } from '../support/scenario.js'

const isOfCall = ({ lines, items }) => items.size > 0 || lines.some((line) => line.includes('"call-failed"'))

/** Starts a gateway whose store takes nothing more from the call's `step`th commit on, as after a power cut. */
async function startDoomed(gateway, step, lands) {
  const { openStores } = stores
  let [seen, died] = [0, undefined]
  const death = new Promise((resolve) => (died = resolve))
  const opening = vi.spyOn(stores, 'openStores').mockImplementationOnce(async (...args) => {
    const opened = await openStores(...args)
    const store = opened.byShard.get(0)
    const commit = store.commit.bind(store)
    store.commit = async (changes) => {
      if (seen < step && (!isOfCall(changes) || ++seen < step)) return commit(changes)
      if (seen++ === step && lands) await commit(changes)
      // Nor can it be read, so nothing that this process learns from now on gets out.
      for (const name of ['snapshot', 'items', 'records']) store[name] = () => Promise.reject(new Error('Dead.'))
      died()
      throw new Error('Dead.')
    }
    return opened
  })
  await gateway.start().finally(() => opening.mockRestore())
  return { death }
}

describe.each([
  ['acme', ['admits the request', 'records its receipt', 'admits the reply']],
  ['globex', ['admits the request', 'admits the reply', 'records its receipt']],
])('%s dies', (name, steps) => {
  const moments = steps.flatMap((step, index) => ['before', 'after'].map((when) => [when, step, index + 1]))
  test.each(moments)('just %s it %s', async (when, step, number) => {
    const service = await echoService(async (_, body, response) => {
      // So that the receipt and the reply come in this order, and in commits of their own.
      await new Promise((resolve) => setTimeout(resolve, 200))
      response.end(body)
    })
    const pair = await unstartedCallers(serviceAt(service.url))
    const [doomed, other] = name === 'acme' ? [pair.acme, pair.globex] : [pair.globex, pair.acme]
    await other.start()
    const { death } = await startDoomed(doomed, number, when === 'after')
    const outcome = pair.acme
      .client('acme.hub')
      .call('a', { body: 'once' })
      .then(
        (response) => response.text(),
        ({ code }) => code,
      )
    await death
    doomed.clock.speed(20)
    await doomed.stop()
    doomed.clock = new doomed.clock.constructor()
    doomed.logs = []
    await doomed.resume()

    const isInDoubt =
      name === 'globex' && ['after admits the request', 'before admits the reply'].includes(`${when} ${step}`)
    const told = await outcome
    if (name === 'globex') expect(told).toBe(isInDoubt ? 'outcome-unknown' : 'once')
    else expect(['once', 'outcome-unknown']).toContain(told)
    const runs = isInDoubt && step === 'admits the request' ? 0 : 1
    await eventually(() => expect(service.requests).toHaveLength(runs))
    expect(await (await pair.acme.client('acme.hub').call('a', { body: 'next' })).text()).toBe('next')
    expect(service.requests.map(({ body }) => String(body))).toEqual([...Array(runs).fill('once'), 'next'])
    await auditClean(pair.acme, pair.globex)
  })
})

test('a gateway that is killed while its service works says so once it is back', async () => {
  const service = await echoService(() => undefined)
  const { globex, ask, start } = await unstartedCallers(serviceAt(service.url), { runtimes: ['node', 'process'] })
  await start()
  const answer = ask('a', { method: 'POST', headers: { 'stampgate-timeout': '600' } })
  await eventually(() => expect(service.requests).toHaveLength(1))
  await globex.stop('SIGKILL')
  await globex.resume()
  expect([failureOf(await answer), service.requests.length]).toEqual(['502 outcome-unknown', 1])
})
