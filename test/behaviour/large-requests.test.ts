// A call's request of over 1 MiB is a file.
import { buffer } from 'node:stream/consumers'
import { describe, expect, test } from 'vitest'
import {
  callers,
  echoService,
  expectCall,
  failureOf,
  serviceAt,
  unstartedCallers,
  unstartedRow,
} from '../support/calls.js'
import { bytesOf, expectNoParts, hashOf, MiB, smallFile } from '../support/files.js'
import { hub } from '../support/parties.js'
import { auditClean } from '../support/scenario.js'
import { answering, HANDLING, sealingHubs } from '../support/sealing.js'

const BODY = bytesOf(4 * MiB + 1)
const SUBSCRIBER = hub('globex.pricing', 'FR')['globex.pricing']
const upload = { method: 'PUT', body: BODY, headers: { 'content-type': 'application/dicom' } }
const hashingService = () => echoService((_, body, response) => response.end(hashOf(body)))

describe.each([
  ['push links', (pricing) => unstartedCallers(pricing, { shards: 2 })],
  ['links that globex dials', (pricing) => unstartedCallers(pricing, { dials: 'globex' })],
  ['a gateway in between', unstartedRow],
])('over %s,', (_, federate) => {
  test('a large request reaches its service once, with its length, and is erased with the call', async () => {
    const service = await echoService((_, body, response) => response.end(hashOf(body).padEnd(MiB + 1)))
    const { ask, start, ...gateways } = await federate(serviceAt(service.url))
    await start()
    const answer = await ask('a/scan?id=1', upload)
    expect([answer.status, answer.body.length, answer.body.trim()]).toEqual([200, MiB + 1, hashOf(BODY)])
    expect(service.requests.map(({ method, url, headers }) => ({ method, url, ...headers }))).toMatchObject([
      { method: 'PUT', url: '/scan?id=1', 'content-type': 'application/dicom', 'content-length': String(BODY.length) },
    ])
    for (const each of Object.values(gateways)) await expectCall(each, answer, { state: 'answered' })
    await auditClean(...Object.values(gateways))
    await gateways.acme.admin(`erase?digest=${answer.headers.get('stampgate-digest')}`, { method: 'POST' })
    for (const each of Object.values(gateways)) await expectNoParts(each)
  })
})

test('a chunked request is a file only if it is large', async () => {
  const service = await hashingService()
  const { ask } = await callers(serviceAt(service.url))
  for (const body of [BODY.subarray(0, 100), BODY]) {
    const answer = await ask('a', { method: 'POST', body: new Blob([body]).stream(), duplex: 'half' })
    expect([answer.body, service.requests.at(-1).headers['content-length']]).toEqual([hashOf(body), `${body.length}`])
  }
})

test.each([
  ['413 file-too-large', ({ peers }) => Object.assign(peers['acme.gateway'], { limits: { file_bytes: 2 * MiB } })],
  ['413 envelope-too-large', ({ routes }) => Object.assign(routes[0], { tools: ['*'] })],
  ['403 path-not-allowed', ({ routes }) => Object.assign(routes[0], { paths: ['GET /**'] })],
])('a partner refuses a large request as %s, and stores none of it', async (failure, edit) => {
  const service = await hashingService()
  const { globex, ask, start } = await unstartedCallers(serviceAt(service.url))
  edit(globex.config)
  await start()
  expect([failureOf(await ask('a', upload)), service.requests]).toEqual([failure, []])
  await expectNoParts(globex)
})

test('the library sends bytes or a stream as a file, and refuses one with GET', async () => {
  const service = await hashingService()
  const client = (await callers(serviceAt(service.url))).acme.client('acme.hub')
  for (const body of [BODY, new Blob([BODY]).stream()])
    expect(await (await client.call('a', { body })).text()).toBe(hashOf(BODY))
  await expect(client.call('a', { method: 'GET', body: BODY })).rejects.toMatchObject({ path: 'body' })
  expect(service.requests.map(({ headers }) => headers['content-type'])).toEqual([undefined, undefined])
})

test.each([
  ['plain', BODY, undefined],
  ['sealed', BODY, ['acme.risk']],
  ['that only sealing takes over 1 MiB', BODY.subarray(0, MiB), ['acme.risk']],
])('a subscriber reads a large request, %s', async (_, body, sealFor) => {
  const { gateway, desk, risk, clientOf } = await sealingHubs()
  const { asked } = await answering(clientOf(risk), async ({ open, reply }) =>
    reply({ body: hashOf(await buffer(await open())) }),
  )
  const options = { method: 'PUT', headers: { 'x-scan': 'ct' }, body, sealFor, sovereignty: HANDLING }
  expect(await (await clientOf(desk).call('pricing/scans?id=1', options)).text()).toBe(hashOf(body))
  const { request, attributes } = await asked
  expect([request.method, request.path, request.query, request.headers.get('x-scan')]).toEqual([
    'PUT',
    '/scans',
    'id=1',
    'ct',
  ])
  expect(Object.keys(attributes).some((name) => name.startsWith('http.'))).toBe(!sealFor)
  await auditClean(gateway)
})

test('a subscriber that takes no files is never handed a manifest in place of the body', async () => {
  const { globex, ask } = await callers(SUBSCRIBER)
  const socket = await globex.socket('globex.pricing')
  socket.send({ type: 'calls' })
  expect([failureOf(await ask('a', upload)), socket.of('call')]).toEqual(['413 envelope-too-large', []])
})

test('a reply that claims to be a file fails its call', async () => {
  const manifest = Buffer.from(smallFile().envelope.payload, 'base64')
  const service = await echoService((_, __, response) =>
    response.setHeader('content-type', 'stampgate.v1.File').end(manifest),
  )
  const { ask } = await callers(serviceAt(service.url))
  expect(failureOf(await ask('a'))).toBe('502 reply-invalid')
})
