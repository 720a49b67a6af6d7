import { gzipSync } from 'node:zlib'
import { decodeJwt } from 'jose'
import { expect, test, vi } from 'vitest'
import { createReply, createRequest } from '../../src/envelope/call.js'
import { salted } from '../../src/envelope/stamped/compose.js'
import { ledgerOf } from '../support/audit.js'
import {
  callers,
  callRoute,
  echoService,
  failureOf,
  label,
  serviceAt,
  unstartedCallers,
  unstartedRow,
} from '../support/calls.js'
import { eventually, freePort, range, sleep } from '../support/environment.js'
import { partner, route } from '../support/gateway.js'
import { hub, POLICY, party, stamped, unsigned } from '../support/parties.js'
import { auditClean, numbered } from '../support/scenario.js'

const post = (body, headers) => ({ method: 'POST', body, headers })
const SOON = { 'stampgate-timeout': '2' }

test.each(['both', 'acme', 'globex'])('a hundred askers each get their own answer, where %s dials', async (dials) => {
  const waiting = []
  // None is answered until all have arrived, and then the last is first.
  const service = await echoService((_, body, response) => {
    if (waiting.unshift(() => response.end(`to ${body}`)) === 100) for (const answer of waiting) answer()
  })
  const { acme, globex, ask } = await callers(serviceAt(service.url), { dials, shards: 2 })
  const warn = vi.spyOn(process, 'emitWarning')
  const answers = await Promise.all(range(100).map((index) => ask(`t${index % 4}`, post(String(index)))))
  expect(warn.mock.calls.filter(([warning]) => /listeners/i.test(String(warning)))).toEqual([])
  warn.mockRestore()
  expect(answers.map(({ body }) => body)).toEqual(range(100).map((index) => `to ${index}`))
  await acme.expectPeer('acme.hub', { delivered: 100, calls_in_flight: 0, backlog: 0 })
  await acme.expectPeer(globex.id, { delivered: 100 })
  await globex.expectPeer(acme.id, { delivered: 100 })
  await auditClean(acme, globex)
})

test("the service gets the request and is told whose it is, and the caller gets the service's own answer", async () => {
  const service = await echoService((_, body, response) =>
    response
      .writeHead(302, {
        location: '/elsewhere',
        'x-answer': 'yes',
        'content-encoding': 'gzip',
        'set-cookie': 'a=1',
        'stampgate-error': 'no-route',
        'x-accel-redirect': '/admin/status',
      })
      .end(gzipSync(body)),
  )
  const { ask } = await callers(serviceAt(`${service.url}/api/`))
  const headers = {
    'content-type': 'text/csv',
    cookie: 'b=2',
    'x-asked': 'é',
    'stampgate-classification': 'Confidential',
  }
  const answer = await ask('pricing/quote/a%2Fb?sku=1&to=%2F', { method: 'PATCH', headers, body: 'a,b' })
  expect([answer.status, answer.body]).toEqual([302, 'a,b'])
  expect(Object.fromEntries(answer.headers)).toMatchObject({ 'outside-location': '/elsewhere', 'x-answer': 'yes' })
  expect(['set-cookie', 'stampgate-error', 'x-accel-redirect'].filter((name) => answer.headers.has(name))).toEqual([])

  expect(service.requests).toMatchObject([{ method: 'PATCH', url: '/api/quote/a%2Fb?sku=1&to=%2F' }])
  const [{ headers: told }] = service.requests
  expect(told).toMatchObject({
    'content-type': 'text/csv',
    'stampgate-origin': 'acme.hub',
    'stampgate-classification': 'confidential',
    'stampgate-residency': 'EU',
    'stampgate-model-class': 'frontier-ok',
    'stampgate-timeout': '30',
  })
  expect([told.cookie, decodeJwt(told.authorization.slice(7))]).toMatchObject([undefined, { aud: 'globex.pricing' }])
  for (const method of ['GET', 'HEAD', 'DELETE', 'OPTIONS']) await ask('pricing', { method })
  expect(service.requests.slice(1).map(({ method, url }) => `${method} ${url}`)).toEqual(
    ['GET', 'HEAD', 'DELETE', 'OPTIONS'].map((method) => `${method} /api/`),
  )
})

