import { request } from 'node:http'
import { importPKCS8, SignJWT } from 'jose'
import { describe, expect, test } from 'vitest'
import { checkReceipts } from '../../src/evidence/receipt.js'
import { derive, digestOf, encodeProtobuf, Trust } from '../../src/index.js'
import { ledgerOf } from '../support/audit.js'
import { eventually, range, sleep } from '../support/environment.js'
import { partner, route, single } from '../support/gateway.js'
import { gatewayParty, hub, POLICY, party, stamped, textOf, tokenOf, unsigned } from '../support/parties.js'

const globex = gatewayParty('globex', 'FR')
const desk = party('globex.desk', 'FR')
const withGlobex = (config = {}, parties = []) =>
  single(
    {
      ...config,
      peers: { ...partner(globex), ...config.peers },
      routes: [route(globex.id, 'acme.reader', ['trades.>']), ...(config.routes ?? [])],
    },
    [globex, desk, ...parties],
  )
const ago = (seconds) => Date.now() - seconds * 1000
const publishedAt = (ms) => ({ published_at_ns: `${ms}000000` })

test('each refusal has its code, its status and a sentence', async () => {
  const stolen = party('globex.stolen', 'FR', { revoked_at: new Date(Date.now() + 3_600_000).toISOString() })
  const retired = party('globex.retired', 'FR', { not_after: '2021-01-01T00:00:00.000Z' })
  const relays = range(15).map((index) => party(`relay-${index}`, 'FR'))
  const gateway = await withGlobex(
    {
      peers: {
        ...hub('acme.us', 'US'),
        ...hub('acme.lobby', 'DE', { clearance: 'public' }),
        ...hub('acme.ai', 'DE', { model: 'frontier' }),
      },
      routes: ['us', 'lobby', 'ai'].map((name) => route(globex.id, `acme.${name}`, [name])),
    },
    [stolen, retired, ...relays],
  )
  const { self } = gateway
  const direct = (envelope = unsigned(), options = {}) => stamped(envelope, globex, self, options)
  const via = (first, options) => direct(stamped(unsigned(), first, globex, options))
  const long = [...relays, globex].reduce(
    (envelope, signer, index, all) => stamped(envelope, signer, all[index + 1] ?? self),
    unsigned(),
  )
  const taken = direct()
  await gateway.send(globex, [taken])

  const cases = [
    [400, { code: 'malformed' }, '{"meta":'],
    [400, { code: 'malformed' }, Uint8Array.of(0x0b)],
    [400, { code: 'duplicate-key', path: 'salt' }, '{"salt":"","salt":""}'],
    [400, { code: 'invalid-field', path: 'note' }, { ...direct(), note: 1 }],
    [413, { code: 'envelope-too-large' }, { ...direct(), payload: Buffer.alloc(1_048_577).toString('base64') }],
    [403, { code: 'chain-empty' }, unsigned()],
    [403, { code: 'chain-too-long' }, long],
    [403, { code: 'unknown-principal', stamp: 0 }, via(party('stranger', 'FR'))],
    [403, { code: 'unknown-key', stamp: 0 }, via(party(desk.id, 'FR'))],
    [403, { code: 'untrusted-hub', stamp: 0 }, via(globex, { vouched: { id: 'acme.hub', location: 'DE' } })],
    [403, { code: 'key-not-valid', stamp: 0 }, via(retired)],
    [403, { code: 'key-revoked', stamp: 0 }, via(stolen)],
    [403, { code: 'location-mismatch', stamp: 0 }, via({ ...desk, location: 'DE' })],
    [403, { code: 'stamp-signature-invalid', stamp: 0 }, { ...direct(), payload: 'AAAA' }],
    [403, { code: 'chain-broken', stamp: 1 }, direct(stamped(unsigned(), desk, self))],
    [403, { code: 'chain-loop' }, via(self)],
    [403, { code: 'clock-skew', stamp: 0 }, direct(unsigned(), { at: ago(-400) })],
    [403, { code: 'clock-skew' }, direct(unsigned('', { meta: publishedAt(ago(-500)) }), { at: ago(-250) })],
    [403, { code: 'wrong-sender', stamp: 0 }, stamped(unsigned(), desk, self)],
    [403, { code: 'wrong-recipient', stamp: 0 }, stamped(unsigned(), globex, desk)],
    [403, { code: 'expired' }, direct(unsigned('', { ttl_seconds: 5, meta: publishedAt(ago(9)) }), { at: ago(8) })],
    [
      403,
      { code: 'residency-violation' },
      stamped(unsigned('', { residency: 'FR' }), globex, { ...self, location: 'FR' }),
    ],
    [403, { code: 'no-route' }, direct(unsigned('', { topic: 'other' }))],
    [403, { code: 'no-route' }, via(relays[0])],
    [403, { code: 'residency-violation' }, direct(unsigned('', { topic: 'us' }))],
    [403, { code: 'clearance-exceeded' }, direct(unsigned('', { topic: 'lobby' }))],
    [403, { code: 'model-class-violation' }, direct(unsigned('', { topic: 'ai', model_class: 'local-only' }))],
    [
      403,
      { code: 'policy-loosened' },
      direct({ ...unsigned('', { residency: 'any' }), derived_from: digestOf(taken) }),
    ],
    [409, { code: 'id-conflict' }, direct({ ...unsigned('other'), meta: taken.meta })],
  ]
  for (const [status, stated, envelope] of cases) {
    const answer = await gateway.post(globex, envelope)
    expect([answer.status, answer.result]).toMatchObject([
      status,
      { status: 'refused', message: expect.stringMatching(/\. \w/), ...stated },
    ])
    expect(JSON.stringify(answer.body)).not.toMatch(/acme\.(us|lobby|ai|reader)|[ "]US[ ".,]/)
  }
  await gateway.expectPeer('acme.reader', { backlog: 1 })
})

