// Making envelopes: new ones, derivatives, and the next stamp.

import { toBase64, utf8 } from '#primitives'
import { merged } from '../../base/collections.js'
import { isObject } from '../../base/json.js'
import { invalidField, Refusal, refuseUnknown } from '../../base/refusal.js'
import { nanoseconds } from '../../base/time.js'
import type { Signer } from '../../chain/signer.js'
import { barrier, type Reader } from '../../sovereignty/decide.js'
import { loosensParent, policyOf, type Sovereignty } from '../../sovereignty/policy.js'
import { type Attributes, sourceOf } from '../attributes.js'
import { dataSubjectsOf, readDataSubjects, withDataSubjects } from '../data-subjects.js'
import type { MyelinEnvelope } from '../myelin/schema.js'
import { authenticatedReadersOf, isSealed } from '../sealed.js'
import { heldForSealing, refuseUnsealed } from '../unsealed.js'
import { readEnvelope, readStamps } from './rules.js'
import { makeStamp, openStamped } from './signing.js'
import type { Envelope, MessageMeta } from './types.js'

export interface Draft {
  topic: string
  /** Bytes go as they are, a string as UTF-8, and other values as JSON. `publish` also takes a `Blob` or a stream. */
  payload?: unknown
  /** Default: `application/octet-stream`, `text/plain` or `application/json`, to suit the payload. */
  payload_type?: string
  sovereignty?: Sovereignty
  /** Text pairs, such as `traceparent`. A derivative has only those that it is given. */
  attributes?: Partial<Attributes>
  /** Whom it is about, as `ID` or `ORGANISATION:ID`. A derivative is also about those that its parent is about. */
  dataSubject?: string | string[]
  /** Any other `meta` field. The id, the time and the publisher are filled in where absent. */
  meta?: Partial<MessageMeta>
  /**
   * The only identities that can read the payload. Until the client seals the envelope, it cannot be signed or saved.
   */
  sealFor?: string[]
}

export interface DerivativeDraft extends Omit<Draft, 'sovereignty'> {
  /** The fields to tighten. The rest are the parent's. */
  sovereignty?: Partial<Sovereignty>
}

/** A new, unsigned envelope. */
export function createEnvelope(draft: Draft): Envelope {
  const envelope = plainEnvelope(draft)
  // Attributes that are passed on from a sealed envelope most likely come with its plaintext.
  const source = isSealed(envelope) ? undefined : sourceOf(draft.attributes)
  const inherited = source && authenticatedReadersOf(source)
  return inherited || draft.sealFor !== undefined
    ? heldForSealing(envelope, { named: draft.sealFor, inherited })
    : envelope
}

function plainEnvelope(draft: Draft): Envelope {
  refuseUnknown(
    draft,
    ['topic', 'payload', 'payload_type', 'sovereignty', 'attributes', 'dataSubject', 'meta', 'sealFor'],
    'a draft',
  )
  const { topic, payload, payload_type, sovereignty, attributes, meta } = draft
  const [bytes, type] = encodePayload(payload)
  const subjects = readDataSubjects(draft.dataSubject)
  const envelope = readEnvelope({
    meta: merged(meta ?? {}, {
      message_id: meta?.message_id ?? crypto.randomUUID(),
      publisher_instance_id: meta?.publisher_instance_id ?? 'stampgate',
      published_at_ns: meta?.published_at_ns ?? nanoseconds(Date.now()),
      topic,
    }),
    payload_type: payload_type ?? type,
    payload: bytes,
    sovereignty,
    attributes,
  })
  return subjects.length > 0 ? withDataSubjects(envelope, subjects) : envelope
}

/**
 * An unsigned derivative of a signed envelope. Its policy is the parent's or tighter, and it expires no later.
 *
 * A derivative of a sealed envelope must itself be sealed before it is signed. It inherits the parent's readers only if
 * the parent's publisher signed with its own key.
 */