test('what is refused on the way is reported at once, with its cause, and never reaches the service', async () => {
  const service = await echoService()
  const { acme, globex, ask, start } = await unstartedCallers(serviceAt(service.url, { clearance: 'internal' }))
  acme.config.peers['acme.hub'].labels = [label(['a', 'b', 'twice', 'plain', 'unrouted'], { ttl_seconds: 600 })]
  Object.assign(acme.config.peers, hub('acme.other', 'DE'))
  acme.config.routes = [
    callRoute('acme.hub', globex.id, ['a', 'twice', 'unrouted', 'unlabelled']),
    callRoute('acme.hub', 'acme.other', ['twice']),
    route('acme.hub', globex.id, ['plain']),
  ]
  globex.config.routes = [callRoute(acme.id, 'globex.pricing', ['a'])]
  await start()
  const patient = { 'stampgate-timeout': '600' }
  for (const [target, headers, failure] of [
    ['b', {}, '403 no-route'],
    ['plain', {}, '403 no-route'],
    ['unrouted', patient, '403 no-route'],
    ['twice', {}, '409 ambiguous-route'],
    ['unlabelled', {}, '400 invalid-field'],
    ['a', { ...patient, 'stampgate-classification': 'restricted' }, '403 clearance-exceeded'],
    ['a', { 'stampgate-residency': 'any' }, '403 policy-loosened'],
    ['a', { 'stampgate-residence': 'DE' }, '400 invalid-field'],
    ['a', { 'stampgate-timeout': '1m' }, '400 invalid-field'],
    ['a/x/..%2f..%2fadmin', {}, '400 invalid-field'],
    ['a', { authorization: 'Bearer wrong' }, '401 unauthenticated'],
  ])
    expect(failureOf(await ask(target, { headers })), `${target} ${JSON.stringify(headers)}`).toBe(failure)
  expect((await acme.post('acme.hub', unsigned('', { topic: 'a', ttl_seconds: 60 }))).result.code).toBe('no-route')
  await acme.expectPeer(globex.id, { parked: 0 })
  const digest = (await ask('unrouted')).headers.get('stampgate-digest')
  expect((await acme.admin(`trace?message_id=${digest}`)).traces).toMatchObject([{ digest }])
  expect(await acme.admin('redrive', { method: 'POST' })).toEqual({ redriven: 0 })
  expect(service.requests).toEqual([])
  await auditClean(acme, globex)
})

test.each(['both', 'acme'])("a service's trouble is the gateway's 502 or 504, where %s dials", async (dials) => {
  const service = await echoService(({ url }, _, response) => {
    if (url === '/crash') response.destroy()
    else if (url !== '/slow') response.end(Buffer.alloc(Number(url.slice(1)), 'x'))
  })
  const { acme, globex, ask, start } = await unstartedCallers(serviceAt(service.url), { dials })
  globex.config.peers['globex.away'] = serviceAt(`http://127.0.0.1:${await freePort()}`)
  globex.config.routes = [callRoute(acme.id, 'globex.pricing', ['a']), callRoute(acme.id, 'globex.away', ['away'])]
  await start()
  const slow = ask('a/slow', { headers: SOON })
  expect((await ask('a/1048576', post(new Uint8Array(1_048_576)))).body).toHaveLength(1_048_576)
  expect((await ask('a/1048577')).body).toHaveLength(1_048_577)
  expect(failureOf(await ask('a/crash', post('')))).toBe('502 outcome-unknown')
  // A Worker's fetch does not say how far a call got.
  expect(failureOf(await ask('away'))).toBe(
    globex.runtime === 'workerd' ? '502 outcome-unknown' : '502 service-unreachable',
  )
  expect(failureOf(await slow)).toBe('504 call-timeout')
  expect(service.requests.map(({ url }) => url).sort()).toEqual(['/1048576', '/1048577', '/crash', '/slow'])
  await globex.expectPeer('globex.away', { state: 'down' })
  await auditClean(acme, globex)
})

