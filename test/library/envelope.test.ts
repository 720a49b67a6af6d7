import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { sha256 } from '#primitives'
import { canonical, exactInteger, memberText, parseJson } from '../../src/base/json.js'
import { attempt } from '../../src/base/refusal.js'
import { parseTime } from '../../src/base/time.js'
import { coveringPattern } from '../../src/connectors/nats/stream.js'
import { readTrail } from '../../src/envelope/decode.js'
import { createEnvelope } from '../../src/envelope/stamped/compose.js'
import { readEnvelope } from '../../src/envelope/stamped/rules.js'
import { openStamped } from '../../src/envelope/stamped/signing.js'
import { matchesTopic } from '../../src/envelope/topic.js'
import { decodeJson, decodeProtobuf, digestOf, encodeProtobuf, Refusal, Trust, verify } from '../../src/index.js'
import { myelin, POLICY, party, stamped, unsigned } from '../support/parties.js'

fc.configureGlobal({ seed: 20_261_231, numRuns: 200 })

const [hub, gateway, next] = [party('acme.hub', 'DE'), party('acme.gateway', 'DE'), party('globex.gateway', 'FR')]
const trust = new Trust([hub.card, gateway.card, next.card])
const twice = (envelope) => stamped(stamped(envelope, hub, gateway), gateway, next)
const base64 = (bytes) => Buffer.from(bytes).toString('base64')

const text = fc.string({ unit: 'binary', minLength: 1, maxLength: 12 })
const name = fc.stringMatching(/^[a-zé€:_-]{1,8}$/)
const laterField = (tag) => fc.uint8Array({ maxLength: 9 }).map((bytes) => base64([...tag, bytes.length, ...bytes]))
const envelopes = fc
  .record({
    meta: fc.record(
      {
        message_id: name,
        publisher_instance_id: text,
        topic: fc.array(name, { minLength: 1, maxLength: 4 }).map((tokens) => tokens.join('.')),
        published_at_ns: fc.bigInt(0n, 10n ** 9n).map((offset) => String(BigInt(Date.now()) * 10n ** 6n - offset)),
        correlation_id: text,
        causation_id: fc.constant('\ufeffstarts with a byte-order mark'),
        acting_for_subject: text,
        account_scope: fc.array(fc.oneof(text, fc.constant(''))),
        account_scope_applies: fc.boolean(),
        acting_for_kind: fc.constantFrom(0, 7, -3),
        connectivity_allowed: fc.boolean(),
        unknown_fields: laterField([0x9a, 0x01]),
      },
      { requiredKeys: ['message_id', 'publisher_instance_id', 'topic', 'published_at_ns'] },
    ),
    payload_type: text,
    payload: fc.uint8Array().map(base64),
    derived_from: fc.constantFrom('', 'ab'.repeat(32)),
    unknown_fields: fc.oneof(fc.constant(''), laterField([0x22])),
  })
  .map((fields) => twice(readEnvelope({ ...fields, sovereignty: POLICY })))

function leaves(value, path = []) {
  return typeof value === 'object'
    ? Object.entries(value).flatMap(([key, inner]) => leaves(inner, [...path, key]))
    : [path]
}

