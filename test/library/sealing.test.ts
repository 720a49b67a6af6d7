import { execFileSync } from 'node:child_process'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { buildSync } from 'esbuild'
import fc from 'fast-check'
import { describe, expect, onTestFinished, test } from 'vitest'
import { WebSocketServer } from 'ws'
import { responseTo } from '../../src/client/call.js'
import { encrypt } from '../../src/envelope/age.js'
import { withAttributes } from '../../src/envelope/attributes.js'
import { createReply } from '../../src/envelope/call.js'
import {
  attributesOf,
  Client,
  createEnvelope,
  derive,
  encodeProtobuf,
  openSealed,
  payloadOf,
  stamp,
  Trust,
} from '../../src/node/index.js'
import { eventually, mockServer, program, ROOT, range, scratch } from '../support/environment.js'
import { FOR_WORKERD } from '../support/global-setup.js'
import { gatewayParty, POLICY, party, stamped, tokenOf, unsigned } from '../support/parties.js'
import { answering, decoded, draft, firstOf, HANDLING, sealingHubs, sealingParty } from '../support/sealing.js'

const GATEWAY = gatewayParty('acme', 'EU')
const [DESK, RISK] = [await sealingParty('acme.desk'), await sealingParty('acme.risk', 'FR')]
const PAST = '2021-01-01T00:00:00.000Z'

function desk(others = [], more = {}) {
  const cards = [GATEWAY, DESK, RISK, ...others].map(({ card }) => card)
  return new Client({ url: 'http://127.0.0.1', gateway: GATEWAY.id, cards, id: DESK.id, key: DESK.pem(), ...more })
}

const sealedFor = async (payload, readers = [RISK]) =>
  stamp(await desk(readers).seal(draft(payload, { sealFor: readers.map(({ id }) => id) })), DESK, GATEWAY)
const withFile = (envelope, file) => ({ ...envelope, payload: Buffer.from(file).toString('base64') })

describe.skipIf(!program('age'))("Debian's age", () => {
  const firstLine = ({ meta }) =>
    `{"message_id":"${meta.message_id}","origin":"acme.desk","payload_type":"text/plain","published_at_ns":"${meta.published_at_ns}","sovereignty":{"classification":"internal","model_class":"frontier-ok","residency":"EU","ttl_seconds":3600},"topic":"deals.bid"}`
  const text = 'grüß\ndich'.repeat(10_000)

  test('opens what we seal', async () => {
    const [envelope, file] = [await sealedFor(text, [DESK, RISK]), join(scratch(), 'key')]
    writeFileSync(file, RISK.secret)
    expect(String(execFileSync('age', ['-d', '-i', file], { input: payloadOf(envelope) }))).toBe(
      `${firstLine(envelope)}\n${text}`,
    )
    expect([envelope.payload_type, attributesOf(envelope)]).toEqual([
      'stampgate.v1.Sealed',
      { sealed_for: 'acme.desk,acme.risk' },
    ])
  })

  test('seals what we open, for a key file of its own making', async () => {
    const keyFile = String(execFileSync('age-keygen', { stdio: 'pipe' }))
    const envelope = await sealedFor('')
    const file = execFileSync('age', ['-r', /age1\w+/.exec(keyFile)[0]], { input: `${firstLine(envelope)}\n${text}` })
    const { payload, payload_type } = await openSealed(withFile(envelope, file), keyFile.replaceAll('\n', '\r\n'))
    expect([decoded(payload), payload_type]).toEqual([text, 'text/plain'])
  })
})

test('any bytes come back, and any damage is refused', async () => {
  const holds = async (bytes, place, cuts) => {
    const envelope = await sealedFor(bytes)
    expect([...(await openSealed(envelope, [DESK.secret, RISK.secret])).payload]).toEqual([...bytes])
    const file = Buffer.from(payloadOf(envelope))
    file[place % file.length] ^= 1
    const damaged = withFile(envelope, cuts ? file.subarray(0, place % file.length) : file)
    await expect(openSealed(damaged, RISK.secret)).rejects.toMatchObject({ code: 'seal-unreadable' })
  }
  await fc.assert(fc.asyncProperty(fc.uint8Array(), fc.nat(), fc.boolean(), holds), { seed: 1, numRuns: 60 })
})

