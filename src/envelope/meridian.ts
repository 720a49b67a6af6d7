// What may enter or leave a Meridian bus. Meridian's stores trust every field, so no envelope crosses unchanged.
import { sha256 } from '#primitives'
import { openStamped } from './stamped/signing.js'
import type { Envelope, Stamp } from './stamped/types.js'

const KINDS = ['event', 'command', 'query', 'internal']

/** Whether a topic is `platform.<domain>.[<instance>.]event.<action>`. */
function isMeridianEvent(topic: string): boolean {
  const [root, , third = '', fourth, ...rest] = topic.split('.')
  if (root !== 'platform' || fourth === undefined || rest.length > 1) return false
  return rest.length === 0 ? third === 'event' : fourth === 'event' && !KINDS.includes(third)
}

/** A topic outside `platform.` has no kind, so no store can take it for a command. */
export function mayCrossBus(topic: string): boolean {
  return !topic.startsWith('platform.') || isMeridianEvent(topic)
}

/** Strips an envelope from the bus of its actor, its account scope and all unknown fields. */
export function withoutActor({ meta, unknown_fields: _, ...rest }: Envelope): Envelope {
  const { message_id, correlation_id, causation_id, publisher_instance_id, topic, schema_version, published_at_ns } =
    meta
  return {
    ...rest,
    meta: { message_id, correlation_id, causation_id, publisher_instance_id, topic, schema_version, published_at_ns },
  }
}

/**
 * The id that an origin's message `id` has on other buses. It is a version 8 UUID that hashes the origin too, so no
 * origin can produce another origin's ids.
 */
export function foreignId(origin: string, id: string): string {
  const hex = sha256(`stampgate-meridian-id-v1\0${origin}\0${id}`)
  const variant = '89ab'[Number.parseInt(hex.charAt(16), 16) % 4]
  return `${hex.slice(0, 8)}-${hex.slice(8, 12)}-8${hex.slice(13, 16)}-${variant}${hex.slice(17, 20)}-${hex.slice(20, 32)}`
}

/** Encodes an identity as one subject token. Identities contain no ~, so two origins never share a token. */
export function originToken(origin: string): string {
  return origin.replaceAll('_', '~').replaceAll('.', '_')
}

/**
 * Rebuilds a partner's envelope for the local bus, with no actor and no access to any account. `localId` maps the id of
 * a message that began on this bus back to its original id.
 */
export function forBus(foreign: Envelope, gateway: string, localId: (id: string) => string | undefined): Envelope {
  const { meta, payload_type, payload, sovereignty, signed_by = [] } = foreign
  const origin = (signed_by[0] as Stamp).identity
  const ownId = foreignId(origin, meta.message_id)
  const related = (id?: string): string | undefined =>
    id && (id === meta.message_id ? ownId : (localId(id) ?? foreignId(origin, id)))
  return {
    meta: {
      message_id: ownId,
      correlation_id: related(meta.correlation_id),
      causation_id: related(meta.causation_id),
      publisher_instance_id: gateway,
      topic: `federated.${originToken(origin)}.${meta.topic}`,
      schema_version: meta.schema_version,
      published_at_ns: meta.published_at_ns,
      // True with no account listed means no accounts. False would mean all accounts.
      account_scope_applies: true,
    },
    payload_type,
    payload,
    sovereignty,
    derived_from: openStamped(foreign).digest,
  }
}
