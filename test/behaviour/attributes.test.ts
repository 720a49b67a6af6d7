import { expect, test } from 'vitest'
import { attributesOf } from '../../src/index.js'
import { ledgerOf } from '../support/audit.js'
import { pair, single } from '../support/gateway.js'
import { POLICY, unsigned } from '../support/parties.js'
import { auditClean } from '../support/scenario.js'

const traceparent = (span) => `00-0af7651916cd43dd8448eb211c80319c-b7ad6b716920333${span}-01`

async function publish(gateway, headers, query) {
  const path = `/v1/publish/trades.executed?${new URLSearchParams({ ...POLICY, ...query })}`
  return (await gateway.call('acme.hub', path, { method: 'POST', headers, body: 'hello' })).result
}

test('attributes from the library, from JSON and from headers reach a partner, and no ledger or log', async () => {
  const { acme, globex } = await pair()
  const attributes = { hushname: 'hushvalue, Köln' }
  const headers = { traceparent: traceparent(1), tracestate: 'a=1,b=2', 'ce-source': '/hush%20desk' }
  await acme.client('acme.hub').publish({ topic: 'trades.executed', sovereignty: POLICY, attributes })
  await acme.send('acme.hub', [{ ...unsigned(), attributes }, unsigned()])
  await publish(acme, {
    ...headers,
    cookie: 'a=b',
    'stampgate-attribute': 'hushname=hushvalue%2C K%C3%B6ln, Sum = 1+1=2',
  })

  const refusals = [
    (await acme.post('acme.hub', { ...unsigned(), attributes: { hushname: 1 } })).result,
    await publish(acme, { 'stampgate-attribute': 'hushname=hush, value' }),
    await publish(acme, { 'stampgate-attribute': 'hushname=100%' }),
    await publish(acme, { 'stampgate-attribute': 'hushname=1, hushname=2' }),
  ]
  expect(refusals.map(({ code }) => code)).toEqual(Array(4).fill('invalid-field'))

  const received = []
  for await (const delivery of globex.client('globex.hub', [acme.self, globex.self]).subscribe())
    if (received.push(delivery.attributes) === 4) break
  expect(received).toEqual([attributes, attributes, {}, { ...headers, ...attributes, Sum: '1+1=2' }])
  const records = JSON.stringify([await ledgerOf(acme), await ledgerOf(globex), acme.logs, globex.logs])
  expect(records).not.toMatch(/hush|unknown_fields/)
  await auditClean(acme, globex)
})

test('a retry under one key is a duplicate whatever its trace, and a conflict with other attributes', async () => {
  const gateway = await single()
  const retry = (headers) => publish(gateway, { 'idempotency-key': 'order-17', ...headers })
  expect(await retry({ traceparent: traceparent(1) })).toMatchObject({ status: 'accepted' })
  expect(await retry({ traceparent: traceparent(2), tracestate: 'a=1' })).toMatchObject({ status: 'duplicate' })
  expect(await retry()).toMatchObject({ status: 'duplicate' })
  expect(await retry({ 'stampgate-attribute': 'a=1' })).toMatchObject({ code: 'id-conflict' })
  expect(attributesOf((await gateway.receive('acme.reader', 1))[0])).toEqual({ traceparent: traceparent(1) })
})

test('a publication names its correlation and its parent, whose policy binds it', async () => {
  const gateway = await single()
  const { digest } = await publish(gateway)
  const child = { derived_from: digest, correlation_id: 'order-17', ttl_seconds: 60 }
  expect(await publish(gateway, {}, { ...child, residency: 'any' })).toMatchObject({ code: 'policy-loosened' })
  for (const derived_from of ['', 'abc'])
    expect(await publish(gateway, {}, { derived_from })).toMatchObject({ code: 'invalid-field', path: 'derived_from' })
  await publish(gateway, {}, child)
  const [, envelope] = await gateway.receive('acme.reader', 2)
  expect(envelope).toMatchObject({ derived_from: digest, meta: { correlation_id: 'order-17' } })
})

test('a frame has readable attributes if its envelope has any, whatever they are called', async () => {
  const gateway = await single()
  const attributes = { envelope: '"}{\\', ['__proto__']: 'Köln\0' }
  await gateway.send('acme.hub', [{ ...unsigned(), attributes }, unsigned()])
  const socket = await gateway.socket('acme.reader')
  expect(Object.keys(await socket.next('envelope', 2))).toEqual(['type', 'cursor', 'envelope'])
  expect(Object.entries(socket.of('envelope')[0].attributes).sort()).toEqual(Object.entries(attributes).sort())
  expect(attributesOf((await gateway.receive('acme.reader', 1))[0]).envelope).toBe(attributes.envelope)
})