describe('properties', () => {
  test('JSON and protobuf round-trip to one digest', () => {
    fc.assert(
      fc.property(envelopes, (envelope) => {
        const bytes = encodeProtobuf(decodeJson(JSON.stringify(envelope)))
        expect(decodeProtobuf(bytes)).toEqual(envelope)
        expect(verify(bytes, trust)).toEqual({ ok: true, authentic: true, digest: digestOf(envelope) })
      }),
    )
  })

  test('the fixed shapes are written exactly as RFC 8785 would', () => {
    fc.assert(
      fc.property(envelopes, (envelope) => {
        const {
          meta,
          payload_type,
          payload = '',
          salt,
          unknown_fields,
          sovereignty,
          derived_from,
          signed_by,
        } = envelope
        const content_sha256 = sha256(
          canonical({
            meta,
            payload_type,
            salt,
            unknown_fields,
            payload_sha256: sha256(Buffer.from(payload, 'base64')),
          }),
        )
        const { message_id, topic, published_at_ns } = meta
        const message = openStamped(envelope)
        expect(message.headerText).toBe(
          canonical({ message_id, topic, published_at_ns, sovereignty, derived_from, content_sha256 }),
        )
        expect(message.stampTexts).toEqual(signed_by.map(canonical))
        expect({ ...JSON.parse(message.content().text), signed_by }).toEqual(envelope)
      }),
    )
  })

  test('changing or removing any signed value fails verification', () => {
    fc.assert(
      fc.property(envelopes, fc.nat(), (envelope, at) => {
        for (const path of leaves(envelope)) {
          const copy = structuredClone(envelope)
          const holder = path.slice(0, -1).reduce((inner, key) => inner[key], copy)
          const old = holder[path.at(-1)]
          const place = at % Math.max(String(old).replace(/.=+$/, '').length, 1)
          holder[path.at(-1)] =
            typeof old === 'string'
              ? `${old.slice(0, place)}${old[place] === '1' ? '2' : '1'}${old.slice(place + 1)}`
              : old === true
                ? false
                : old + 1
          expect(verify(copy, trust).authentic, `changed ${path}`).toBe(false)
          delete holder[path.at(-1)]
          expect(verify(copy, trust).authentic, `removed ${path}`).toBe(false)
        }
      }),
      { numRuns: 40 },
    )
  })

  test('damaged bytes give a refusal or the same digest, and never an exception', () => {
    const envelope = twice(unsigned())
    const encodings = [Buffer.from(encodeProtobuf(envelope)), Buffer.from(JSON.stringify(envelope))]
    fc.assert(
      fc.property(fc.nat(1), fc.nat(), fc.nat(3), fc.uint8Array({ maxLength: 6 }), (which, at, cut, insert) => {
        const whole = encodings[which]
        const bytes = Buffer.concat([
          whole.subarray(0, at % whole.length),
          insert,
          whole.subarray((at % whole.length) + cut),
        ])
        const { ok, code, digest } = verify(which ? bytes.toString() : bytes, trust)
        expect(ok ? digest : code).toEqual(ok ? digestOf(envelope) : expect.any(String))
      }),
      { numRuns: 3000 },
    )
  })

  test('any value in any place, of either format, is refused or read, and never throws', () => {
    const stack = party('did:mf:acme', 'DE')
    const junk = fc.oneof(
      fc.constantFrom({ toString: 0 }, [{ toString: 0 }], null, [], ''),
      fc.jsonValue({ maxDepth: 2 }),
    )
    for (const envelope of [
      twice(unsigned()),
      myelin(stack, { requirements: ['a'], originator: { identity: stack.id, attribution: 'delegated' } }),
    ]) {
      const places = leaves(envelope).flatMap((path) => path.map((_, depth) => path.slice(0, depth + 1)))
      fc.assert(
        fc.property(fc.constantFrom(...places), junk, (path, value) => {
          const copy = structuredClone(envelope)
          path.slice(0, -1).reduce((inner, key) => inner[key], copy)[path.at(-1)] = value
          expect(verify(copy, trust).ok).toBeTypeOf('boolean')
          const header = { ...JSON.parse(openStamped(twice(unsigned())).headerText), sovereignty: copy.sovereignty }
          expect(attempt(() => readTrail({ format: 'stamped', digest: '', header }, []))).toBeInstanceOf(Refusal)
        }),
        { numRuns: 600 },
      )
    }
  })

  test('the exact parser agrees with JSON.parse, and finds a repeated member', () => {
    fc.assert(
      fc.property(fc.jsonValue(), text, fc.nat(2), (value, key, indent) => {
        const json = JSON.stringify({ a: value, envelope: { value } }, null, indent)
        expect(parseJson(json).value).toEqual(JSON.parse(json))
        expect(JSON.parse(memberText(json, 'envelope'))).toEqual(JSON.parse(json).envelope)
        const member = JSON.stringify(key)
        expect(attempt(() => parseJson(`[{${member}:${json},${member}:0}]`)).code).toBe('duplicate-key')
      }),
    )
  })

  test('an integer is read exactly in any spelling', () => {
    fc.assert(
      fc.property(fc.bigInt(10n, 10n ** 30n), (integer) => {
        const digits = String(integer)
        const spellings = [
          digits,
          `${digits}.000`,
          `${digits[0]}.${digits.slice(1)}e${digits.length - 1}`,
          `${digits}00E-2`,
        ]
        expect(spellings.map(exactInteger)).toEqual(spellings.map(() => integer))
        expect(exactInteger(`${digits}.5`)).toBeUndefined()
      }),
    )
  })

  const tokens = (...choices) => fc.array(fc.constantFrom(...choices), { minLength: 1, maxLength: 4 })
  const topics = tokens('a', 'b').map((each) => each.join('.'))
  const patterns = fc
    .tuple(tokens('a', 'b', '*'), fc.boolean())
    .map(([each, open]) => [...each, ...(open ? ['>'] : [])].join('.'))

  test('a pattern matches as its regular expression does, and a covering pattern misses nothing', () => {
    fc.assert(
      fc.property(fc.array(patterns, { minLength: 1, maxLength: 3 }), topics, (some, topic) => {
        const matches = some.some((pattern) =>
          new RegExp(`^${pattern.replaceAll('.', '\\.').replaceAll('*', '[ab]').replace('>', '.+')}$`).test(topic),
        )
        expect(matchesTopic(some, topic)).toBe(matches)
        expect(matchesTopic([coveringPattern(some)], topic) || !matches).toBe(true)
      }),
      { numRuns: 2000 },
    )
  })
})