test('a ciphertext opens under no other name, policy or origin, and not without its line', async () => {
  const envelope = await sealedFor('bid')
  const bare = await encrypt(Buffer.from('bid'), new Map([[RISK.id, RISK.recipient]]))
  for (const change of [
    ...[{ message_id: 'x' }, { topic: 'x' }, { published_at_ns: '1' }].map((meta) => ({
      meta: { ...envelope.meta, ...meta },
    })),
    { sovereignty: { ...POLICY, residency: 'any' } },
    { derived_from: 'a'.repeat(64) },
    { signed_by: [{ identity: 'acme.hub' }] },
    withFile({}, bare),
  ])
    await expect(openSealed({ ...envelope, ...change }, RISK.secret)).rejects.toMatchObject({ code: 'seal-mismatch' })
})

test('a mistyped key is named without being shown, and a file for a crowd is not tried', async () => {
  const envelope = await sealedFor('bid')
  const mistyped = RISK.secret.replace(/.$/, (last) => (last === 'Q' ? 'P' : 'Q'))
  const refusal = await openSealed(envelope, mistyped).catch((error) => error)
  expect([refusal.code, /AGE-SECRET/i.test(refusal.message)]).toEqual(['invalid-key', false])
  const crowd = await encrypt(Buffer.from('bid'), new Map(range(102).map((index) => [index, RISK.recipient])))
  await expect(openSealed(withFile(envelope, crowd), RISK.secret)).rejects.toThrow('over 100 keys')
})

test.each([
  ['residency-violation', () => sealingParty('acme.far', 'US')],
  ['key-revoked', () => sealingParty('acme.far', 'DE', { revoked_at: PAST })],
  ['key-not-valid', () => sealingParty('acme.far', 'DE', { not_after: PAST })],
  ['key-not-valid', () => sealingParty('acme.far', 'DE', { not_before: '2999-01-01T00:00:00Z' })],
  ['no-age-key', () => party('acme.far', 'DE')],
  ['unknown-principal', () => party('acme.other', 'DE')],
  ['invalid-field', () => sealingParty('acme.far', 'DE', { postQuantum: true })],
])('a reader is refused as %s', async (code, make) => {
  await expect(desk([await make()]).seal(draft('bid', { sealFor: [RISK.id, 'acme.far'] }))).rejects.toMatchObject({
    code,
  })
})

test('a post-quantum key opens, and no card has one age key twice', async () => {
  const reader = await sealingParty('acme.far', 'DE', { postQuantum: true })
  expect(decoded((await openSealed(await sealedFor('bid', [reader]), reader.secret)).payload)).toBe('bid')
  const keys = [...RISK.card.keys, { ...DESK.card.keys[0], age_recipient: RISK.recipient }]
  expect(() => new Trust([{ id: RISK.id, keys }])).toThrow('one age_recipient on two keys')
})

test('the payload limit counts what sealing adds, and says how much that is', async () => {
  const { code, message } = await sealedFor(new Uint8Array(1_048_576)).catch((error) => error)
  expect(code).toBe('envelope-too-large')
  const fits = await sealedFor(new Uint8Array(1_048_576 - /adds (\d+)/.exec(message)[1]))
  expect(payloadOf(fits).length).toBeGreaterThan(1_048_500)
})