describe('a hub without a key', () => {
  const label = { topics: ['trades.>'], ...POLICY }
  const labelled = () =>
    single({
      peers: { ...hub('acme.hub', 'DE', { labels: [label] }), ...hub('acme.us', 'US') },
      routes: [route('acme.hub', 'acme.us')],
    })
  const publish = (gateway, path, body, headers) =>
    gateway.call('acme.hub', `/v1/publish/${path}`, { method: 'POST', body, headers })

  test('is labelled and signed for, and told where its envelope went', async () => {
    const gateway = await labelled()
    const { result } = await gateway.post('acme.hub', encodeProtobuf({ ...unsigned(), sovereignty: undefined }))
    expect(result).toMatchObject({
      status: 'accepted',
      released: ['acme.reader'],
      withheld: [{ peer: 'acme.us', code: 'residency-violation' }],
    })
    const [envelope] = await gateway.receive('acme.reader', 1)
    expect(envelope).toMatchObject({
      sovereignty: POLICY,
      signed_by: [{ identity: 'acme.hub', stamped_by: gateway.id, location: 'DE' }, { to: 'acme.reader' }],
    })
    await gateway.expectPeer('acme.reader', { delivered: 1 })
    expect((await gateway.call('acme.hub', `/v1/envelopes/${result.digest}`)).body).toMatchObject({
      state: 'delivered',
      destinations: [{ peer: 'acme.reader' }],
    })
    expect((await gateway.call('acme.us', `/v1/envelopes/${result.digest}`)).status).toBe(404)
  })

  test('may tighten its label and never loosen it', async () => {
    const gateway = await labelled()
    const loose = [{ classification: 'public' }, { residency: 'EEA' }, { ttl_seconds: 3601 }].map((policy) =>
      unsigned('', policy),
    )
    const bare = { ...unsigned('', { topic: 'other' }), sovereignty: undefined }
    const { body } = await gateway.post('acme.hub', [...loose, bare, unsigned('', { classification: 'restricted' })])
    expect(body.results.map(({ code }) => code)).toEqual([
      ...loose.map(() => 'policy-loosened'),
      'invalid-field',
      undefined,
    ])
  })

  test('publishes with curl, and an idempotency key makes a retry a duplicate', async () => {
    const gateway = await labelled()
    const headers = { 'idempotency-key': 'order-1', 'content-type': 'text/csv' }
    const first = await publish(gateway, 'trades.new?classification=Restricted', 'a,b', headers)
    await sleep(5)
    const again = await publish(gateway, 'trades.new?classification=Restricted', 'a,b', headers)
    expect(again.result).toEqual({ ...first.result, status: 'duplicate' })
    expect((await publish(gateway, 'trades.new?classification=Restricted', 'a,c', headers)).status).toBe(409)
    const [envelope] = await gateway.receive('acme.reader', 1)
    expect([textOf(envelope), envelope]).toMatchObject([
      'a,b',
      {
        payload_type: 'text/csv',
        meta: { message_id: 'order-1' },
        sovereignty: { ...POLICY, classification: 'restricted' },
      },
    ])
  })

  test('is told of a mistake in the query, which is never ignored', async () => {
    const gateway = await labelled()
    const paths = {
      'trades.a?residancy=DE': 'residancy',
      'trades.a?residency=': 'sovereignty.residency',
      'trades.a?ttl_seconds=1h': 'sovereignty.ttl_seconds',
      'other?residency=EU': 'sovereignty.classification',
      'a%20b': 'meta.topic',
    }
    for (const [path, field] of Object.entries(paths))
      expect(await publish(gateway, path, 'x')).toMatchObject({ status: 400, result: { path: field } })
  })
})

