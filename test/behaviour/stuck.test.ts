import { expect, test } from 'vitest'
import { ledgerOf } from '../support/audit.js'
import { formsOfText, foundInStore } from '../support/data-folder.js'
import { eventually, range } from '../support/environment.js'
import { unstartedPair } from '../support/gateway.js'
import { unsigned } from '../support/parties.js'
import { auditClean, numbered, numbersIn } from '../support/scenario.js'

test.each(['push', 'pull'])('over %s, what waits for a late route arrives in order', async (link) => {
  const { acme, globex } = await unstartedPair({ link })
  const routes = globex.config.routes.splice(0)
  await Promise.all([acme.start(), globex.start()])
  for (const index of range(3, 1)) {
    await acme.send('acme.hub', numbered(1, index))
    await acme.expectPeer(globex.id, { parked_by_code: { 'no-route': index } })
  }
  await globex.change((config) => Object.assign(config, { routes }))
  for (const index of range(3, 4)) await acme.send('acme.hub', numbered(1, index))
  acme.clock.pass(2000)
  expect(numbersIn(await globex.receive('globex.hub', 6))).toEqual(range(6, 1))
  await acme.expectPeer(globex.id, { delivered: 6, parked: 0 })
  await auditClean(acme, globex)
})

test('discard gives up one envelope, the parked or the rest, on the record, and their content goes', async () => {
  const { acme, globex } = await unstartedPair({ acme: { retention: '1s' } })
  globex.config.routes = []
  await Promise.all([acme.start(), globex.start()])
  const text = 'given up for good!'
  await acme.send('acme.hub', [unsigned(text)])
  await acme.expectPeer(globex.id, { parked: 1 })
  await globex.stop()
  const { result } = await acme.post('acme.hub', unsigned(text, { topic: 'other' }))
  await acme.send('acme.hub', [unsigned(text, { topic: 'other' }), unsigned(text, { topic: 'other' })])
  expect(foundInStore(acme, formsOfText(text))).not.toEqual([])

  const discard = async (query) => (await acme.admin(`discard?peer=${globex.id}${query}`, { method: 'POST' })).discarded
  expect([await discard(`&digest=${result.digest}`), await discard('&state=parked'), await discard('')]).toEqual([
    1, 1, 2,
  ])
  await acme.expectPeer(globex.id, { backlog: 0, parked: 0, discarded: 4, expired_undelivered: 0 })
  await eventually(() => {
    acme.clock.pass(200)
    expect(foundInStore(acme, formsOfText(text))).toEqual([])
  })
  expect((await ledgerOf(acme)).filter(({ type }) => type === 'discarded')).toHaveLength(3)
  expect((await auditClean(acme, await globex.resume())).outcomes).toEqual({ discarded: 4 })
})