test.each([
  ['its own gateway', 'none', 'acme.gateway'],
  ["the service's", 'frontier', 'globex.gateway'],
])(
  "a reply that the service's label bars from the asker is stopped at %s, and the asker is told",
  async (_, model, by) => {
    const service = await echoService()
    const labels = [
      label(['secret'], { model_class: 'local-only', ttl_seconds: 20 }),
      label(['brief'], { ttl_seconds: 20 }),
    ]
    const { acme, globex, ask, start } = await unstartedCallers(serviceAt(service.url, { labels }))
    globex.config.peers[acme.id].model = model
    acme.config.peers['acme.hub'].model = 'frontier'
    await start()
    const answer = await ask('secret', post('THE ANSWER', { 'stampgate-timeout': '600' }))
    expect(failureOf(answer)).toBe('403 model-class-violation')
    expect(answer.body.detail).toMatch(/service has answered.*class of AI model/)
    expect((await ledgerOf(acme)).find(({ type }) => type === 'call-failed')).toMatchObject({
      by: expect.any(String),
      leg: 'reply',
    })
    expect(answer.body.detail).toContain(by)
    const response = await acme.client('acme.hub').call('brief', { body: 'fine' })
    expect([await response.text(), response.envelope.sovereignty.ttl_seconds]).toEqual(['fine', 20])
    await auditClean(acme, globex)
  },
)

test('a service can tighten the policy of one answer, and a caller cannot lose a policy or a body unawares', async () => {
  const service = await echoService(({ url }, _, response) =>
    response.setHeader('stampgate-model-class', url.slice(1)).end('a'),
  )
  const { acme, ask, start } = await unstartedCallers(serviceAt(service.url))
  acme.config.peers['acme.hub'].model = 'local'
  await start()
  const client = acme.client('acme.hub')
  const classOf = async (...args) => (await client.call(...args)).envelope.sovereignty.model_class
  expect(await classOf('a/local-only')).toBe('local-only')
  expect(await classOf('a/frontier-ok', { sovereignty: { model_class: 'local-only' } })).toBe('local-only')
  expect([failureOf(await ask('a/none')), failureOf(await ask('a/nnoe'))]).toEqual([
    '403 model-class-violation',
    '502 reply-invalid',
  ])
  for (const options of [{ headers: { 'Stampgate-Residency': 'DE' } }, { method: 'GET', body: 'lost' }])
    await expect(client.call('a', options)).rejects.toMatchObject({ code: 'invalid-field' })
})

test('a request that comes again under another origin does not run again', async () => {
  const service = await echoService()
  const { acme, globex } = await callers(serviceAt(service.url))
  const http = { method: 'POST', path: '', query: '', headers: new Headers() }
  const request = salted(createRequest(http, { topic: 'a', sovereignty: { ...POLICY, ttl_seconds: 60 } }))
  const from = (id) =>
    stamped(stamped(request, acme.self, acme.self, { vouched: { id, location: 'DE' } }), acme.self, globex.self)
  const { body } = await globex.post(acme.self, [from('acme.hub'), from('acme.other')])
  expect(body.results.map(({ status, code = status }) => code)).toEqual(['accepted', 'id-conflict'])
})

test('a call crosses a gateway in between, and so does word of its failure', async () => {
  const service = await echoService()
  const { acme, middle, globex, start } = await unstartedRow(serviceAt(service.url))
  await start()

  const client = acme.client('acme.hub')
  const response = await client.call('a/é?q=ä b', { body: { n: 1 } })
  expect([await response.json(), service.requests[0].url]).toEqual([{ n: 1 }, '/%C3%A9?q=%C3%A4%20b'])
  expect(response.envelope.signed_by.map(({ identity }) => identity)).toEqual([
    'globex.pricing',
    globex.id,
    middle.id,
    acme.id,
  ])
  await expect(client.call('b', { timeout: 600 })).rejects.toMatchObject({ code: 'no-route' })
  await auditClean(acme, middle, globex)
})