test('a forged copy does not suppress the real one, and leaves nothing of itself in the ledger', async () => {
  const gateway = await withGlobex()
  const real = stamped(unsigned('real'), globex, gateway.self)
  const forged = { ...real, meta: { ...real.meta, topic: 'trades.forged' } }
  const { body } = await gateway.post(globex, [forged, real, forged, real])
  expect(body.results.map(({ status }) => status)).toEqual(['refused', 'accepted', 'refused', 'duplicate'])
  expect(body.results[1]).toEqual({ status: 'accepted', digest: digestOf(real) })
  expect(JSON.stringify(await ledgerOf(gateway))).not.toContain('forged')
})

test('a parent binds its derivative also when it was refused, or comes later in the batch', async () => {
  const gateway = await withGlobex()
  const signed = (envelope) => stamped(envelope, globex, gateway.self)
  const childOf = (parent) => signed({ ...unsigned('', { residency: 'any' }), derived_from: digestOf(parent) })
  const [refused, later] = [signed(unsigned('', { topic: 'unrouted' })), signed(unsigned())]
  await gateway.post(globex, refused)
  const { body } = await gateway.post(globex, [childOf(refused), childOf(later), later])
  expect(body.results.map(({ code }) => code)).toEqual(['policy-loosened', 'policy-loosened', undefined])
})

test('a repeat by another path that comes too early is refused while a destination waits for it', async () => {
  const gateway = await withGlobex({
    peers: { ...partner(desk), ...hub('acme.extra', 'DE') },
    routes: [route(desk.id, 'acme.extra', ['>'], [globex.id])],
  })
  const envelope = stamped(unsigned(), globex, gateway.self)
  const viaDesk = (at) =>
    stamped(stamped({ ...envelope, signed_by: undefined }, globex, desk), desk, gateway.self, { at })
  await gateway.send(globex, [envelope])
  const { body } = await gateway.post(desk, [viaDesk(ago(-400)), viaDesk(ago(0)), viaDesk(ago(-400))])
  expect(body.results.map(({ code, status }) => code ?? status)).toEqual(['clock-skew', 'duplicate', 'duplicate'])
  await gateway.expectPeer('acme.extra', { backlog: 1 })
})

test('concurrent repeats are accepted once, and a repeat is known after it has expired', async () => {
  const gateway = await single()
  const envelope = unsigned('once', { ttl_seconds: 2 })
  const answers = await Promise.all(range(12).map(() => gateway.post('acme.hub', envelope)))
  expect(answers.map(({ result }) => result.status).sort()).toEqual(['accepted', ...Array(11).fill('duplicate')])
  await sleep(2100)
  expect((await gateway.post('acme.hub', envelope)).result).toMatchObject({
    status: 'duplicate',
    digest: answers[0].result.digest,
  })
})

test('an id that is used again on another topic is a conflict, also once the content is gone', async () => {
  const gateway = await single()
  const query = 'classification=public&residency=any&model_class=frontier-ok&ttl_seconds=600'
  const publish = async (topic) => {
    const init = { method: 'POST', headers: { 'idempotency-key': 'order-17' }, body: 'hello' }
    return (await gateway.call('acme.hub', `/v1/publish/${topic}?${query}`, init)).result
  }
  const { digest } = await publish('trades.placed')
  expect(await publish('trades.executed')).toMatchObject({ code: 'id-conflict' })
  expect((await gateway.call('acme.hub', `/v1/envelopes/${digest}`, { method: 'DELETE' })).status).toBe(200)
  expect(await publish('trades.placed')).toMatchObject({ status: 'duplicate', digest })
  expect(await publish('trades.executed')).toMatchObject({ code: 'id-conflict' })
})

