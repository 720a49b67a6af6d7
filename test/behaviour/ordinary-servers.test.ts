// What ordinary HTTP servers answer, and what a caller then gets.
import { once } from 'node:events'
import { request } from 'node:http'
import zlib from 'node:zlib'
import { expect, inject, test } from 'vitest'
import { callers, echoService, failureOf, serviceAt, unstartedCallers } from '../support/calls.js'
import { eventually, range } from '../support/environment.js'
import { route, single } from '../support/gateway.js'
import { hub, tokenOf, unsigned } from '../support/parties.js'
import { rawRequest, rawResponse, rawServer } from '../support/raw-http.js'

const onNode = inject('runtime') !== 'workerd'
const CONTINUE = 'HTTP/1.1 100 Continue\r\n\r\n'

/** Two gateways, with a service that answers each path with these bytes. */
async function serving(answers) {
  return callers(serviceAt(await rawServer((path, socket) => socket.write(answers[path.slice(1)]))))
}

/** A call by node:http, which leaves the body as it came. */
async function undecoded({ url }, target, headers) {
  const all = { authorization: `Bearer ${tokenOf('acme.hub')}`, 'accept-encoding': 'gzip, br', ...headers }
  const [response] = await once(request(`${url}/v1/call/${target}`, { headers: all, agent: false }).end(), 'response')
  return [response.statusCode, response.headers['content-encoding'], Buffer.concat(await response.toArray())]
}

test('answers without a body, and interim answers, reach the caller as the service meant them', async () => {
  const { acme, ask } = await serving({
    304: rawResponse(304, { 'content-length': 500, etag: '"a"' }),
    204: rawResponse(204),
    '204-long': rawResponse(204, { 'content-length': 5 }),
    head: rawResponse(200, { 'content-length': 5000 }),
    'head-gzip': rawResponse(200, { 'content-length': 50, 'content-encoding': 'gzip' }),
    100: CONTINUE + rawResponse(200, {}, 'done'),
    103: `${CONTINUE}HTTP/1.1 103 Early Hints\r\nx-hint: 1\r\n\r\n${CONTINUE}${rawResponse(200, {}, 'done')}`,
  })
  const unchanged = await ask('a/304')
  expect([unchanged.status, unchanged.headers.get('etag'), (await ask('a/204')).status]).toEqual([304, '"a"', 204])
  expect((await ask('a/204-long')).status).toBe(204)
  for (const path of ['a/100', 'a/103']) expect(await ask(path)).toMatchObject({ status: 200, body: 'done' })
  const head = { method: 'HEAD' }
  for (const answer of [
    await ask('a/head', head),
    await ask('a/head', { ...head, headers: { origin: 'https://app.example' } }),
    await acme.client('acme.hub').call('a/head', head),
  ])
    expect([answer.status, answer.headers.get('content-length')]).toEqual([200, '5000'])
  // GET would give the decompressed body, whose length is not known.
  const { headers } = await ask('a/head-gzip', { ...head, headers: { 'accept-encoding': 'identity' } })
  expect([headers.get('content-encoding'), headers.get('content-length')]).toEqual([null, null])
})

test('a webhook that sends 100 Continue, or never ends its body, has taken the envelope', async () => {
  const answers = [CONTINUE + rawResponse(200), rawResponse(200, { 'content-length': 10 })]
  const webhook = await rawServer((_, socket) => socket.write(answers.shift()))
  const gateway = await single({ peers: hub('acme.erp', 'DE', { webhook }), routes: [route('acme.hub', 'acme.erp')] })
  await gateway.send('acme.hub', [unsigned('a'), unsigned('b')])
  await gateway.expectPeer('acme.erp', { delivered: 2 }, 15_000)
})