test('no slip sends plaintext', async () => {
  let requests = 0
  const url = await mockServer((_request, _body, response) => response.writeHead(400).end(String(requests++)))
  const parent = await sealedFor('bid')
  const child = derive(parent, { topic: 'deals.score', payload: 'SECRET' })
  expect(() => JSON.stringify({ ...child })).toThrow('yet to be sealed')
  expect(() => stamp(child, DESK, GATEWAY)).toThrow('yet to be sealed')
  expect(Buffer.from(encodeProtobuf(child)).includes('SECRET')).toBe(false)

  const [client, sealing] = [desk([], { url }), desk([], { url, sealFor: [RISK.id] })]
  for (const attempt of [
    () => client.publish(structuredClone(child)),
    () => client.publish(draft('SECRET', { sealFor: [] })),
    () => client.publish(draft('SECRET', { sealFor: RISK.id })),
    () => client.publish(draft('SECRET'), { sealfor: [RISK.id] }),
    () => client.publish(draft('SECRET', { payload_type: parent.payload_type, attributes: attributesOf(parent) })),
    () => client.publish(draft('SECRET', { attributes: { ...attributesOf(parent) } })),
    () => sealing.publish(stamp(unsigned('SECRET'), DESK, GATEWAY)),
    () => sealing.publish(draft('SECRET', { sovereignty: undefined })),
    () => sealing.call('pricing', { sovereignty: HANDLING }),
  ])
    await expect(attempt()).rejects.toMatchObject({ name: 'Refusal' })
  expect(requests).toBe(0)

  for (const input of [
    child,
    draft('SECRET', { attributes: attributesOf(parent) }),
    createEnvelope(draft('SECRET', { sealFor: [RISK.id] })),
  ])
    expect(decoded((await openSealed(stamp(await client.seal(input), DESK, GATEWAY), RISK.secret)).payload)).toBe(
      'SECRET',
    )
})

test('a hub with only a token seals, and what cannot be opened never ends a subscription with onRefused', async () => {
  const { gateway, desk, risk, clientOf } = await sealingHubs()
  const sender = clientOf(desk, { sealFor: [risk.id] })
  const good = () => sender.seal(draft('lost'))
  const forDesk = await sender.seal(draft('lost', { sealFor: [desk.id] }))
  const cut = await good()
  await sender.publish({ ...(await good()), payload: forDesk.payload })
  await sender.publish(withFile(cut, payloadOf(cut).subarray(0, -1)))
  await sender.publish({ ...(await good()), payload: cut.payload })
  const keyless = clientOf(desk, { id: 'acme.hub', key: undefined, token: tokenOf('acme.hub') })
  await keyless.publish(draft({ bid: 41 }, { sealFor: [risk.id] }))

  await expect(firstOf(clientOf(risk))).rejects.toMatchObject({ code: 'seal-unreadable' })
  await expect(firstOf(gateway.client(risk))).rejects.toMatchObject({ code: 'no-age-key' })
  const codes = []
  const { payload, payloadType, sealedFor } = await firstOf(clientOf(risk), {
    onRefused: ({ code }) => codes.push(code),
  })
  expect([decoded(payload), payloadType, sealedFor]).toEqual(['{"bid":41}', 'application/json', [risk.id]])
  expect(codes).toEqual(['seal-unreadable', 'seal-unreadable', 'seal-mismatch'])
})

test('a name that a gateway adds to the readers, before it signs for a hub, is never sealed for', async () => {
  const { desk, risk, clientOf } = await sealingHubs()
  const keyless = clientOf(desk, { id: 'acme.hub', key: undefined, token: tokenOf('acme.hub') })
  const sealed = await keyless.seal(draft('bid', { sealFor: [risk.id] }))
  await keyless.publish(withAttributes(sealed, { sealed_for: `${desk.id},${risk.id}` }))
  const reader = clientOf(risk)
  const { envelope, payload, attributes } = await firstOf(reader)
  expect([decoded(payload), envelope.signed_by[0].stamped_by]).toEqual(['bid', 'acme.gateway'])

  const score = { topic: 'deals.score', payload }
  for (const attempt of [
    () => reader.publish(derive(envelope, score)),
    () => reader.seal(derive(envelope, { ...score, attributes })),
    () => reader.publish(draft(payload, { attributes })),
    () => reader.call('pricing', { body: payload, attributes, sovereignty: HANDLING }),
  ])
    await expect(attempt()).rejects.toMatchObject({
      code: 'seal-required',
      message: expect.stringContaining('Name the readers'),
    })
  expect(() => JSON.stringify(derive(envelope, score))).toThrow('yet to be sealed')

  for (const child of [
    await reader.seal(derive(envelope, { ...score, attributes, sealFor: [risk.id] })),
    await clientOf(risk, { sealFor: [risk.id] }).seal(derive(envelope, score)),
  ]) {
    expect(attributesOf(child).sealed_for).toBe(risk.id)
    await expect(openSealed(stamp(child, risk, GATEWAY), desk.secret)).rejects.toMatchObject({
      code: 'seal-unreadable',
    })
  }
})

