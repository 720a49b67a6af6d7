// From bytes to a checked envelope of either format.

import { utf8Length } from '#primitives'
import { decodeText, isObject, parseJson } from '../base/json.js'
import { Refusal } from '../base/refusal.js'
import type { Trust } from '../chain/trust.js'
import { FORMATS } from './formats.js'
import type { Format, Message, Trail } from './message.js'
import { checkNumbers, MAX_MYELIN_BYTES, type MyelinEnvelope } from './myelin/schema.js'
import { myelinTooLarge, openMyelin } from './myelin/signing.js'
import { protobufFields } from './stamped/protobuf.js'
import { readEnvelope } from './stamped/rules.js'
import { openStamped } from './stamped/signing.js'
import type { Envelope } from './stamped/types.js'

export type Encoding = 'json' | 'protobuf'
export type AnyEnvelope = Envelope | MyelinEnvelope

/** Room for the largest valid envelope, in JSON even when its writer escapes every slash of the base64. */
export const MAX_ENCODED_BYTES: Record<Encoding, number> = { json: 4 * 1_048_576, protobuf: 1_179_648 }

/** A signed envelope decodes to a `Message`. An unsigned one cannot, because it may still lack its policy and salt. */
export type Decoded = Message<AnyEnvelope> | { unsigned: Envelope }

export function decode(input: Uint8Array | string, encoding: Encoding, trust: Trust): Decoded {
  if (input.length > MAX_ENCODED_BYTES[encoding]) throw tooLarge(MAX_ENCODED_BYTES[encoding])
  if (typeof input !== 'string' && encoding === 'protobuf') return signedOrNot(decodeProtobuf(input))
  if (typeof input !== 'string') refuseMessagePack(input)
  const text = typeof input === 'string' ? input : decodeText(input)
  const { value, longNumbers } = parseJson(text)
  if (!isObject(value) || 'meta' in value || !('source' in value)) return signedOrNot(readEnvelope(value, longNumbers))
  if (utf8Length(text) > MAX_MYELIN_BYTES) throw myelinTooLarge()
  checkNumbers(longNumbers)
  return openMyelin(value, trust)
}

/** The message, or `chain-empty` for an unsigned envelope. */
export function signed(decoded: Decoded): Message<AnyEnvelope> {
  return 'unsigned' in decoded ? openStamped(decoded.unsigned) : decoded
}

/** Reads and checks a stamped or plain Meridian envelope in JSON. It does not verify the stamps. */
export function decodeJson(text: string): Envelope {
  const { value, longNumbers } = parseJson(text)
  return readEnvelope(value, longNumbers)
}

/** Reads and checks a stamped or plain Meridian envelope in protobuf. It does not verify the stamps. */
export function decodeProtobuf(bytes: Uint8Array): Envelope {
  return readEnvelope(protobufFields(bytes))
}

/** Reads the header and stamps that a ledger or a proof keeps of an envelope. */
export function readTrail(kept: { format: Format; digest: string; header: unknown }, stamps: unknown[]): Trail {
  return FORMATS[kept.format].readTrail(kept.header, stamps, kept.digest)
}

export function tooLarge(limit: number): Refusal {
  return new Refusal(
    'envelope-too-large',
    `This is over ${limit} bytes. Publish a payload of over 1 MiB to /v1/publish/TOPIC, or with \`stampgate publish --file\`.`,
  )
}

function signedOrNot(envelope: Envelope): Decoded {
  return envelope.signed_by ? openStamped(envelope) : { unsigned: envelope }
}

/** These first bytes open a MessagePack map, and never JSON. */
function refuseMessagePack([first = 0]: Uint8Array): void {
  if ((first >= 0x80 && first <= 0x8f) || first === 0xde || first === 0xdf)
    throw new Refusal('malformed', "This looks like MessagePack, which is not carried. Use Myelin's JSON codec.")
}
