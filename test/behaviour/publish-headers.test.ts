// What POST /v1/publish/TOPIC makes of policy headers, CloudEvents and parents.
import { CloudEvent, HTTP } from 'cloudevents'
import { expect, test } from 'vitest'
import { label } from '../support/calls.js'
import { sleep } from '../support/environment.js'
import { route, TestGateway } from '../support/gateway.js'
import { gatewayParty, hub, unsigned } from '../support/parties.js'

/** acme.hub has a label for the EU and Switzerland, and a reader in each. */
async function labelled(config) {
  const peers = {
    ...hub('acme.hub', 'DE', { labels: [label(['>'], { residency: 'CH,EU' })] }),
    ...hub('acme.reader', 'DE'),
    ...hub('acme.zurich', 'CH'),
  }
  const routes = [route('acme.hub', 'acme.reader'), route('acme.hub', 'acme.zurich')]
  const gateway = await TestGateway.start(gatewayParty('acme', 'EU'), { peers, routes, ...config })
  const publish = async (target, { headers, body = 'x' } = {}) =>
    (await gateway.call('acme.hub', `/v1/publish/${target}`, { method: 'POST', headers, body })).result
  return { gateway, publish }
}

test('policy headers tighten a publish, and any other Stampgate- header is refused', async () => {
  const { gateway, publish } = await labelled()
  const headers = {
    'Stampgate-Residency': 'EU',
    'Stampgate-Classification': 'Confidential',
    'Stampgate-Timeout': '90',
  }
  expect(await publish('a.b?model_class=local-only&residency=eu', { headers })).toMatchObject({
    released: ['acme.reader'],
  })
  expect(await publish('a.b', { headers: { 'Stampgate-Residency': 'EU' } })).toMatchObject({
    withheld: [{ peer: 'acme.zurich', code: 'residency-violation' }],
  })
  const [{ sovereignty }] = await gateway.receive('acme.reader', 1)
  expect(sovereignty).toEqual({
    classification: 'confidential',
    residency: 'EU',
    model_class: 'local-only',
    ttl_seconds: 90,
  })
  for (const [target, name, value, code] of [
    ['a.b', 'Stampgate-Residency', 'any', 'policy-loosened'],
    ['a.b', 'Stampgate-Residency', '', 'invalid-field'],
    ['a.b', 'Stampgate-Residence', 'EU', 'invalid-field'],
    ['a.b', 'Stampgate_Residency', 'EU', 'invalid-field'],
    ['a.b?residency=CH,EU', 'Stampgate-Residency', 'EU', 'invalid-field'],
  ])
    expect((await publish(target, { headers: { [name]: value } })).code, `${name}: ${value}`).toBe(code)
  for (const type of ['json', 'x-ndjson'])
    for (const name of ['Stampgate-Residency', 'Stampgate-Residence']) {
      const headers = { 'content-type': `application/${type}`, [name]: 'DE' }
      const body = JSON.stringify(unsigned('x', { ttl_seconds: 60 }))
      const answer = await gateway.call('acme.hub', '/v1/envelopes', { method: 'POST', headers, body })
      expect([answer.status, answer.body.path]).toEqual([400, name.toLowerCase()])
    }
})

test('a CloudEvent that is posted again is a duplicate, in binary and in structured mode', async () => {
  const { publish } = await labelled()
  for (const mode of ['binary', 'structured']) {
    const event = (more) =>
      HTTP[mode](
        new CloudEvent({
          id: mode,
          source: '/shop',
          type: 'sold',
          data: { n: 1 },
          time: '2026-01-01T00:00:00Z',
          ...more,
        }),
      )
    const { status, digest } = await publish('a', event())
    expect([status, await publish('a', event())]).toMatchObject(['accepted', { status: 'duplicate', digest }])
    expect((await publish('a', event({ data: { n: 2 } }))).code).toBe('id-conflict')
    if (mode === 'binary')
      expect((await publish('a', event({ time: '2026-01-01T00:00:05Z' }))).status).toBe('duplicate')
    const keyed = { ...event(), headers: { ...event().headers, 'idempotency-key': mode } }
    const others = [
      ['b', event()],
      ['a', event({ source: '/till' })],
      ['a', event({ id: mode.repeat(100) })],
      ['a', keyed],
    ]
    for (const other of others) expect((await publish(...other)).status).toBe('accepted')
  }
})

test.each([1, 4])('a derivative without a ttl of its own ends with its parent, with %i shards', async (shards) => {
  const { gateway, publish } = await labelled({ shards })
  const { digest } = await publish('parent')
  const child = () => publish(`child?derived_from=${digest.toUpperCase()}`, { headers: { 'idempotency-key': 'k' } })
  expect((await child()).status).toBe('accepted')
  expect((await publish(`tight?derived_from=${digest}&residency=EU`)).status).toBe('accepted')
  expect((await publish(`long?derived_from=${digest}&ttl_seconds=3600`)).code).toBe('policy-loosened')
  const received = await gateway.receive('acme.reader', 3)
  const endOf = (topic) => {
    const { meta, sovereignty } = received.find(({ meta }) => meta.topic === topic)
    return Number(BigInt(meta.published_at_ns) / 1_000_000n) + sovereignty.ttl_seconds * 1000
  }
  for (const topic of ['child', 'tight']) expect(Math.floor((endOf('parent') - endOf(topic)) / 1000)).toBe(0)
  // By now the parent has less time left, and the retry is still the same message.
  await sleep(1000)
  expect((await child()).status).toBe('duplicate')
})
