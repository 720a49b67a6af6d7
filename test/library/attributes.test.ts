import { create, fromBinary, toBinary } from '@bufbuild/protobuf'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { withAttributes } from '../../src/envelope/attributes.js'
import { EnvelopeAttributesSchema } from '../../src/envelope/generated/stampgate/v1/envelope_pb.js'
import { attributesIn } from '../../src/envelope/stored-attributes.js'
import {
  attributesOf,
  createEnvelope,
  decodeJson,
  decodeProtobuf,
  derive,
  encodeProtobuf,
  Trust,
  verify,
} from '../../src/index.js'
import { range } from '../support/environment.js'
import { POLICY, party, stamped, unsigned } from '../support/parties.js'

const pairs = fc.dictionary(fc.stringMatching(/^[a-zA-Zé0-9.:/-]{1,20}$/), fc.string({ unit: 'binary' }), {
  noNullPrototype: true,
})
const draft = (attributes, more) => ({ topic: 'trades.executed', sovereignty: POLICY, attributes, ...more })
const base64 = (bytes) => Buffer.from(bytes).toString('base64')

test('any pairs are the map that protobuf itself reads and writes, and in any order the same bytes', () => {
  const check = (attributes) => {
    const envelope = createEnvelope(draft(attributes))
    expect(attributesOf(decodeJson(JSON.stringify(envelope)))).toEqual(attributes)
    expect(fromBinary(EnvelopeAttributesSchema, encodeProtobuf(envelope)).attributes).toEqual(attributes)
    const theirs = toBinary(EnvelopeAttributesSchema, create(EnvelopeAttributesSchema, { attributes }))
    expect(attributesOf(decodeProtobuf(Buffer.concat([encodeProtobuf(unsigned()), theirs])))).toEqual(attributes)
    const reversed = Object.fromEntries(Object.entries(attributes).reverse())
    expect(createEnvelope(draft(reversed)).unknown_fields).toBe(envelope.unknown_fields)
  }
  fc.assert(fc.property(pairs, check), { seed: 2004 })
})

test('adding and removing pairs keeps other unknown fields, and a broken entry hides no other', () => {
  const later = { ...unsigned(), unknown_fields: 'IgA=' }
  const both = withAttributes(withAttributes(later, { a: '1', b: '2' }), JSON.parse('{"b":"3","__proto__":"4"}'))
  expect(Object.entries(attributesOf(both)).join(' ')).toBe('__proto__,4 a,1 b,3')
  expect(withAttributes(withAttributes(later, { a: '1' }), { a: undefined })).toEqual(later)

  const [cutShort, notUtf8, aNumber] = [
    [0xa2, 0x7d, 2, 0x0a, 9],
    [0xa2, 0x7d, 3, 0x0a, 1, 0xff],
    [0xa0, 0x7d, 1],
  ]
  const unknown_fields = base64([...cutShort, ...notUtf8, ...aNumber, 0xa2, 0x7d, 3, 0x0a, 1, 0x61])
  expect(attributesOf(decodeJson(JSON.stringify({ ...unsigned(), unknown_fields })))).toEqual({ a: '' })
})

test('they are signed, and a derivative has only its own', () => {
  const desk = party('acme.desk', 'DE')
  const trust = new Trust([desk.card])
  const parent = stamped(createEnvelope(draft({ tenant: 'acme' })), desk, { id: 'acme.gateway', location: 'DE' })
  expect(verify(parent, trust).ok).toBe(true)
  const { unknown_fields } = createEnvelope(draft({ tenant: 'other' }))
  expect(verify({ ...parent, unknown_fields }, trust).code).toBe('stamp-signature-invalid')
  expect(verify({ ...parent, attributes: { tenant: 'other' } }, trust)).toMatchObject({ ok: false, path: 'attributes' })
  expect(attributesOf(derive(parent, { topic: 'trades.scored', attributes: { step: '2' } }))).toEqual({ step: '2' })
})

test.each([
  ['a number', { a: 1 }, 'invalid-field'],
  ['a lone surrogate', { a: '\ud800' }, 'invalid-field'],
  ['an empty name', { '': 'a' }, 'invalid-field'],
  ['a space in a name', { 'a ': 'a' }, 'invalid-field'],
  ['a long name', { ['é'.repeat(65)]: 'a' }, 'invalid-field'],
  ['a Map', new Map([['a', 'b']]), 'invalid-field'],
  ['a string', '', 'invalid-field'],
  ['129 pairs', Object.fromEntries(range(129).map((name) => [name, ''])), 'envelope-too-large'],
  ['16,385 bytes', { a: 'é'.repeat(8192) }, 'envelope-too-large'],
])('%s is refused', (_, attributes, code) => {
  expect(() => createEnvelope(draft(attributes))).toThrow(expect.objectContaining({ code, path: 'attributes' }))
})

test('they count towards the limit on all that is beside the payload', () => {
  const [attributes, meta] = [{ a: 'x'.repeat(16_383) }, { schema_version: 'x'.repeat(50_000) }]
  expect(attributesOf(createEnvelope(draft(attributes)))).toEqual(attributes)
  expect(createEnvelope(draft(undefined, { meta })).meta).toMatchObject(meta)
  expect(() => createEnvelope(draft(attributes, { meta }))).toThrow(/over 65536 bytes/)
})

test('attributes read the same with and without another unknown field beside them, even after a byte has changed', () => {
  const text = fc.string({
    maxLength: 70,
    unit: fc.oneof(fc.constantFrom('a', '\n', '\x12'), fc.constantFrom('b', 'é')),
  })
  const pairs = fc.dictionary(fc.stringMatching(/^[a-z]{1,9}$/), text, { minKeys: 1, maxKeys: 3 })
  const other = Buffer.from([0xf8, 0x7d, 1])
  const property = fc.property(pairs, fc.option(fc.tuple(fc.nat(), fc.nat(255))), (attributes, change) => {
    const bytes = Buffer.from(withAttributes(unsigned(), attributes).unknown_fields, 'base64')
    if (change) bytes[change[0] % bytes.length] = change[1]
    const read = (...parts) => {
      try {
        return attributesIn(
          JSON.stringify({ meta: { unknown_fields: 'AAAA' }, unknown_fields: Buffer.concat(parts).toString('base64') }),
        )
      } catch {
        return 'unreadable'
      }
    }
    expect(read(bytes)).toEqual(change ? read(other, bytes) : attributes)
  })
  fc.assert(property, { seed: 27, numRuns: 1000 })
})