test('an id that is used again for a later envelope is a conflict, also once the content is gone', async () => {
  const gateway = await single()
  const first = unsigned('first', { meta: { message_id: 'order-17' } })
  const { digest } = (await gateway.post('acme.hub', first)).result
  await gateway.call('acme.hub', `/v1/envelopes/${digest}`, { method: 'DELETE' })
  await sleep(50)
  const second = unsigned('second', { meta: { message_id: 'order-17' } })
  expect((await gateway.post('acme.hub', second)).result).toMatchObject({ code: 'id-conflict' })
  expect((await gateway.post('acme.hub', first)).result).toMatchObject({ status: 'duplicate', digest })
})

test("a retry is a duplicate once the content is gone, although its label's ttl has changed meanwhile", async () => {
  const labels = (ttl_seconds) => [{ topics: ['>'], ...POLICY, ttl_seconds }]
  const gateway = await single({ peers: hub('acme.hub', 'DE', { labels: labels(3600) }) })
  const first = { ...unsigned('first'), sovereignty: undefined }
  const { digest } = (await gateway.post('acme.hub', first)).result
  await gateway.call('acme.hub', `/v1/envelopes/${digest}`, { method: 'DELETE' })
  await gateway.change(() => {
    gateway.config.peers['acme.hub'].labels = labels(1800)
  })
  expect((await gateway.post('acme.hub', first)).result).toMatchObject({ status: 'duplicate', digest })
})

test.each([101, 1000])(
  'a batch of %i has one result each and one receipt, and a bad line fails alone',
  async (count) => {
    const gateway = await withGlobex()
    const envelopes = range(count).map((index) => stamped(unsigned(String(index)), globex, gateway.self))
    const { status, body } = await gateway.post(globex, envelopes.with(7, 'not json'))
    expect([
      status,
      body.results.filter((result) => result.status === 'accepted').length,
      body.results[7].code,
    ]).toEqual([200, count - 1, 'malformed'])
    const sent = envelopes.map((envelope) => ({
      digest: digestOf(envelope),
      signature: envelope.signed_by[0].signature,
    }))
    const { receipts } = checkReceipts(body.receipts, sent, gateway.id, globex.id, new Trust([gateway.self.card]))
    expect(receipts.map(({ ledger_head }) => ledger_head)).toEqual([(await ledgerOf(gateway)).at(-2).prev])
    expect((await gateway.receive('acme.reader', count - 1)).map(textOf)).toEqual(
      range(count).map(String).toSpliced(7, 1),
    )
  },
)

test('in a large batch each forged stamp is found, wherever it is', async () => {
  const gateway = await withGlobex()
  const faulty = range(400).map((index) => [0, 1, undefined, undefined][(index * index + Math.floor(index / 7)) % 4])
  const envelopes = faulty.map((stamp) => {
    const sign = (signer, index) => (index === stamp ? { ...signer, sign: gateway.self.sign } : signer)
    return stamped(stamped(unsigned(), sign(desk, 0), globex), sign(globex, 1), gateway.self)
  })
  const { body } = await gateway.post(globex, envelopes)
  expect(body.results.map(({ status, stamp }) => [status, stamp])).toEqual(
    faulty.map((stamp) => [stamp === undefined ? 'accepted' : 'refused', stamp]),
  )
})

test('a batch saved on Windows reads as a clean one', async () => {
  const gateway = await single()
  const { body } = await gateway.post('acme.hub', [
    `\ufeff${JSON.stringify(unsigned())}\r`,
    '\r',
    `${JSON.stringify(unsigned())}\r`,
    '',
  ])
  expect(body.results.map(({ status }) => status)).toEqual(['accepted', 'accepted'])
})

test('a 1 MiB payload arrives whole, with the largest meta beside it', async () => {
  const gateway = await single()
  const envelope = unsigned(Buffer.alloc(1_048_576, 0xfe), { meta: { correlation_id: '\u0001'.repeat(65_000) } })
  await gateway.send('acme.hub', [envelope])
  expect((await gateway.receive('acme.reader', 1))[0]).toMatchObject(envelope)
})