test('a subscriber answers once, only what it was asked, and one of several gets each request', async () => {
  const asker = party('acme.agent', 'DE')
  const { acme, globex, ask, start } = await unstartedCallers(hub('globex.pricing', 'FR')['globex.pricing'], {
    parties: [asker],
  })
  Object.assign(acme.config.peers, partner(asker))
  acme.config.routes.push(callRoute(asker.id, globex.id))
  Object.assign(globex.config.peers, hub('globex.other', 'FR'))
  globex.config.peers[acme.id].clearance = 'internal'
  await start()
  const watcher = await globex.socket('globex.pricing')
  const [signal, handled, faults] = [AbortSignal.timeout(60_000), [], []]
  const workers = range(2).map(() => globex.client('globex.pricing').subscribe({ signal }))
  const serving = workers.map(async (subscription) => {
    for await (const { request, envelope, digest, payload, reply } of subscription) {
      handled.push(request.path)
      faults.push((await globex.post('globex.other', createReply(envelope, digest, { body: 'forged' }))).result.code)
      if (request.path === '/strict')
        await reply({ sovereignty: { classification: 'restricted' } }).catch(({ code }) => faults.push(code))
      else await reply(new Response(payload, { status: 201, headers: { 'x-method': request.method } }))
      await reply({ body: 'again' }).catch(({ code }) => faults.push(code))
    }
  })
  const sovereignty = { classification: 'internal', residency: 'EU', model_class: 'frontier-ok' }
  const response = await acme.client(asker).call('a/signed', { method: 'put', body: 'hello', sovereignty })
  expect([response.status, response.headers.get('x-method'), await response.text()]).toEqual([201, 'PUT', 'hello'])
  await eventually(() => expect(faults).toEqual(['unexpected-reply', 'id-conflict']))
  expect(failureOf(await ask('a/strict'))).toBe('403 clearance-exceeded')
  await eventually(() =>
    expect(faults.slice(2)).toEqual(['unexpected-reply', 'clearance-exceeded', 'unexpected-reply']),
  )
  for (const subscription of workers) await subscription.close()
  await Promise.all(serving)
  expect([handled, watcher.of('call'), watcher.of('envelope')]).toEqual([['/signed', '/strict'], [], []])
  await auditClean(acme, globex)
})

test('calls in flight are limited for each peer, and a backlog holds none up', async () => {
  const held = []
  const service = await echoService(({ url }, _, response) => (url === '/hold' ? held.push(response) : response.end()))
  const { acme, globex, ask, start } = await unstartedCallers(serviceAt(service.url))
  Object.assign(acme.config.peers['acme.hub'], { limits: { calls: 2 } })
  acme.config.routes.push(route('acme.hub', globex.id))
  Object.assign(globex.config.peers, hub('globex.hub', 'FR'))
  Object.assign(globex.config.peers[acme.id], { limits: { peer_bytes: '1 KB' } })
  globex.config.routes.push(route(acme.id, 'globex.hub'))
  await start()
  await acme.send('acme.hub', numbered(10))
  await acme.expectPeer(globex.id, { backlog: 0 })
  await acme.send('acme.hub', numbered(50))
  await acme.expectPeer(globex.id, { backlog: 50, links: [{ error: expect.stringContaining('peer-store-full') }] })

  const first = [ask('a/hold'), ask('a/hold')]
  await eventually(() => expect(held).toHaveLength(2))
  const third = await ask('a')
  expect([failureOf(third), third.headers.has('retry-after')]).toEqual(['429 too-many-calls', true])
  held[0].end()
  await Promise.race(first)
  expect((await ask('a')).status).toBe(200)
  held[1].end()
  await Promise.all(first)
})

test('a request waits for a partner that is away, and one that its link cannot take fails at once', async () => {
  const service = await echoService()
  const { acme, globex, ask } = await unstartedCallers(serviceAt(service.url))
  await acme.start()
  const early = ask('a', post('early'))
  expect(failureOf(await ask('a', post('late', { 'stampgate-timeout': '1' })))).toBe('504 call-timeout')
  await globex.start()
  expect((await early).body).toBe('early')
  await globex.change((config) => Object.assign(config, { peers: {}, routes: [] }))
  await sleep(600)
  const refused = await ask('a', { headers: { 'stampgate-timeout': '600' } })
  expect([failureOf(refused), refused.body.detail]).toEqual([
    '502 link-refused',
    expect.stringContaining('unauthenticated'),
  ])
  expect(service.requests).toHaveLength(1)
})

test('what goes wrong after the service has answered never reads as "send it again"', async () => {
  const packed = gzipSync(range(5000).join())
  const service = await echoService(async ({ url }, _, response) => {
    if (url === '/cut') return response.setHeader('content-encoding', 'gzip').end(packed.subarray(0, 5000))
    await acme.change((config) => {
      config.peers['acme.hub'].token_sha256 = '0'.repeat(64)
    })
    response.end('done')
  })
  const { acme, ask } = await callers(serviceAt(service.url), { runtimes: ['node', 'node'] })
  expect(failureOf(await ask('a/cut'))).toBe('502 reply-invalid')
  const answer = await ask('a/token', post('', { 'Stampgate.Origin': 'other.hub', 'Remote-User': 'root' }))
  expect([failureOf(answer), answer.body.detail]).toEqual(['502 link-refused', expect.stringContaining('has answered')])
  expect(Object.keys(service.requests[1].headers).filter((name) => /\.origin|remote/.test(name))).toEqual([])
})
