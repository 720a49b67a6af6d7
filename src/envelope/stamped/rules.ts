// The field rules of version 1.

import { utf8Length } from '#primitives'
import { merged } from '../../base/collections.js'
import { isObject } from '../../base/json.js'
import { invalidField, Refusal } from '../../base/refusal.js'
import { isExactTime } from '../../base/time.js'
import { MAX_STAMPS } from '../../chain/chain.js'
import { SIGNATURE } from '../../chain/ed25519.js'
import { IDENTITY, NOT_AN_IDENTITY } from '../../chain/identity.js'
import { HASH } from '../../chain/schema.js'
import { tooLong } from '../../chain/verify.js'
import { isPlace, notAPlace } from '../../sovereignty/places.js'
import { readSovereignty, type Sovereignty } from '../../sovereignty/policy.js'
import { type Attributes, withAttributes } from '../attributes.js'
import { StampedEnvelopeSchema, StampSchema } from '../generated/stampgate/v1/envelope_pb.js'
import { isTopic } from '../topic.js'
import { writerForm } from './mapping.js'
import { encodeProtobuf } from './protobuf.js'
import { type Envelope, MAX_METADATA_BYTES, MAX_PAYLOAD_BYTES, type MessageMeta, type Stamp } from './types.js'

/** Validates an envelope in any proto3 JSON spelling, and normalises it. An unsigned envelope may have `attributes`. */
export function readEnvelope(value: unknown, longNumbers?: string[]): Envelope {
  if (!isObject(value)) throw new Refusal('malformed', 'An envelope is one JSON object. Send several as JSON Lines.')
  const stamps = value.signed_by ?? value.signedBy
  if (Array.isArray(stamps) && stamps.length > MAX_STAMPS) throw tooLong()
  const { attributes } = value
  const fields = attributes === undefined ? value : { ...value, attributes: undefined }
  const written = writerForm(StampedEnvelopeSchema, fields, '', longNumbers) as unknown as Envelope
  const envelope =
    attributes === undefined || attributes === null ? written : withAttributes(written, attributes as Attributes)
  const signed = envelope.signed_by !== undefined
  checkMeta(envelope.meta)
  if (!envelope.payload_type)
    throw invalidField('payload_type', "is missing. Name the payload's type, such as application/json.")
  if (envelope.sovereignty) envelope.sovereignty = readSovereignty(envelope.sovereignty, !signed)
  else if (signed) throw invalidField('sovereignty', 'is missing. Add the policy before signing.')
  if (envelope.salt ? decodedSize(envelope.salt) !== 16 : signed) throw invalidField('salt', 'must be 16 random bytes.')
  if (envelope.derived_from && !HASH.test(envelope.derived_from))
    throw invalidField('derived_from', "must be the parent's digest: 64 lower-case hex digits.")
  envelope.signed_by?.forEach(checkStamp)
  checkSize(envelope)
  return envelope
}

/** Gives a checked, unsigned envelope this policy. It checks the policy, and the size again. */
export function withPolicy(envelope: Envelope, sovereignty: Sovereignty): Envelope {
  const result = merged(envelope, { sovereignty: readSovereignty(sovereignty, true) })
  checkSize(result)
  return result
}

/** Checks stamps that come without their envelope, as in a ledger. */
export function readStamps(values: unknown[]): Stamp[] {
  const stamps = values.map((value, index) => writerForm(StampSchema, value, `signed_by.${index}.`) as unknown as Stamp)
  stamps.forEach(checkStamp)
  return stamps
}