describe('field rules', () => {
  const good = twice(unsigned())
  const withMeta = (meta) => ({ ...good, meta: { ...good.meta, ...meta } })
  const withStamp = (stamp) => ({ ...good, signed_by: [good.signed_by[0], { ...good.signed_by[1], ...stamp }] })

  test.each([
    ['meta', { ...good, meta: null }],
    ['meta.message_id', withMeta({ message_id: '' })],
    ['meta.message_id', withMeta({ message_id: 'é'.repeat(128) })],
    ['meta.message_id', withMeta({ message_id: 'a\u0085' })],
    ['meta.publisher_instance_id', withMeta({ publisher_instance_id: null })],
    ...['a..b', 'a b', 'a.*', '.a', 'a\u00a0b', 7].map((topic) => ['meta.topic', withMeta({ topic })]),
    ...['0', '-1', '1.5', '9223372036854775808', 'soon'].map((published_at_ns) => [
      'meta.published_at_ns',
      withMeta({ published_at_ns }),
    ]),
    ['meta.acting_through_delegation', withMeta({ acting_through_delegation: 'd' })],
    ['meta.prepared_call_id', withMeta({ prepared_call_id: 'p' })],
    ['meta.owner_subject', withMeta({ owner_subject: 'o' })],
    ['meta.algorithm_id', withMeta({ algorithm_id: 'a' })],
    ['meta.acting_for_kind', withMeta({ acting_for_kind: 1, acting_for_subject: 'person' })],
    ['meta.acting_for_kind', withMeta({ acting_for_kind: 'ROBOT' })],
    ['meta.account_scope.1', withMeta({ account_scope: ['a', null] })],
    ['meta.unknown_fields', withMeta({ unknown_fields: base64([0x9a, 0x01, 9]) })],
    ['unknown_fields', { ...good, unknown_fields: base64([0x1a, 0]) }],
    ['payload_type', { ...good, payload_type: '' }],
    ['payload', { ...good, payload: 'not base64!' }],
    ['sovereignty', { ...good, sovereignty: undefined }],
    ['sovereignty.residency', { ...good, sovereignty: { ...POLICY, residency: 'eu' } }],
    ['sovereignty.ttl_seconds', { ...good, sovereignty: { ...POLICY, ttl_seconds: 2 ** 32 } }],
    ['sovereignty.unknown_fields', { ...good, sovereignty: { ...POLICY, unknown_fields: 'KAE=' } }],
    ['salt', { ...good, salt: 'AAAA' }],
    ['derived_from', { ...good, derived_from: 'AB'.repeat(32) }],
    ['signed_by.1.at', withStamp({ at: '2026-02-30T00:00:00.000Z' })],
    ['signed_by.1.at', withStamp({ at: '2026-02-01T00:00:00Z' })],
    ['signed_by.1.to', withStamp({ to: 'Globex' })],
    ['signed_by.1.stamped_by', withStamp({ stamped_by: 'acme.hub' })],
    ['signed_by.1.signature', withStamp({ signature: `${'A'.repeat(85)}B==` })],
  ])('a bad %s is named', (path, envelope) => {
    expect(verify(envelope, trust)).toMatchObject({ code: 'invalid-field', path })
  })

  test.each([
    ['duplicate-key', `{"payloadType":"a",${JSON.stringify(good).slice(1)}`],
    ['duplicate-key', `{"\\u0073alt":null,${JSON.stringify(good).slice(1)}`],
    ['malformed', `{"meta":${'['.repeat(64)}${']'.repeat(64)}}`],
    ['envelope-too-large', `{"meta":[${'0,'.repeat(600_000)}0]}`],
    ['chain-too-long', { ...good, signed_by: Array(1000).fill({}) }],
    ['malformed', Uint8Array.of(0x10, 1)],
    ['malformed', Uint8Array.of(0x23, 0x24)],
    ['malformed', Uint8Array.of(0x12, 1, 0xff)],
    ['malformed', Uint8Array.of(0x12, 9, 0x61)],
    ['envelope-too-large', { ...good, payload: base64(new Uint8Array(1_048_577)) }],
  ])('%s', (code, input) => {
    expect(verify(input, trust).code).toBe(code)
  })

  test('the limit beside the payload is 65,536 bytes of protobuf exactly', () => {
    const sized = (length) => ({
      ...withMeta({ correlation_id: 'x'.repeat(length) }),
      payload: undefined,
      signed_by: undefined,
    })
    const most = 60_000 + 65_536 - encodeProtobuf(sized(60_000)).length
    expect(readEnvelope(sized(most)).meta.correlation_id).toHaveLength(most)
    expect(attempt(() => readEnvelope(sized(most + 1))).code).toBe('envelope-too-large')
  })

  test('URL-safe base64 and a quoted ttl are the same envelope', () => {
    const envelope = twice(unsigned(Uint8Array.of(0xfb, 0xff)))
    expect(verify({ ...envelope, payload: '-_8', sovereignty: { ...POLICY, ttl_seconds: '3600' } }, trust).ok).toBe(
      true,
    )
  })

  test('case is forgiven only before signing, and UK gets a hint', () => {
    expect(unsigned('', { residency: ' eu', classification: 'Internal' }).sovereignty).toEqual(POLICY)
    expect(() => unsigned('', { residency: 'UK' })).toThrow(/Write GB/)
    expect(() => unsigned('', { residency: 'el' })).toThrow(/Write GR/)
  })

  test('times are real dates', () => {
    expect(
      ['2024-02-29', '2026-02-29', '2026-04-31', '2026-13-01', '2026-01-00'].map((day) =>
        Number.isNaN(parseTime(`${day}T00:00:00Z`)),
      ),
    ).toEqual([false, true, true, true, true])
  })

  test('two different cards for one identity are refused', () => {
    expect(attempt(() => new Trust([hub.card, party(hub.id, 'DE').card]))).toBeInstanceOf(Refusal)
  })
})

test('a payload whose content JSON would drop is refused', () => {
  const make = (payload) => createEnvelope({ topic: 'scans.ct', payload })
  expect(() => make(Promise.resolve(new Blob(['scan'])))).toThrow('Await it first.')
  for (const payload of [new Response('scan'), new Map([[1, 2]]), () => 'scan'])
    expect(() => make(payload)).toThrow('JSON cannot hold')
  for (const payload of [{}, Object.create(null), new (class {})()]) expect(atob(make(payload).payload)).toBe('{}')
})
