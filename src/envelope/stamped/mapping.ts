// Reads any spelling that the proto3 JSON mapping allows, and returns the one that a writer produces.
import { type DescEnum, type DescField, type DescMessage, ScalarType } from '@bufbuild/protobuf'
import { fromBase64, toBase64 } from '#primitives'
import { duplicateKey, exactInteger, isObject, type JsonObject } from '../../base/json.js'
import { clip, invalidField, Refusal } from '../../base/refusal.js'
import { MessageMetaSchema } from '../generated/meridian/v1/envelope_pb.js'
import { SovereigntySchema, StampedEnvelopeSchema, StampSchema } from '../generated/stampgate/v1/envelope_pb.js'
import { areUnknownFields } from './protobuf.js'

const UNKNOWN = 'unknown_fields'
const BASE64 = /^[A-Za-z0-9+/_-]*={0,2}$/

/**
 * Each message type's fields under both spellings. Types that later contracts may extend also accept `unknown_fields`.
 */
const SPELLINGS = new Map<DescMessage, Map<string, DescField | typeof UNKNOWN>>()
for (const message of [StampedEnvelopeSchema, MessageMetaSchema, SovereigntySchema, StampSchema]) {
  const names = new Map<string, DescField | typeof UNKNOWN>()
  for (const field of message.fields) names.set(field.name, field).set(field.jsonName, field)
  if (message === StampedEnvelopeSchema || message === MessageMetaSchema)
    names.set(UNKNOWN, UNKNOWN).set('unknownFields', UNKNOWN)
  SPELLINGS.set(message, names)
}

/** `prefix` is the message's path with its final dot. `longNumbers` comes from `parseJson`. */
export function writerForm(message: DescMessage, value: unknown, prefix = '', longNumbers: string[] = []): JsonObject {
  if (!isObject(value)) throw invalidField(prefix.slice(0, -1), 'must be an object.')
  const spellings = SPELLINGS.get(message)
  const fields: JsonObject = {}
  for (const spelling in value) {
    const given = value[spelling]
    if (given === undefined) continue
    const field = spellings?.get(spelling)
    if (!field)
      throw invalidField(
        prefix + clip(spelling),
        `is not a field of ${message.name}. Its fields are ${message.fields.map((each) => each.name).join(', ')}.`,
      )
    const name = field === UNKNOWN ? UNKNOWN : field.name
    const path = prefix + name
    if (spelling !== name && value[name] !== undefined) throw duplicateKey(path)
    if (given === null) continue
    const read = field === UNKNOWN ? readUnknown(message, given, path) : readField(field, given, path, longNumbers)
    if (read) fields[name] = read
  }
  return fields
}

/** Returns something falsy for a default, which a writer leaves out. */
function readField(field: DescField, value: unknown, path: string, longNumbers: string[]): unknown {
  if (field.fieldKind !== 'list') return readValue(field, value, path, longNumbers)
  if (!Array.isArray(value)) throw invalidField(path, 'must be an array.')
  return value.length > 0 && value.map((item, index) => readValue(field, item, `${path}.${index}`, longNumbers))
}

function readValue(field: DescField, value: unknown, path: string, longNumbers: string[]): unknown {
  if (field.message) return writerForm(field.message, value, `${path}.`, longNumbers)
  if (field.enum) return readEnum(field.enum, value, path)
  switch (field.scalar) {
    case ScalarType.STRING:
      if (typeof value !== 'string') throw invalidField(path, 'must be a string.')
      if (!value.isWellFormed())
        throw new Refusal('malformed', `${path} holds a lone surrogate. Remove or pair it.`, { path })
      return value
    case ScalarType.BYTES:
      return readBase64(value, path)
    case ScalarType.BOOL:
      if (typeof value !== 'boolean') throw invalidField(path, 'must be true or false.')
      return value
    case ScalarType.UINT32:
      return Number(readInteger(value, path, 0n, 0xffff_ffffn, longNumbers))
    default: {
      const integer = readInteger(value, path, -0x8000_0000_0000_0000n, 0x7fff_ffff_ffff_ffffn, longNumbers)
      return integer !== 0n && String(integer)
    }
  }
}

function readEnum(type: DescEnum, value: unknown, path: string): string | number {
  const known = type.values.find(({ name, number }) => value === name || value === number)
  if (known) return known.number && known.name
  if (typeof value === 'number' && value === (value | 0)) return value
  throw invalidField(path, `must be a number, or one of: ${type.values.map(({ name }) => name).join(', ')}.`)
}

function readInteger(value: unknown, path: string, least: bigint, most: bigint, longNumbers: string[]): bigint {
  let integer: bigint | undefined
  if (typeof value === 'string') integer = exactInteger(value)
  else if (typeof value === 'number') {
    // The double has lost digits by now, so the number is read again from its text.
    const literal = longNumbers.find((text) => Number(text) === value)
    integer = literal ? exactInteger(literal) : Number.isSafeInteger(value) ? BigInt(value) : undefined
  }
  if (integer !== undefined && integer >= least && integer <= most) return integer
  throw invalidField(
    path,
    `must be a whole number from 1 to ${most}${most > 2n ** 53n ? ', best written as a string' : ''}.`,
  )
}

function readBase64(value: unknown, path: string): string {
  if (value instanceof Uint8Array) return toBase64(value)
  if (typeof value === 'string') {
    const written = tryDecode(value)
    if (written === value) return value
    const whole = value.endsWith('=') ? value.length % 4 === 0 : value.length % 4 !== 1
    if (written !== undefined && whole && BASE64.test(value)) return written
  }
  throw invalidField(path, 'must be bytes in base64, without line breaks.')
}

function tryDecode(text: string): string | undefined {
  try {
    return toBase64(fromBase64(text))
  } catch {
    return undefined
  }
}

function readUnknown(message: DescMessage, value: unknown, path: string): string {
  const text = readBase64(value, path)
  // Otherwise those bytes would override a checked field once the envelope is encoded as protobuf.
  if (areUnknownFields(message, fromBase64(text))) return text
  throw invalidField(path, `must hold whole protobuf fields, with numbers that ${message.name} does not name.`)
}
