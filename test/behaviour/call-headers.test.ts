// Headers by which a service could steer its caller, a caller could pose as a user, or a policy could be lost.
import { expect, test } from 'vitest'
import { withAttributes } from '../../src/envelope/attributes.js'
import { createReply, createRequest } from '../../src/envelope/call.js'
import { callers, callRoute, echoService, failureOf, serviceAt, unstartedCallers } from '../support/calls.js'
import { execute, program } from '../support/environment.js'
import { hub, POLICY, tokenOf } from '../support/parties.js'

const CURL = program('curl')
const TOKEN = `Bearer ${tokenOf('acme.hub')}`

/** globex.pricing has these settings, and acme's hub may also call its own payment service. */
async function withPayments(pricing) {
  const payments = await echoService()
  const pair = await unstartedCallers(pricing)
  pair.acme.config.peers['acme.payments'] = serviceAt(payments.url, { location: 'DE' })
  pair.acme.config.routes = [
    callRoute('acme.hub', pair.globex.id, ['pricing']),
    callRoute('acme.hub', 'acme.payments', ['payments']),
  ]
  await pair.start()
  return { ...pair, payments }
}

/** Answers with the status and the headers that the query names. */
function asQueried({ url }, body, response) {
  const { status = 200, ...headers } = Object.fromEntries(new URL(url, 'http://service').searchParams)
  response.writeHead(Number(status), headers).end(body)
}

const query = (values) => `?${new URLSearchParams(values)}`

test("a redirect inside the service's URL is followed through both gateways", async () => {
  const service = await echoService(asQueried)
  const { acme, ask } = await callers(serviceAt(`${service.url}/api`))
  for (const [from, location, expected] of [
    ['/a/b', '/api/new?x=1#top', '/new?x=1#top'],
    ['/a/b', `${service.url}/api/new`, '/new'],
    ['/a/b', '../new', '/new'],
    ['/a/b', '?page=2', '/a/b?page=2'],
    ['', 'api/new', '/new'],
    ['', '/api/', '/'],
    ['/a', '/api', ''],
    ['/a', '/v1/call/pricing/new', '/new'],
  ]) {
    const { headers } = await ask(`pricing${from}${query({ status: 302, location })}`)
    expect(headers.get('location'), location).toBe(`/v1/call/pricing${expected}`)
  }
  const target = `pricing/old${query({ status: 307, location: '/api/new' })}`
  expect(await ask(target, { method: 'POST', body: 'order', redirect: 'follow' })).toMatchObject({ body: 'order' })
  expect(service.requests.at(-1)).toMatchObject({ method: 'POST', url: '/api/new' })
  expect((await acme.client('acme.hub').call(target)).headers.get('location')).toBe('/v1/call/pricing/new')
  const prefixed = await ask(target, { headers: { 'x-forwarded-prefix': '/gateway/' } })
  expect(prefixed.headers.get('location')).toBe('/gateway/v1/call/pricing/new')

  const link = `<${service.url}/api/items?page=2>; rel="next", <https://docs.example/>; rel="help"`
  const challenge = 'Bearer resource_metadata="https://login.example/"'
  const others = { link, refresh: "5; URL='/api/soon'", 'content-location': '/apiary', 'www-authenticate': challenge }
  const answer = Object.fromEntries((await ask(`pricing${query(others)}`)).headers)
  expect(answer).toMatchObject({
    link: '</v1/call/pricing/items?page=2>; rel="next"',
    refresh: '5; url=/v1/call/pricing/soon',
    'outside-link': '<https://docs.example/>; rel="help"',
    'outside-content-location': '/apiary',
    'outside-www-authenticate': challenge,
  })
  expect([answer['content-location'], answer['www-authenticate']]).toEqual([undefined, undefined])
})

/** Tries each way out with fetch, which follows redirects, and then the first with curl. */
async function expectNoWayOut({ acme, ask, payments }) {
  const elsewhere = await echoService()
  const ways = [
    '/v1/call/payments/transfer',
    `${acme.url}/v1/call/payments/transfer`,
    '../payments/transfer',
    '%2e%2E/payments/transfer',
    '..\\payments\\transfer',
    '/v1/call/pricing/../payments/transfer',
    '/v1/call/pricing/..%2fpayments/transfer',
    '/v1/call/pricing.other',
    '/v1/publish/trades.executed',
    elsewhere.url,
    elsewhere.url.replace('http:', ''),
    elsewhere.url.replace('http://', '/\\'),
  ]
  for (const [at, location] of ways.entries()) {
    const status = [307, 308, 301, 302, 303, 201][at % 6]
    const init = { method: 'POST', body: 'secret', redirect: 'follow' }
    const { headers, ...answer } = await ask(`pricing/a${query({ status, location })}`, init)
    expect([answer.status, headers.get('location'), headers.get('outside-location')]).toEqual([status, null, location])
  }
  const url = `${acme.url}/v1/call/pricing/a${query({ status: 307, location: ways[0] })}`
  if (CURL) expect((await execute(CURL, ['-sL', '-d', 'kept', '-H', `Authorization: ${TOKEN}`, url])).code).toBe(0)
  expect([payments.requests, elsewhere.requests]).toEqual([[], []])
}