test('failures of a whole call are problem documents, and write nothing', async () => {
  const gateway = await withGlobex()
  const entries = async () => (await gateway.admin('status')).ledger_entries
  // The ledger's only entry records the terms.
  await eventually(async () => expect(await entries()).toBe(1))
  const post = (who, headers) => gateway.call(who, '/v1/envelopes', { method: 'POST', body: '{}', headers })
  const answers = [
    [401, 'unauthenticated', await post(undefined)],
    [401, 'unauthenticated', await post('nobody')],
    [401, 'unauthenticated', await post(desk)],
    [401, 'unauthenticated', await gateway.call('acme.hub', '/admin/status')],
    [401, 'unauthenticated', await gateway.call('acme.hub', '/metrics')],
    [401, 'unauthenticated', await gateway.call('acme.hub', '/console/overview')],
    [403, 'forbidden', await post({ token: globex.jwt(gateway.id, 'subscribe') })],
    [404, 'not-found', await gateway.call('acme.hub', '/v2')],
    [413, 'batch-too-large', await gateway.post('acme.hub', Array(1001).fill('{}'))],
    [415, 'unsupported-media-type', await post('acme.hub', { 'content-type': 'text/plain' })],
    [426, 'upgrade-required', await gateway.call('acme.hub', '/v1/subscribe')],
  ]
  for (const [status, code, answer] of answers) {
    expect([answer.status, answer.body]).toMatchObject([status, { status, code }])
    expect(answer.headers.get('content-type')).toBe('application/problem+json')
  }
  expect(await entries()).toBe(1)
})

test('an oversized body is refused before it has ended', async () => {
  const gateway = await single()
  const headers = { authorization: `Bearer ${tokenOf('acme.hub')}`, 'content-type': 'application/x-protobuf' }
  const call = request(`${gateway.url}/v1/envelopes`, { method: 'POST', headers })
  call.on('error', () => undefined).write(Buffer.alloc(1_300_000))
  const response = await new Promise((resolve) => call.on('response', resolve))
  expect(response.statusCode).toBe(413)
  call.destroy()
})

test("another library's JWTs are held to the audience, the lifetime and a current key", async () => {
  const gateway = await withGlobex()
  const key = await importPKCS8(globex.pem(), 'EdDSA')
  const now = Math.floor(Date.now() / 1000)
  const statusWith = async (claims, kid = globex.keyId) => {
    const token = await new SignJWT({ iss: globex.id, aud: gateway.id, iat: now, exp: now + 300, ...claims })
      .setProtectedHeader({ alg: 'EdDSA', kid })
      .sign(key)
    return (await gateway.post({ token }, [])).status
  }
  expect([
    await statusWith({}),
    await statusWith({ iat: now - 500, exp: now - 200 }),
    await statusWith({ aud: ['x', gateway.id] }),
  ]).toEqual([200, 200, 200])
  for (const claims of [
    { aud: 'other' },
    { exp: now + 301 },
    { iat: now - 700, exp: now - 400 },
    { iat: now + 400, exp: now + 500 },
    { exp: undefined },
    { scope: 'admin' },
    { iss: desk.id },
  ])
    expect(await statusWith(claims), JSON.stringify(claims)).toBe(401)
  expect(await statusWith({}, desk.keyId)).toBe(401)
})

test('the client signs with its key, derives, and sends nothing to a gateway abroad', async () => {
  const gateway = await withGlobex({ peers: partner(desk), routes: [route(desk.id, 'acme.reader')] })
  const client = gateway.client(desk)
  const parent = await client.publish({ topic: 'trades.new', payload: { quantity: 1 }, sovereignty: POLICY })
  const child = await client.publish(derive(parent.envelope, { topic: 'risk.scored' }))
  expect([parent.receipt.by, child.status, child.envelope.derived_from]).toEqual([
    gateway.id,
    'accepted',
    parent.digest,
  ])
  await expect(client.publish({ topic: 'a', sovereignty: { ...POLICY, residency: 'FR' } })).rejects.toMatchObject({
    code: 'residency-violation',
  })
  expect((await gateway.admin('status')).decisions).toEqual({ accepted: 2 })
})
