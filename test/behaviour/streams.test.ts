import { createHash, randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { PassThrough } from 'node:stream'
import { setTimeout as sleep } from 'node:timers/promises'
import { constants, createGzip } from 'node:zlib'
import { describe, expect, inject, test } from 'vitest'
import { createReply } from '../../src/envelope/call.js'
import { Client } from '../../src/node/index.js'
import { ledgerOf } from '../support/audit.js'
import {
  callers,
  callRoute,
  echoService,
  expectCall,
  expectClosed,
  failureOf,
  label,
  openCall,
  reading,
  serviceAt,
  streamingService,
  unstartedCallers,
  unstartedRow,
} from '../support/calls.js'
import { range } from '../support/environment.js'
import { partner } from '../support/gateway.js'
import { hub, tokenOf } from '../support/parties.js'
import { rawRequest } from '../support/raw-http.js'
import { auditClean } from '../support/scenario.js'
import { answering, HANDLING, sealingHubs, sealingParty } from '../support/sealing.js'

const MIB = 1_048_576
const onNode = inject('runtime') !== 'workerd'
const SUBSCRIBER = hub('globex.pricing', 'FR')['globex.pricing']

/** Sends an event, and waits until the caller has it. */
async function pass(response, body, text) {
  response.write(text)
  expect(await body.until(text)).toBe(text)
}

async function opened({ acme }, service, init = undefined) {
  const answer = await openCall(acme, 'a', init)
  const [response, body] = [await service.next(), reading(answer)]
  await pass(response, body, 'first')
  return { answer, response, body }
}

describe.each([
  ['push links', (pricing) => unstartedCallers(pricing, { shards: 2 })],
  ['links that acme dials', (pricing) => unstartedCallers(pricing, { dials: 'acme' })],
  ['links that globex dials', (pricing) => unstartedCallers(pricing, { dials: 'globex' })],
  ['a gateway in between', unstartedRow],
])('over %s,', (_, federate) => {
  test('a stream arrives as it is produced, and is on record as one call that ended, was cancelled or broke off', async () => {
    const service = await streamingService()
    const { ask, start, ...gateways } = await federate(serviceAt(service.url))
    const everywhere = (answer, call) =>
      Promise.all(Object.values(gateways).map((each) => expectCall(each, answer, call)))
    await start()

    const whole = await opened(gateways, service)
    expect(whole.answer.headers.get('content-type')).toBe('text/event-stream')
    await expectCall(gateways.acme, whole.answer, { state: 'waiting', streamed: { bytes: 5 } })
    // More pieces than the window has room for.
    for (const index of range(70)) await pass(whole.response, whole.body, String(index % 10))
    whole.response.end('last')
    expect(await whole.body.rest()).toBe('last')
    const [traces] = await everywhere(whole.answer, { state: 'answered', streamed: { bytes: 79 } })
    expect([traces.length, traces[0].derivatives.length]).toEqual([2, 1])

    const cancelled = await opened(gateways, service)
    await cancelled.body.cancel()
    await expectClosed(cancelled.response)
    await everywhere(cancelled.answer, { state: 'cancelled', failure: { by: 'acme.gateway', leg: 'reply' } })

    const broken = await opened(gateways, service)
    broken.response.write('cut', () => broken.response.destroy())
    expect([await broken.body.until('cut'), await broken.body.rest()]).toEqual(['cut', 'broken'])
    await everywhere(broken.answer, { state: 'broken', failure: { code: 'reply-broken', by: 'globex.gateway' } })

    await gateways.acme.expectPeer('acme.hub', { calls_in_flight: 0 })
    const { calls, rows } = await auditClean(...Object.values(gateways))
    expect(calls).toMatchObject({ answered: 1, cancelled: 1, broken: 1, waiting: 0 })
    expect(rows.find(({ call_state }) => call_state === 'answered').stream_bytes).toBe(79)
  })
})

test('a reader that pauses stops the service within a window, and then gets every byte of a large reply', async () => {
  const [block, blocks, sent] = [randomBytes(MIB / 4), 160, createHash('sha256')]
  let written = 0
  const service = await echoService(async (_, __, response) => {
    response.setHeader('content-length', blocks * block.length)
    for (; written < blocks; written++) {
      const numbered = Buffer.concat([Buffer.from([written]), block.subarray(1)])
      sent.update(numbered)
      if (!response.write(numbered)) await once(response, 'drain')
    }
    response.end()
  })
  const { acme } = await callers(serviceAt(service.url))
  const answer = await openCall(acme, 'a', { headers: { 'stampgate-timeout': '120' } })
  for (let before = -1; before < written; await sleep(2000)) before = written
  // The rest of what has been written is in the buffers of the two connections.
  const [{ call }] = await expectCall(acme, answer, { state: 'waiting' })
  expect([call.streamed.bytes < 20 * MIB, written < blocks]).toEqual([true, true])
  const received = createHash('sha256').update(Buffer.from(await answer.arrayBuffer()))
  expect(received.digest('hex')).toBe(sent.digest('hex'))
  expect(answer.headers.get('content-length')).toBe(String(40 * MIB))
})

test.each([
  ['a declared length', { 'content-length': 2 * MIB }, 'broken'],
  // workerd can show such a caller no break, and so must not end the response.
  ['no length', {}, onNode ? 'broken' : undefined],
])('a broken reply with %s does not look complete to a caller that takes no gzip', async (_, headers, seen) => {
  const service = await streamingService()
  const { acme } = await callers(serviceAt(service.url))
  const answer = openCall(acme, 'a/silent', { headers: { 'accept-encoding': 'identity' } })
  const response = (await service.next()).writeHead(200, headers)
  response.write('some')
  const body = reading(await answer)
  expect(await body.until('some')).toBe('some')
  response.destroy()
  await expectCall(acme, await answer, { state: 'broken' })
  expect(await Promise.race([body.rest(), ...(seen ? [] : [sleep(500)])])).toBe(seen)
})

test.runIf(onNode)('a reply that only the end of its connection delimits is broken if that is reset', async () => {
  const service = await streamingService()
  const { acme } = await callers(serviceAt(service.url))
  const answer = openCall(acme, 'a/silent')
  const { socket } = await service.next()
  socket.write('HTTP/1.0 200 OK\r\n\r\nsome')
  const body = reading(await answer)
  expect(await body.until('some')).toBe('some')
  socket.resetAndDestroy()
  expect(await body.rest()).toBe('broken')
  await expectCall(acme, await answer, { state: 'broken' })
})

test('a reply that breaks off after its declared length does not look complete', async () => {
  const { globex, acme } = await callers(SUBSCRIBER)
  async function* body() {
    yield 'x'.repeat(MIB + 1)
    throw new Error('The source has failed.')
  }
  await answering(globex.client('globex.pricing'), ({ reply }) =>
    reply({ headers: { 'content-length': String(MIB) }, body: body() }).catch(() => undefined),
  )
  expect(
    await openCall(acme, 'pricing', { headers: { accept: '*/*' } })
      .then((answer) => answer.text())
      .then(
        ({ length }) => length,
        () => 'broken',
      ),
  ).toBe('broken')
})

test('a caller is not told that a request stopped short of a service that hung up on it', async () => {
  const service = await echoService((request) => request.socket.destroy())
  const { ask } = await callers(serviceAt(service.url))
  const answer = await ask('a', { method: 'POST' })
  expect([failureOf(answer), service.requests.length]).toEqual(['502 outcome-unknown', 1])
  expect(answer.body.detail).toMatch(/^The call failed at globex.gateway. It is not known whether/)
})

// Local workerd does not notice a hang-up before it has written anything.
test.runIf(onNode)('a subscriber that replies after its caller has hung up is told so as in mid-stream', async () => {
  const { gateway, desk, risk, clientOf } = await sealingHubs()
  const caller = new AbortController()
  const seen = []
  const { asked } = await answering(clientOf(risk), async (delivery) => {
    caller.abort()
    await gateway.expectPeer(desk.id, { calls_in_flight: 0 })
    await delivery.reply({ body: 'late' }).catch(({ code }) => seen.push(code, delivery.signal.aborted))
  })
  await clientOf(desk)
    .call('pricing', { sovereignty: HANDLING, signal: caller.signal })
    .catch(() => undefined)
  await asked
  expect(seen).toEqual(['unexpected-reply', true])
})

test('a compressed stream is decompressed as it arrives', async () => {
  const gzip = createGzip({ flush: constants.Z_SYNC_FLUSH })
  const service = await echoService((_, __, response) => gzip.pipe(response.setHeader('content-encoding', 'gzip')))
  const { acme } = await callers(serviceAt(service.url))
  gzip.write('one')
  const body = reading(await openCall(acme, 'a'))
  expect(await body.until('one')).toBe('one')
  gzip.end('two')
  expect(await body.rest()).toBe('two')
})

test("the timeout is for each piece, and the label's ttl for the whole call", async () => {
  const service = await streamingService()
  const pair = await unstartedCallers(serviceAt(service.url))
  pair.acme.config.peers['acme.hub'].labels = [label(['>'], { ttl_seconds: 8 })]
  await pair.start()
  const init = { headers: { 'stampgate-timeout': '3' } }
  const [silent, endless] = [await opened(pair, service, init), await opened(pair, service, init)]
  const ticker = setInterval(() => endless.response.write('.'), 500)
  expect(await silent.body.rest()).toBe('broken')
  expect(await endless.body.until('.'.repeat(9))).toHaveLength(9)
  expect(await endless.body.rest()).toBe('broken')
  clearInterval(ticker)
  await expectCall(pair.acme, silent.answer, {
    state: 'broken',
    failure: { code: 'call-timeout', by: 'globex.gateway' },
  })
  await expectCall(pair.globex, endless.answer, {
    state: 'broken',
    failure: { code: 'call-too-long', by: 'acme.gateway' },
  })
  for (const { response } of [silent, endless]) await expectClosed(response)
  await auditClean(pair.acme, pair.globex)
})

// Local workerd does not notice a hang-up before it has written anything.
test.runIf(onNode)(
  'a caller that hangs up before any answer frees its slot, and the request to the service is closed',
  async () => {
    const service = await streamingService()
    const { acme, globex, start } = await unstartedCallers(serviceAt(service.url))
    acme.config.peers['acme.hub'].limits = globex.config.peers[acme.id].limits = { calls: 1 }
    await start()
    for (const call of [
      (signal) => openCall(acme, 'a/silent', { signal, headers: { 'stampgate-timeout': '600' } }),
      (signal) => acme.client('acme.hub').call('a/silent', { signal, timeout: 600 }),
    ]) {
      const caller = new AbortController()
      const answer = call(caller.signal).catch(({ name }) => name)
      const response = await service.next()
      caller.abort()
      expect(await answer).toBe('AbortError')
      await expectClosed(response)
    }
    expect((await openCall(acme, 'a')).status).toBe(200)
    expect((await auditClean(acme, globex)).calls).toMatchObject({ cancelled: 2 })
  },
)

test.runIf(onNode)('a request that was cancelled before it could be sent never runs', async () => {
  const service = await echoService()
  const { acme, globex, ask } = await unstartedCallers(serviceAt(service.url))
  await acme.start()
  const caller = new AbortController()
  const answer = openCall(acme, 'a/early', { signal: caller.signal }).catch(() => undefined)
  await acme.expectPeer('acme.hub', { calls_in_flight: 1 })
  caller.abort()
  await answer
  await acme.expectPeer('acme.hub', { calls_in_flight: 0 })
  await globex.start()
  await ask('a/late')
  expect(service.requests.map(({ url }) => url)).toEqual(['/late'])
  expect((await ledgerOf(acme)).find(({ type }) => type === 'call-failed')).toMatchObject({
    code: 'cancelled',
    stage: 'queued',
  })
})

test.each(['acme', 'globex'])('an erasure of the request at %s ends its stream', async (name) => {
  const service = await streamingService()
  const pair = await callers(serviceAt(service.url))
  const { answer, response, body } = await opened(pair, service)
  await pair[name].admin(`erase?digest=${answer.headers.get('stampgate-digest')}`, { method: 'POST' })
  expect(await body.rest()).toBe('broken')
  await expectClosed(response)
  await expectCall(pair.acme, answer, { state: 'broken', failure: { code: 'erased', by: `${name}.gateway` } })
  await auditClean(pair.acme, pair.globex)
})

// A Worker's settings change only with a deployment.
test.runIf(onNode).each([
  ['acme', 'clearance-exceeded', ({ peers }) => Object.assign(peers['acme.hub'], { clearance: 'public' })],
  ['globex', 'no-route', ({ routes }) => routes.pop()],
  ['globex', 'no-route', ({ routes }) => Object.assign(routes[0], { paths: ['GET /other'] })],
])('a change of settings at %s ends a stream as %s', async (name, code, edit) => {
  const service = await streamingService()
  const pair = await callers(serviceAt(service.url))
  const { answer, response, body } = await opened(pair, service)
  await pair[name].change(edit)
  response.write('barred')
  await expect(body.until('barred')).rejects.toThrow()
  await expectClosed(response)
  await expectCall(pair.acme, answer, { state: 'broken', failure: { code, by: `${name}.gateway` } })
  await auditClean(pair.acme, pair.globex)
})

test.each(['acme', 'globex'])('a stream breaks off when %s restarts, and its service is let go', async (name) => {
  const service = await streamingService()
  const pair = await callers(serviceAt(service.url))
  const { response, body } = await opened(pair, service, {
    headers: { 'stampgate-timeout': name === 'acme' ? '3' : '600' },
  })
  const rest = body.rest()
  await pair[name].stop()
  await pair[name].resume()
  expect(await rest).toBe('broken')
  await expectClosed(response)
  await pair.globex.expectPeer(pair.acme.id, { calls_in_flight: 0 })
})

test('a subscriber streams to the library, sealed, and learns when its caller hangs up', async () => {
  const { gateway, desk, risk, clientOf } = await sealingHubs()
  const call = () => clientOf(desk).call('pricing', { sealFor: [risk.id], sovereignty: HANDLING })
  const large = 'x'.repeat(6 * MIB)
  const caller = new EventTarget()
  const hasRead = once(caller, 'read')
  async function* body() {
    yield 'first'
    await hasRead
    yield large
  }
  await answering(clientOf(risk), ({ reply }) => reply({ status: 201, body: body() }))
  const response = await call()
  const whole = reading(response)
  expect([response.status, response.envelope.payload_type, await whole.until('first')]).toEqual([
    201,
    'stampgate.v1.Sealed',
    'first',
  ])
  caller.dispatchEvent(new Event('read'))
  expect((await whole.rest()) === large).toBe(true)

  const seen = []
  const endless = new ReadableStream({
    start: (stream) => stream.enqueue('tick'),
    pull: (stream) => onNode || sleep(100).then(() => seen.length === 0 && stream.enqueue('tick')),
    cancel: () => void seen.push('source'),
  })
  const { asked } = await answering(clientOf(risk), ({ reply, signal }) =>
    reply(new Response(endless)).catch(({ code }) => seen.push(code, signal.aborted)),
  )
  await reading(await call()).cancel()
  await asked
  expect(seen).toEqual(['source', 'unexpected-reply', true])

  async function* failing() {
    yield 'some'
    await sleep(200)
    throw new Error('The source has failed.')
  }
  await answering(clientOf(risk), ({ reply }) => reply({ body: failing() }).catch(() => undefined))
  expect(await reading(await call()).rest()).toBe('broken: reply-broken')
  expect((await auditClean(gateway)).calls).toMatchObject({ answered: 1, cancelled: 1, broken: 1 })
})

test('a sealed stream crosses two gateways, and is longer than the window', async () => {
  const [desk, pricing] = [await sealingParty('acme.desk'), await sealingParty('globex.pricing', 'FR')]
  const { acme, globex, start } = await unstartedCallers(partner(pricing)[pricing.id], {
    parties: [desk, pricing],
    dials: 'acme',
  })
  Object.assign(acme.config.peers, partner(desk))
  acme.config.routes.push(callRoute(desk.id, globex.id))
  globex.config.routes[0].origins = [desk.id]
  await start()
  const cards = [acme.self, globex.self, desk, pricing].map(({ card }) => card)
  const clientOf = ({ url, id: gateway }, who) =>
    new Client({ url, gateway, cards, id: who.id, key: who.pem(), ageKey: who.secret })
  const source = new PassThrough()
  await answering(clientOf(globex, pricing), ({ reply }) => reply({ body: source }))
  const response = await clientOf(acme, desk).call('pricing', { sealFor: [pricing.id], sovereignty: HANDLING })
  const body = reading(response)
  for (const index of range(66)) await pass(source, body, String(index % 10))
  source.end()
  expect([response.envelope.payload_type, await body.rest()]).toEqual(['stampgate.v1.Sealed', ''])
  const headers = new Headers({ 'stampgate-message-id': response.envelope.meta.causation_id })
  await expectCall(acme, { headers }, { state: 'answered' })
  expect((await auditClean(acme, globex)).calls).toMatchObject({ answered: 1 })
})

test.runIf(onNode)('a piece that comes after its timeout is refused, even if no timer has fired', async () => {
  const { acme, globex } = await callers(SUBSCRIBER)
  const socket = await globex.socket('globex.pricing')
  socket.send({ type: 'calls', features: ['streams'] })
  const answer = openCall(acme, 'a')
  const { envelope } = await socket.next('call')
  const [{ digest }] = (await globex.admin(`trace?message_id=${envelope.meta.message_id}`)).traces
  const post = async (index) => {
    const piece = createReply(envelope, digest, { body: `${index} ` }, { index, isLast: false }, globex.clock.now())
    const { result } = await globex.post('globex.pricing', piece)
    return result.code ?? result.status
  }
  expect(await post(0)).toBe('accepted')
  expect(await reading(await answer).until('0 ')).toBe('0 ')
  // As after a suspension of the machine.
  globex.clock.speed(0)
  globex.clock.step(60_000)
  expect(await post(1).finally(() => globex.clock.speed(1))).toBe('unexpected-reply')
  expect((await ledgerOf(globex)).filter(({ type }) => type === 'call-failed')).toMatchObject([
    { digest, code: 'call-timeout' },
  ])
})

test('pieces are put in order, and a piece that does not belong to the stream is refused', async () => {
  const { acme, globex } = await callers(SUBSCRIBER)
  const socket = await globex.socket('globex.pricing')
  socket.send({ type: 'calls', features: ['streams'] })
  const answer = openCall(acme, 'a')
  const { envelope, streams } = await socket.next('call')
  const [{ digest }] = (await globex.admin(`trace?message_id=${envelope.meta.message_id}`)).traces
  const post = async (index, isLast, change) => {
    const piece = createReply(envelope, digest, { body: `${index} ` }, { index, isLast })
    const { result } = await globex.post('globex.pricing', { ...piece, ...change })
    return result.code ?? result.status
  }
  expect([streams, await post(2, false), await post(1, false), await post(0, false)]).toEqual([
    true,
    'accepted',
    'accepted',
    'accepted',
  ])
  const body = reading(await answer)
  expect(await body.until('2 ')).toBe('0 1 2 ')
  expect(await post(4, true)).toBe('accepted')
  for (const [index, isLast] of [
    [0, true],
    [2, true],
    [3, true],
    [4, false],
    [5, false],
    [64, false],
  ])
    expect(await post(index, isLast), `${index} ${isLast}`).toBe('unexpected-reply')
  expect(await post(3, false, { sovereignty: { ...envelope.sovereignty, ttl_seconds: 31 } })).toBe('policy-loosened')
  expect(await body.rest()).toBe('broken')
  await auditClean(acme, globex)
})

test('a subscriber that does not say that it streams is not asked for an event stream', async () => {
  const { globex, ask } = await callers(SUBSCRIBER)
  const socket = await globex.socket('globex.pricing')
  socket.send({ type: 'calls' })
  expect(failureOf(await ask('a', { headers: { accept: 'text/event-stream' } }))).toBe('405 streaming-unsupported')
  expect(socket.of('call')).toEqual([])
})

test.runIf(onNode)('a caller on HTTP/1.0, which could not see a break, gets only whole replies', async () => {
  const service = await echoService(async (_, __, response) => {
    response.write('half')
    await sleep(200)
    response.destroy()
  })
  const { acme } = await callers(serviceAt(service.url))
  const ask = (header) =>
    rawRequest(
      acme.url,
      `GET /v1/call/a HTTP/1.0\r\nhost: a\r\nauthorization: Bearer ${tokenOf('acme.hub')}\r\n${header}\r\n`,
    )
  expect(await ask('')).toMatch(/^HTTP\/1.1 502 .*outcome-unknown/s)
  expect(await ask('accept: text/event-stream\r\n')).toMatch(/^HTTP\/1.1 405/)
})