test('a reply to a sealed request must be sealed, by one of its readers', async () => {
  const { gateway, desk, risk, clientOf } = await sealingHubs()
  const { asked } = await answering(clientOf(risk), ({ reply }) => reply({ body: 'yes' }))
  const response = await clientOf(desk).call('pricing', { sealFor: [risk.id], sovereignty: HANDLING })
  const { envelope, digest } = await asked
  const trust = new Trust([gateway.self, desk, risk].map(({ card }) => card))
  const caller = { id: desk.id, gateway: gateway.id, cards: { withNewest: (use) => use(trust) } }
  const answerFrom = (origin, reply) => {
    const signed = stamped(
      stamped({ ...reply, signed_by: undefined }, gateway.self, gateway.self, { vouched: origin }),
      gateway.self,
      desk,
    )
    return responseTo({ request: envelope, digest }, JSON.stringify(signed), undefined, caller)
  }
  const stranger = { id: 'acme.hub', location: 'DE' }
  await expect(answerFrom(stranger, createReply(envelope, digest, { body: 'no' }))).rejects.toMatchObject({
    code: 'seal-required',
  })
  await expect(answerFrom(stranger, response.envelope)).rejects.toMatchObject({
    code: 'unexpected-reply',
    message: expect.stringContaining('reader'),
  })
})

test("the Worker's bundle has no age code", () => {
  const entryPoints = [join(ROOT, 'dist/worker/index.js')]
  const { metafile } = buildSync({ ...FOR_WORKERD, entryPoints, write: false, metafile: true })
  expect(Object.keys(metafile.inputs).filter((file) => /age-encryption|\/age\.js/.test(file))).toEqual([])
})

test('a notice of erasure is confirmed only once its handler has returned', async () => {
  const server = new WebSocketServer({ host: '127.0.0.1', port: 0 })
  onTestFinished(() => server.close())
  const [events, notice] = [[], { digest: 'd', message_id: 'm', topic: 't' }]
  server.on('connection', (ws) => {
    ws.on('message', (data) => JSON.parse(data).type === 'told' && events.push(String(data)))
    const frames = [
      { type: 'hello', gateway: GATEWAY.id },
      { type: 'erase', requests: [] },
      { type: 'erased', cursor: 'c', ...notice },
      { type: 'live' },
    ]
    ws.once('message', () => frames.map((frame) => ws.send(JSON.stringify(frame))))
  })
  const client = desk([], { url: `http://127.0.0.1:${await eventually(() => server.address().port)}` })
  const read = (onErased) => {
    const stop = new AbortController()
    return firstOf(client, { onErased, signal: stop.signal, onLive: () => stop.abort() })
  }
  await read(undefined)
  await expect(read(() => Promise.reject(new Error('disk full')))).rejects.toThrow('disk full')
  await read(async (told) => events.push(await told))
  expect(events).toEqual([notice, '{"type":"told","cursor":"c"}'])
})

test('erase sends a DELETE, and takes nothing but an answer for success', async () => {
  const answers = [
    [200, '{"erased":1}'],
    [403, '{"code":"forbidden","detail":"No."}'],
    [200, '<html>'],
  ]
  const asked = []
  const url = await mockServer(({ method, url }, _body, response) => {
    const [status, text] = answers[asked.push(`${method} ${url}`) - 1]
    response.writeHead(status).end(text)
  })
  const [client, digest] = [desk([], { url }), 'a'.repeat(64)]
  expect(await client.erase(digest)).toEqual({ erased: 1 })
  for (const code of ['forbidden', 'http-200']) await expect(client.erase(digest)).rejects.toMatchObject({ code })
  await expect(client.erase('../x')).rejects.toMatchObject({ code: 'invalid-field' })
  expect(asked).toEqual(Array(3).fill(`DELETE /v1/envelopes/${digest}`))
})