test('headers over the limit are reply-too-large from a service, and 413 from a caller', async () => {
  // Past its own limit of 128 KiB, workerd does not tell the gateway what is wrong.
  const sizes = onNode ? [17_000, 70_000, 200_000] : [17_000, 70_000]
  const { acme, ask } = await serving({
    ...Object.fromEntries(sizes.map((size) => [size, rawResponse(200, { 'x-big': 'x'.repeat(size) })])),
    cookie: rawResponse(200, { 'set-cookie': 'x'.repeat(17_000) }),
  })
  for (const size of sizes) expect(failureOf(await ask(`a/${size}`)), size).toBe('502 reply-too-large')
  expect((await ask('a/cookie')).status).toBe(200)
  for (const size of sizes) {
    const answer = await ask('a', { headers: { 'x-big': 'x'.repeat(size) } })
    expect([failureOf(answer), answer.body.code]).toEqual(['413 envelope-too-large', 'envelope-too-large'])
  }
  expect(failureOf(await ask(`a?${'x'.repeat(17_000)}`))).toBe('413 envelope-too-large')
  if (onNode) expect(await rawRequest(acme.url, 'GET / NONSENSE\r\n\r\n')).toMatch(/^HTTP\/1.1 400 .*"malformed"/s)
})

test.runIf(onNode)(
  'an answer that is not HTTP is reply-invalid, and a policy header counts after any number of others',
  async () => {
    const { ask } = await serving({
      ssh: 'SSH-2.0-OpenSSH\r\n',
      upgrade: 'HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n',
      coded: 'HTTP/1.1 200 OK\r\ntransfer-encoding: gzip, chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n',
      many: `HTTP/1.1 200 OK\r\ncontent-length: 0\r\n${'a: b\r\n'.repeat(2100)}stampgate-residency: FR\r\n\r\n`,
    })
    for (const path of ['ssh', 'upgrade', 'coded']) expect(failureOf(await ask(`a/${path}`))).toBe('502 reply-invalid')
    expect(failureOf(await ask('a/many'))).toBe('403 residency-violation')
  },
)

test.runIf(onNode)(
  'a server that closes a used connection as the next request arrives fails no call, and none runs twice',
  async () => {
    const [used, runs] = [new Set(), []]
    const url = await rawServer((path, socket) => {
      if (used.has(socket)) return socket.destroy()
      used.add(socket)
      runs.push(path)
      if (path === '/crash') socket.destroy()
      else socket.write(rawResponse(200))
    })
    const { ask } = await callers(serviceAt(url))
    const statuses = []
    for (const path of ['1', '2', '3', 'crash']) statuses.push(failureOf(await ask(`a/${path}`)))
    expect(statuses).toEqual(['200 null', '200 null', '200 null', '502 outcome-unknown'])
    expect(runs).toEqual(['/1', '/2', '/3', '/crash'])
  },
)

const TEXT = Buffer.from(range(3000).join())
const GZIP = zlib.gzipSync(TEXT)
/** One frame with one raw block, which holds "hello". Node 20 cannot make one. */
const ZSTD = Buffer.concat([Buffer.from('28b52ffd2005290000', 'hex'), Buffer.from('hello')])
const DECOMPRESSED = [
  ['gzip', GZIP],
  ['GZIP', GZIP],
  ['x-gzip', GZIP],
  ['br', zlib.brotliCompressSync(TEXT)],
  ['deflate', zlib.deflateSync(TEXT)],
  ['deflate', zlib.deflateRawSync(TEXT)],
  ['gzip, br', zlib.brotliCompressSync(GZIP)],
  ['identity', TEXT],
]
const coded = (coding, body, status = 200) => rawResponse(status, { 'content-encoding': coding }, body)