export function derive(parent: Envelope | MyelinEnvelope, draft: DerivativeDraft): Envelope {
  if (isObject(parent) && 'source' in parent && !('meta' in parent))
    throw new Refusal(
      'wrong-format',
      'A Myelin envelope cannot be a parent. Publish a new envelope, with a policy at least as strict.',
    )
  const { digest, policy, envelope } = openStamped(readEnvelope(parent))
  const { message_id, correlation_id = message_id } = envelope.meta
  const published_at_ns = draft.meta?.published_at_ns ?? nanoseconds(Date.now())
  const secondsLeft = Number((BigInt(policy.expires_ns as string) - BigInt(published_at_ns)) / 1_000_000_000n)
  if (secondsLeft < 1)
    throw new Refusal('expired', 'The parent has expired, so nothing may be made from it. Discard it.')
  refuseUnknown(draft.sovereignty ?? {}, ['classification', 'residency', 'model_class', 'ttl_seconds'], 'sovereignty')
  const { classification, residency, model_class, ttl_seconds } = draft.sovereignty ?? {}
  const child = plainEnvelope({
    ...draft,
    dataSubject: [...dataSubjectsOf(envelope), ...readDataSubjects(draft.dataSubject)],
    meta: { correlation_id, causation_id: message_id, ...draft.meta, published_at_ns },
    sovereignty: {
      classification: classification ?? policy.classification,
      residency: residency ?? policy.residency,
      model_class: model_class ?? policy.model_class,
      ttl_seconds: ttl_seconds ?? secondsLeft,
    },
  })
  const loosened = loosensParent(policyOf(child.sovereignty as Sovereignty, published_at_ns), policy)
  if (loosened) throw loosened
  const derivative = { ...child, derived_from: digest }
  return isSealed(envelope) || draft.sealFor !== undefined
    ? heldForSealing(derivative, { named: draft.sealFor, inherited: authenticatedReadersOf(envelope) })
    : derivative
}

/** The envelope with `signer`'s stamp added, handing it to `to`. Throws if its residency or ttl forbids that. */
export function stamp(
  envelope: Envelope,
  signer: Signer,
  to: { id: string; location: string },
  at: number = Date.now(),
): Envelope {
  refuseUnsealed(envelope)
  if (!envelope.sovereignty)
    throw invalidField('sovereignty', 'is missing. A signed envelope must carry its own policy.')
  const message = openStamped(readEnvelope(salted(envelope)))
  for (const { location } of [signer, to]) {
    const holder: Required<Reader> = { location, clearance: 'restricted', model: 'none' }
    const barred = barrier(message.policy, holder, at)
    if (barred) throw barred
  }
  const stamps = [
    ...(message.envelope.signed_by ?? []),
    makeStamp(message, signer, { at, to: to.id, toLocation: to.location }),
  ]
  return { ...message.envelope, signed_by: readStamps(stamps) }
}

/** Filled anew for each salt, because allocating it costs more than filling it. */
const saltBytes = new Uint8Array(16)

export function salted(envelope: Envelope): Envelope {
  return envelope.salt ? envelope : merged(envelope, { salt: toBase64(crypto.getRandomValues(saltBytes)) })
}

/** Whether this is a `Blob`, a stream or one of Node's open files. Their bytes have yet to be read. */
export function isExternal(payload: unknown): boolean {
  if (typeof payload !== 'object' || !payload) return false
  const { getReader, readableWebStream } = payload as Record<string, unknown>
  return (
    payload instanceof Blob || Symbol.asyncIterator in payload || typeof (getReader ?? readableWebStream) === 'function'
  )
}

export function encodePayload(payload: unknown): [Uint8Array, string] {
  if (isExternal(payload))
    throw invalidField(
      'payload',
      'is a stream or a file. Leave it out here, and give it as in client.publish(envelope, { payload }).',
    )
  if (payload === undefined || payload instanceof ArrayBuffer)
    return [new Uint8Array(payload ?? new ArrayBuffer(0)), 'application/octet-stream']
  if (ArrayBuffer.isView(payload))
    return [new Uint8Array(payload.buffer, payload.byteOffset, payload.byteLength), 'application/octet-stream']
  if (typeof payload === 'string') return [utf8(payload), 'text/plain']
  const json = JSON.stringify(payload)
  // JSON writes a Promise, a Response or a Map as {}, and a function as nothing. The content would be lost in silence.
  const kind = Object.prototype.toString.call(payload).slice('[object '.length, -1)
  if (json === undefined || (json === '{}' && kind !== 'Object')) {
    const advice = kind === 'Promise' ? 'Await it first.' : 'Give bytes, text, a JSON value, a Blob or a stream.'
    throw invalidField('payload', `is of the type ${kind}, whose content JSON cannot hold. ${advice}`)
  }
  return [utf8(json), 'application/json']
}
