import { expect, test } from 'vitest'
import { createEnvelope } from '../../src/index.js'
import { eventually, mockServer, range } from '../support/environment.js'
import { single } from '../support/gateway.js'
import { hub, POLICY, textOf } from '../support/parties.js'
import { auditClean } from '../support/scenario.js'

const order = (payload, attributes, topic = 'orders') =>
  createEnvelope({ topic, payload, attributes, sovereignty: POLICY })

/** A gateway whose reader is a webhook. `answer` gives the status for a payload. */
async function withWebhook(answer, settings) {
  const calls = []
  const webhook = await mockServer(async (_, body, response) => {
    const text = textOf(JSON.parse(body))
    calls.push(text)
    response.writeHead(await answer(text)).end()
  })
  return { calls, gateway: await single({ peers: hub('acme.reader', 'DE', { webhook, ...settings }) }) }
}

test('the keys of one topic go side by side, and each key and the envelopes without one keep their order', async () => {
  const long = 'k'.repeat(15_000)
  // A key may equal a topic, differ only at its end, or be used in several topics.
  const lanes = {
    a: (text) => order(text, { partitionkey: 'orders' }),
    b: (text) => order(text, { partitionkey: `${long}b` }),
    c: (text, index) => order(text, { [index % 2 ? 'ce-partitionkey' : 'partitionkey']: `${long}c` }),
    d: (text, index) => order(text, { partitionkey: 'd' }, index % 2 ? 'orders' : 'payments'),
    e: (text, index) => order(text, index % 2 ? { partitionkey: '' } : undefined),
  }
  const names = Object.keys(lanes)
  const waiting = []
  const rounds = []
  // Nothing is answered until five requests are open.
  const answer = (text) =>
    new Promise((resolve) => {
      if (waiting.push({ text, resolve }) < names.length) return
      rounds.push(waiting.map((each) => each.text).sort())
      for (const each of waiting.splice(0)) each.resolve(204)
    })
  const { gateway } = await withWebhook(answer, { webhook_concurrency: 8 })
  await gateway.send(
    'acme.hub',
    names.flatMap((name) => range(4).map((index) => lanes[name](name + index, index))),
  )
  await gateway.expectPeer('acme.reader', { delivered: 20 })
  expect(rounds).toEqual(range(4).map((index) => names.map((name) => name + index)))
})

test('a stuck key holds up no other, has nothing parked, and shows in no log or report', async () => {
  let isStuck = true
  const taken = []
  const answer = (text) => (isStuck && text.startsWith('stuck') ? 500 : taken.push(text) && 204)
  const { gateway } = await withWebhook(answer, { webhook_concurrency: 2 })
  await gateway.send('acme.hub', [
    ...range(200).map((index) => order(`stuck ${index}`, { partitionkey: 'customer-erika' })),
    ...range(20).map((index) => order(`other ${index}`, { partitionkey: `customer-${index}` })),
  ])
  await gateway.expectPeer('acme.reader', { delivered: 20, backlog: 200, parked: 0 })
  const reports = [gateway.logs, await gateway.admin('status'), await gateway.admin('ledger')]
  expect(JSON.stringify(reports)).not.toContain('customer-')
  isStuck = false
  await gateway.expectPeer('acme.reader', { delivered: 220, parked: 0 }, 60_000)
  expect(taken.slice(20).toSorted()).toEqual(
    range(200)
      .map((index) => `stuck ${index}`)
      .sort(),
  )
})

test.each([1, 4])('with a concurrency of %i, attempts end at the limit, also across a restart', async (lanes) => {
  const settings = { webhook_concurrency: lanes, webhook_max_attempts: 3 }
  // The second request hangs until the restart, so it shows that the first failure has been stored. It does not count.
  const answer = (text) => (calls.length === 2 ? new Promise(() => undefined) : text === 'bad' ? 500 : 204)
  const { gateway, calls } = await withWebhook(answer, settings)
  await gateway.send('acme.hub', [order('bad', { partitionkey: 'a' }), order('next', { partitionkey: 'a' })])
  await eventually(() => expect(calls).toHaveLength(2))
  await gateway.stop()
  await gateway.start()
  await gateway.expectPeer('acme.reader', { delivered: 1, parked_by_code: { 'attempts-exhausted': 1 }, state: 'up' })
  expect(calls.splice(0, 5, 'x', 'x')).toEqual(['bad', 'bad', 'bad', 'bad', 'next'])

  await gateway.admin('redrive', { method: 'POST', body: JSON.stringify({ peer: 'acme.reader' }) })
  await eventually(() => expect(calls.slice(2)).toEqual(['bad', 'bad', 'bad']))
  await gateway.expectPeer('acme.reader', { backlog: 0, parked_by_code: { 'attempts-exhausted': 1 } })
  await auditClean(gateway)
})