test('the body and Content-Encoding agree, whatever the coding', async () => {
  const kept = [
    [206, 'gzip', GZIP.subarray(0, 100)],
    [206, 'gzip', GZIP.subarray(100, 200)],
    [206, 'br', Buffer.from('part')],
    [200, 'zstd', ZSTD],
    [200, 'compress', Buffer.from('old')],
    [200, 'aes128gcm, gzip', GZIP],
  ]
  const { acme, ask } = await serving({
    ...DECOMPRESSED.map(([coding, body]) => coded(coding, body)),
    ...Object.fromEntries(kept.map(([status, coding, body], at) => [`kept${at}`, coded(coding, body, status)])),
    cut: coded('gzip', GZIP.subarray(0, 500)),
    'cut-deflate': coded('deflate', zlib.deflateSync(TEXT).subarray(0, 500)),
    large: coded('gzip', zlib.gzipSync(Buffer.alloc(1_048_577))),
    full: coded('gzip', zlib.gzipSync(Buffer.alloc(1_048_576))),
  })
  const plain = { 'accept-encoding': 'identity' }
  for (const [at, [coding]] of DECOMPRESSED.entries())
    expect(await undecoded(acme, `a/${at}`, plain), coding).toEqual([200, undefined, TEXT])
  for (const [at, expected] of kept.entries())
    for (const headers of [{}, { origin: 'https://app.example' }])
      expect(await undecoded(acme, `a/kept${at}`, headers)).toEqual(expected)
  for (const path of ['a/cut', 'a/cut-deflate']) expect(failureOf(await ask(path))).toBe('502 reply-invalid')
  expect((await ask('a/large')).body).toHaveLength(1_048_577)
  expect((await ask('a/full')).body).toHaveLength(1_048_576)
})

test.runIf(onNode)(
  'a subscriber that passes on a fetched response says what fetch has left of its coding',
  async () => {
    const answers = { ...DECOMPRESSED.slice(0, -1).map((pair) => coded(...pair)), zstd: coded('zstd', ZSTD) }
    const url = await rawServer((path, socket) => socket.write(answers[path.slice(1)]))
    const { acme, globex } = await callers(hub('globex.pricing', 'FR')['globex.pricing'])
    const subscription = globex.client('globex.pricing').subscribe()
    const answering = (async () => {
      for await (const { request, reply } of subscription) await reply(await fetch(url + request.path))
    })()
    for (const at of range(DECOMPRESSED.length - 1))
      expect(await undecoded(acme, `a/${at}`)).toEqual([200, undefined, TEXT])
    expect(await undecoded(acme, 'a/zstd')).toBeOneOf([
      [200, 'zstd', ZSTD],
      [200, undefined, Buffer.from('hello')],
    ])
    await subscription.close()
    await answering
  },
)

test('replies that stall half way do not keep a large one from its caller', async () => {
  const stalled = []
  const service = await echoService(({ url }, body, response) => {
    if (url !== '/stall') return response.end(body)
    response.setHeader('content-length', 1_000_001).write(Buffer.alloc(1_000_000))
    stalled.push(response)
  })
  const { ask } = await callers(serviceAt(service.url))
  const waiting = range(10).map(() => ask('a/stall', { headers: { 'stampgate-timeout': '120' } }))
  await eventually(() => expect(stalled).toHaveLength(10))
  expect((await ask('a', { method: 'DELETE', body: 'x'.repeat(500_000) })).body).toHaveLength(500_000)
  for (const response of stalled) response.end('.')
  expect((await Promise.all(waiting)).map(({ body }) => body.length)).toEqual(range(10).map(() => 1_000_001))
})

test('only a few large calls are out to a partner at once, and a small one passes them', async () => {
  const { acme, globex, ask } = await unstartedCallers({}, { dials: 'globex' })
  await acme.start()
  const partner = await acme.socket(globex.self)
  const call = (size) => ask('a', { method: 'POST', body: new Uint8Array(size) }).catch(() => undefined)
  for (const _ of range(8)) void call(1_048_576)
  await acme.expectPeer('acme.hub', { calls_in_flight: 8 })
  void call(3)
  await acme.expectPeer('acme.hub', { calls_in_flight: 9 })
  partner.send({ type: 'calls' })
  await eventually(() => expect(partner.of('call').at(-1).envelope.payload).toBe('AAAA'))
  // Five of them fit into 8 MiB as base64.
  expect(partner.of('call')).toHaveLength(5 + 1)
})
