// The binary encoding, driven by the generated descriptors. The library's own `fromBinary` would take a field of the
// wrong wire type, and would not keep unknown fields byte for byte.

import { type DescField, type DescMessage, ScalarType } from '@bufbuild/protobuf'
import { BinaryReader, BinaryWriter, WireType } from '@bufbuild/protobuf/wire'
import { fromBase64, toBase64 } from '#primitives'
import { ensure } from '../../base/collections.js'
import type { JsonObject } from '../../base/json.js'
import { Refusal } from '../../base/refusal.js'
import { StampedEnvelopeSchema } from '../generated/stampgate/v1/envelope_pb.js'
import type { Envelope } from './types.js'

const decoder = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true })

/** The fields of an encoded envelope, in JSON form and not yet checked. */
export function protobufFields(bytes: Uint8Array): JsonObject {
  try {
    return readMessage(StampedEnvelopeSchema, [bytes])
  } catch (error) {
    const cause = error instanceof TypeError ? 'a string is not UTF-8' : (error as Error).message
    throw new Refusal(
      'malformed',
      `The bytes are not a protobuf envelope (${cause}). Encode it from proto/, and send it whole.`,
    )
  }
}

export function encodeProtobuf(envelope: Envelope): Uint8Array {
  return writeMessage(StampedEnvelopeSchema, envelope as unknown as JsonObject)
}

/** Whether `bytes` are whole protobuf fields, none of which `message` names. */
export function areUnknownFields(message: DescMessage, bytes: Uint8Array): boolean {
  try {
    const reader = new BinaryReader(bytes)
    while (reader.pos < reader.len) {
      const [number, wireType] = readTag(reader)
      if (message.fields.some((field) => field.number === number)) return false
      reader.skip(wireType)
    }
    return true
  } catch {
    return false
  }
}

/** Follows protobuf's rules: a message that occurs in several parts is merged, and the last value of a scalar wins. */
function readMessage(message: DescMessage, parts: Uint8Array[]): JsonObject {
  const fields: JsonObject = {}
  const nested = new Map<DescField, Uint8Array[]>()
  const unknown = new BinaryWriter()
  for (const bytes of parts) {
    const reader = new BinaryReader(bytes)
    while (reader.pos < reader.len) {
      const start = reader.pos
      const [number, wireType] = readTag(reader)
      const field = message.fields.find((each) => each.number === number)
      if (!field) {
        reader.skip(wireType)
        unknown.raw(bytes.subarray(start, reader.pos))
      } else if (wireType !== wireTypeOf(field)) throw new Error(`${field.name} has the wrong wire type`)
      else if (field.fieldKind === 'message') ensure(nested, field, () => []).push(reader.bytes())
      else if (field.fieldKind === 'list') {
        fields[field.name] ??= []
        ;(fields[field.name] as unknown[]).push(readValue(field, reader))
      } else fields[field.name] = readValue(field, reader)
    }
  }
  for (const [field, chunks] of nested) fields[field.name] = readMessage(field.message as DescMessage, chunks)
  const rest = unknown.finish()
  if (rest.length > 0) fields.unknown_fields = toBase64(rest)
  return fields
}

function readTag(reader: BinaryReader): [number, WireType] {
  const tag = reader.tag()
  if (tag[1] === WireType.StartGroup || tag[1] === WireType.EndGroup) throw new Error('it holds a group')
  return tag
}

function wireTypeOf(field: DescField): WireType {
  const sized = field.message || field.scalar === ScalarType.STRING || field.scalar === ScalarType.BYTES
  return sized ? WireType.LengthDelimited : WireType.Varint
}

function readValue(field: DescField, reader: BinaryReader): unknown {
  if (field.message) return readMessage(field.message, [reader.bytes()])
  if (field.enum) return reader.int32()
  switch (field.scalar) {
    case ScalarType.STRING:
      return decoder.decode(reader.bytes())
    case ScalarType.BYTES:
      return toBase64(reader.bytes())
    case ScalarType.BOOL:
      return reader.bool()
    case ScalarType.UINT32:
      return reader.uint32()
    default:
      return String(reader.int64())
  }
}

function writeMessage(message: DescMessage, fields: JsonObject): Uint8Array {
  const writer = new BinaryWriter()
  for (const field of message.fields) {
    for (const value of [fields[field.name] ?? []].flat())
      writeValue(field, value, writer.tag(field.number, wireTypeOf(field)))
  }
  if (typeof fields.unknown_fields === 'string') writer.raw(fromBase64(fields.unknown_fields))
  return writer.finish()
}

function writeValue(field: DescField, value: unknown, writer: BinaryWriter): BinaryWriter {
  if (field.message) return writer.bytes(writeMessage(field.message, value as JsonObject))
  if (field.enum) return writer.int32(field.enum.values.find(({ name }) => name === value)?.number ?? (value as number))
  switch (field.scalar) {
    case ScalarType.STRING:
      return writer.string(value as string)
    case ScalarType.BYTES:
      return writer.bytes(fromBase64(value as string))
    case ScalarType.BOOL:
      return writer.bool(value as boolean)
    case ScalarType.UINT32:
      return writer.uint32(value as number)
    default:
      return writer.int64(value as string)
  }
}