function checkMeta(meta: MessageMeta | undefined): void {
  if (!meta)
    throw invalidField('meta', 'is missing. Give message_id, publisher_instance_id, topic and published_at_ns.')
  checkName(meta.message_id, 'meta.message_id')
  if (!meta.publisher_instance_id) throw invalidField('meta.publisher_instance_id', 'is missing. Name the publisher.')
  checkName(meta.topic, 'meta.topic')
  if (!isTopic(meta.topic))
    throw invalidField('meta.topic', 'must be non-empty tokens joined by dots, without white space, * or >.')
  if (!meta.published_at_ns || meta.published_at_ns.startsWith('-'))
    throw invalidField('meta.published_at_ns', 'must be above 0. Give the time in nanoseconds since 1970.')

  const isServiceAccount = meta.acting_for_kind === 'SUBJECT_KIND_SERVICE_ACCOUNT'
  const needs = (field: keyof MessageMeta, met: unknown, what: string): void => {
    if (meta[field] && !met) throw invalidField(`meta.${field}`, `needs ${what}. Set both or neither.`)
  }
  needs('acting_through_client', meta.acting_through_delegation, 'acting_through_delegation')
  needs('acting_through_delegation', meta.acting_for_subject, 'acting_for_subject')
  needs('prepared_call_id', meta.acting_for_subject, 'acting_for_subject')
  needs('owner_subject', isServiceAccount, 'the service-account acting_for_kind')
  needs('algorithm_id', isServiceAccount, 'the service-account acting_for_kind')
  needs(
    'acting_for_kind',
    !isServiceAccount || meta.acting_for_subject?.startsWith('SA-'),
    'an acting_for_subject that starts with SA-',
  )
}

function checkName(text: string | undefined, path: string): void {
  if (!text) throw invalidField(path, 'is missing. Add it.')
  if (utf8Length(text) > 255) throw invalidField(path, 'is over 255 bytes. Shorten it.')
  if (/\p{Cc}/u.test(text)) throw invalidField(path, 'holds a control character. Remove it.')
}

function checkStamp(stamp: Partial<Stamp>, index: number): void {
  const {
    identity = '',
    stamped_by,
    key_id = '',
    at = '',
    location = '',
    to = '',
    to_location = '',
    signature = '',
  } = stamp
  const bad = (field: keyof Stamp, problem: string): Refusal => invalidField(`signed_by.${index}.${field}`, problem)
  if (!IDENTITY.test(identity)) throw bad('identity', NOT_AN_IDENTITY)
  if (stamped_by && index > 0) throw bad('stamped_by', 'is allowed on stamp 0 only. Later holders sign for themselves.')
  if (stamped_by && !IDENTITY.test(stamped_by)) throw bad('stamped_by', NOT_AN_IDENTITY)
  if (!/^[0-9a-f]{16}$/.test(key_id))
    throw bad('key_id', 'must be the first 16 hex digits of the SHA-256 of the public key.')
  if (!isExactTime(at)) throw bad('at', 'must be a real time, written exactly as 2026-12-31T09:30:00.000Z.')
  if (!isPlace(location)) throw bad('location', notAPlace(location))
  if (!IDENTITY.test(to)) throw bad('to', NOT_AN_IDENTITY)
  if (!isPlace(to_location)) throw bad('to_location', notAPlace(to_location))
  if (!SIGNATURE.test(signature)) throw bad('signature', 'must be 64 bytes in canonical padded base64.')
}

function checkSize(envelope: Envelope): void {
  const { meta, payload = '', payload_type, unknown_fields = '' } = envelope
  if (decodedSize(payload) > MAX_PAYLOAD_BYTES)
    throw new Refusal(
      'envelope-too-large',
      `The payload is over ${MAX_PAYLOAD_BYTES} bytes. Give it to client.publish or /v1/publish/TOPIC, which send it as a file.`,
      { path: 'payload' },
    )
  // A character takes at most three bytes and the other fields are small, so most envelopes need not be encoded.
  let length = payload_type.length + unknown_fields.length
  for (const value of Object.values(meta)) length += String(value).length
  if (length < MAX_METADATA_BYTES / 4) return
  if (encodeProtobuf({ ...envelope, payload: undefined, signed_by: undefined }).length > MAX_METADATA_BYTES)
    throw new Refusal(
      'envelope-too-large',
      `The fields beside the payload and the stamps are over ${MAX_METADATA_BYTES} bytes. Move some into the payload.`,
      { path: 'meta' },
    )
}

export function decodedSize(base64: string): number {
  return (base64.length / 4) * 3 - (base64.endsWith('==') ? 2 : base64.endsWith('=') ? 1 : 0)
}