test('a service cannot lead its caller to another topic or another host', async () => {
  await expectNoWayOut(await withPayments(serviceAt(`${(await echoService(asQueried)).url}/api`)))
})

test("the caller's gateway confines a reply that no gateway before it has rewritten", async () => {
  const pair = await withPayments(hub('globex.pricing', 'FR')['globex.pricing'])
  const subscription = pair.globex.client('globex.pricing').subscribe()
  const answering = (async () => {
    for await (const { request, envelope, digest } of subscription) {
      const { status, location } = Object.fromEntries(new URLSearchParams(request.query))
      const reply = createReply(envelope, digest, { status: Number(status) })
      await pair.globex.post('globex.pricing', withAttributes(reply, { 'http.header.Location': location }))
    }
  })()
  await expectNoWayOut(pair)
  const { headers } = await pair.ask(`pricing/a/b${query({ status: 303, location: 'c' })}`)
  expect(headers.get('location')).toBe('/v1/call/pricing/a/c')
  await subscription.close()
  await answering
})

test("a proxy's word on who the user is never reaches the service, and a key for the service does", async () => {
  const service = await echoService()
  const { acme, ask } = await callers(serviceAt(service.url))
  const posing = `X-Remote-User X-Remote-Group X-Remote-Extra-Scopes Remote-User X-WebAuth-User X-WebAuth-Role X-User
    X-User-Id X-User-Email X-Username X-Email X-Groups X-Auth-User X-Auth-Email X-Auth-Roles X-Authenticated-User
    X-Forwarded-User X-Authentik-Username X-Pomerium-Jwt-Assertion X-Vouch-User X-Consumer-Username X-Userinfo
    Tailscale-User-Login OIDC-Claim-Sub X-SSL-Client-DN SSL-Client-S-DN X-Client-Cert Client-Cert X-ARR-ClientCert
    Impersonate-User X-Token-User-Name X-Proxy-User SM-User IV-User X-Client-IP X-Amzn-Mtls-Clientcert`
    .split(/\s+/)
    .flatMap((name) => [name, name.replaceAll('-', '_'), name.replaceAll('-', '.')])
  const keys = 'X-Api-Key Api-Key X-Auth-Token X-Auth-Key X-Access-Token X-User-Agent X-Client-Id X-Request-Id'.split(
    ' ',
  )
  const headers = Object.fromEntries([...posing.map((name) => [name, 'root']), ...keys.map((name) => [name, 'key'])])
  expect((await ask('a', { headers })).status).toBe(200)
  // A caller that makes its own envelope gets past its own gateway's filter.
  const attributes = Object.fromEntries(Object.entries(headers).map(([name, value]) => [`http.header.${name}`, value]))
  const http = { method: 'GET', path: '', query: '', headers: new Headers() }
  const body = JSON.stringify(createRequest(http, { topic: 'a', attributes }))
  expect((await acme.call('acme.hub', '/v1/calls', { method: 'POST', body })).status).toBe(200)
  const arrived = (wanted) =>
    service.requests.map(({ headers }) => Object.keys(headers).filter((name) => headers[name] === wanted).length)
  expect([arrived('root'), arrived('key')]).toEqual([
    [0, 0],
    [keys.length, keys.length],
  ])
})

test('a policy header is never ignored, in a reply or beside a request that has its own policy', async () => {
  const service = await echoService(asQueried)
  const { acme, ask } = await callers(serviceAt(service.url))
  for (const name of ['Stampgate-Residence', 'Stampgate_Residency', 'Stampgate-ModelClass'])
    expect(failureOf(await ask(`a${query({ [name]: 'FR' })}`))).toBe('502 reply-invalid')
  expect((await ask(`a${query({ 'Stampgate-Origin': 'acme.hub', 'Stampgate-Timeout': 30 })}`)).status).toBe(200)

  const http = { method: 'GET', path: '', query: '', headers: new Headers() }
  const request = createRequest(http, { topic: 'a', sovereignty: { ...POLICY, ttl_seconds: 60 } })
  const init = { method: 'POST', body: JSON.stringify(request), headers: { 'stampgate-residency': 'DE' } }
  expect(failureOf(await acme.call('acme.hub', '/v1/calls', init))).toBe('400 invalid-field')
  const misspelt = acme.client('acme.hub').call('a', { headers: { Stampgate_Residency: 'DE' } })
  await expect(misspelt).rejects.toMatchObject({ code: 'invalid-field' })

  const replyWith = (headers) => createReply(request, '0'.repeat(64), { headers })
  expect(replyWith({ 'Stampgate-Residency': 'fr' }).sovereignty.residency).toBe('FR')
  expect(() => replyWith({ 'Stampgate-Residence': 'FR' })).toThrow(/stampgate-residence is not a header/)
})
