import { describe, expect, test } from 'vitest'
import { ledgerOf } from '../support/audit.js'
import { formsOfText, foundInStore } from '../support/data-folder.js'
import { eventually, mockServer, range, sleep } from '../support/environment.js'
import { single, unstartedPair } from '../support/gateway.js'
import { hub, textOf, unsigned } from '../support/parties.js'
import { auditClean, numbered, numbersIn } from '../support/scenario.js'

/** A gateway whose reader is a webhook. `answer` gives a status for a payload, or `hang up`. */
async function withWebhook(answer) {
  const taken = []
  const webhook = await mockServer(async (request, body, response) => {
    const text = textOf(JSON.parse(body))
    const status = await answer(text)
    if (status === 'hang up') return request.socket.destroy()
    if (status === 204) taken.push(text)
    response.writeHead(status).end()
  })
  return { gateway: await single({ peers: hub('acme.reader', 'DE', { webhook }) }), taken }
}

describe('a webhook', () => {
  test.for([500, 'hang up'])('that answers %s to one envelope gets those behind it', async (failure, { skip }) => {
    const { gateway, taken } = await withWebhook((text) => (text === '1' ? failure : 204))
    skip(failure === 'hang up' && gateway.runtime === 'workerd', 'workerd does not tell it from a refused connection')
    await gateway.send('acme.hub', numbered(3))
    await gateway.expectPeer('acme.reader', { delivered: 2, parked_by_code: { 'webhook-failed': 1 } }, 10_000)
    expect(await gateway.peer('acme.reader')).toMatchObject({ state: 'up' })
    expect(taken).toEqual(['0', '2'])
    await auditClean(gateway)
  })

  test('that is slow to fail several in a row gets those behind them', async () => {
    const { gateway, taken } = await withWebhook((text) => (Number(text) < 2 ? sleep(260, 500) : 204))
    await gateway.send('acme.hub', numbered(4))
    await gateway.expectPeer('acme.reader', { delivered: 2, parked: 2 }, 15_000)
    expect(taken).toEqual(['2', '3'])
  })

  test('that is simply down keeps its order, and has nothing parked', async () => {
    const failed = []
    let isDown = true
    const { gateway, taken } = await withWebhook((text) => (isDown && failed.push(text) ? 500 : 204))
    await gateway.send('acme.hub', numbered(4))
    await eventually(() => expect(failed).toContain('1'))
    await sleep(50)
    isDown = false
    await gateway.expectPeer('acme.reader', { delivered: 4, parked: 0 })
    expect(taken).toEqual(['0', '1', '2', '3'])
  })
})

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
