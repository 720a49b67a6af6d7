// Attributes are text pairs that travel with an envelope, as the map in protobuf field 2004. Version 1 does not name
// that field, so it is carried and signed in `unknown_fields`. A gateway can relay it without reading it.

import { BinaryReader, BinaryWriter, WireType } from '@bufbuild/protobuf/wire'
import { fromBase64, toBase64, utf8Length } from '#primitives'
import { merged } from '../base/collections.js'
import { isObject } from '../base/json.js'
import { invalidField, Refusal } from '../base/refusal.js'
import type { MyelinEnvelope } from './myelin/schema.js'
import type { Envelope } from './stamped/types.js'

export type Attributes = Record<string, string>

/** `bytes` is for all names and values together. */
const MAX_ATTRIBUTES = { count: 128, nameBytes: 128, bytes: 16_384 }

/** The W3C Trace Context headers, which are attributes under the same names. */
export const TRACE_CONTEXT = ['traceparent', 'tracestate']

const FIELD = { attributes: 2004, name: 1, value: 2 }
const TAGS = { attributes: '\xa2\x7d', name: '\x0a', value: '\x12' }
const decoder = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true })

type Pair = [name: string, value: string]

interface Field {
  number: number
  /** The field's bytes, including its tag. */
  whole: Uint8Array
  /** The value of a length-delimited field. */
  content?: Uint8Array
}

/**
 * A checked envelope's attributes. An entry that is not a pair of strings is omitted. If a name repeats, the last wins.
 */
export function attributesOf(envelope: Envelope | MyelinEnvelope): Attributes {
  if (!('meta' in envelope)) return {}
  const attributes = attributesInFields((envelope as Envelope).unknown_fields)
  sources.set(attributes, envelope as Envelope)
  return attributes
}

/** For hot paths. It does not record the source, because a WeakMap entry makes its envelope survive one more garbage collection. */
export function attributesInFields(unknownFields?: string): Attributes {
  return Object.fromEntries(pairsIn(unknownFields))
}

const sources = new WeakMap<object, Envelope>()

/** The envelope that `attributesOf` read this exact object from, if it did. */
export function sourceOf(attributes?: Partial<Attributes>): Envelope | undefined {
  return attributes && sources.get(attributes)
}

/** Reads one attribute without building an object of them all. */
export function attributeOf(envelope: Envelope, wanted: string): string | undefined {
  return pairsIn(envelope.unknown_fields).findLast(([name]) => name === wanted)?.[1]
}

/** Returns an unsigned envelope with these attributes added to its own. The value `undefined` removes an attribute. */
export function withAttributes(envelope: Envelope, attributes: Partial<Attributes>): Envelope {
  if (envelope.signed_by)
    throw invalidField('attributes', 'cannot be set on a signed envelope. Set them before signing, in unknown_fields.')
  if (!isObject(attributes) || Symbol.iterator in attributes)
    throw invalidField('attributes', 'must be a plain object, such as {"tenant": "acme"}.')
  const pairs = Object.entries(
    envelope.unknown_fields ? { ...attributesOf(envelope), ...attributes } : attributes,
  ).filter(([, value]) => value !== undefined)
  checkPairs(pairs)

  const { unknown_fields = '', ...rest } = envelope
  const writer = new BinaryWriter()
  for (const { number, whole } of fieldsIn(fromBase64(unknown_fields)))
    if (number !== FIELD.attributes) writer.raw(whole)
  // Sort the pairs, so that the same attributes always give the same content hash.
  for (const [name, value] of pairs.sort(([a], [b]) => (a < b ? -1 : 1))) {
    writer.tag(FIELD.attributes, WireType.LengthDelimited).fork()
    writer.tag(FIELD.name, WireType.LengthDelimited).string(name)
    writer.tag(FIELD.value, WireType.LengthDelimited).string(value).join()
  }
  const bytes = writer.finish()
  return bytes.length > 0 ? merged(rest, { unknown_fields: toBase64(bytes) }) : rest
}

/** A refusal's code and path go into the ledger, so these refusals never quote a name or a value. */
function checkPairs(pairs: [string, unknown][]): asserts pairs is Pair[] {
  if (pairs.length > MAX_ATTRIBUTES.count) throw tooLarge(`There are over ${MAX_ATTRIBUTES.count} attributes.`)
  let bytes = 0
  for (const [name, value] of pairs) {
    if (!/^[^\p{Cc}\p{Cs}\p{White_Space}=]+$/u.test(name) || utf8Length(name) > MAX_ATTRIBUTES.nameBytes)
      throw invalidField(
        'attributes',
        `must have names of 1 to ${MAX_ATTRIBUTES.nameBytes} bytes, without white space, control characters or =.`,
      )
    if (typeof value !== 'string' || !value.isWellFormed())
      throw invalidField('attributes', 'must have Unicode text for each value. Write a number as a string.')
    bytes += utf8Length(name) + utf8Length(value)
  }
  if (bytes > MAX_ATTRIBUTES.bytes)
    throw tooLarge(`The attributes, which include a call's headers, are over ${MAX_ATTRIBUTES.bytes} bytes.`)
}

function tooLarge(problem: string): Refusal {
  return new Refusal('envelope-too-large', `${problem} Move some into the payload.`, { path: 'attributes' })
}

function pairsIn(unknownFields?: string): Pair[] {
  if (!unknownFields) return []
  return (
    shortPairsIn(atob(unknownFields)) ??
    fieldsIn(fromBase64(unknownFields)).flatMap(({ number, content }) =>
      number === FIELD.attributes && content ? pairIn(content) : [],
    )
  )
}

/**
 * Reads the usual case several times faster: nothing but attributes, each of them in ASCII and under 128 bytes, so that every
 * length is one byte. `bytes` has one character for each byte.
 */
function shortPairsIn(bytes: string): Pair[] | undefined {
  const pairs: Pair[] = []
  for (let at = 0; at < bytes.length; ) {
    const [entry, nameEnd] = [bytes.slice(at + 2, at + 3 + bytes.charCodeAt(at + 2)), 3 + bytes.charCodeAt(at + 4)]
    const isUsual =
      bytes.startsWith(TAGS.attributes, at) &&
      entry.length === 1 + entry.charCodeAt(0) &&
      entry[1] === TAGS.name &&
      entry[nameEnd] === TAGS.value &&
      nameEnd > 3 &&
      nameEnd + 2 + entry.charCodeAt(nameEnd + 1) === entry.length &&
      !/[\x80-\xff]/.test(entry)
    if (!isUsual) return undefined
    pairs.push([entry.slice(3, nameEnd), entry.slice(nameEnd + 2)])
    at += 2 + entry.length
  }
  return pairs
}

function pairIn(entry: Uint8Array): Pair[] {
  try {
    const fields = fieldsIn(entry)
    const text = (wanted: number): string => decoder.decode(fields.findLast(({ number }) => number === wanted)?.content)
    const name = text(FIELD.name)
    return name ? [[name, text(FIELD.value)]] : []
  } catch {
    return []
  }
}

function fieldsIn(bytes: Uint8Array): Field[] {
  const fields: Field[] = []
  const reader = new BinaryReader(bytes)
  while (reader.pos < reader.len) {
    const start = reader.pos
    const [number, wireType] = reader.tag()
    const content = wireType === WireType.LengthDelimited ? reader.bytes() : undefined
    if (!content) reader.skip(wireType, number)
    fields.push({ number, content, whole: bytes.subarray(start, reader.pos) })
  }
  return fields
}
