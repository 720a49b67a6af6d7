// A stamped envelope in memory is its JSON form as a writer produces it, so `JSON.stringify` encodes it.
import type { Place } from '../../sovereignty/places.js'
import type { Sovereignty } from '../../sovereignty/policy.js'

export const MAX_PAYLOAD_BYTES = 1_048_576
export const MAX_METADATA_BYTES = 65_536

export interface MessageMeta {
  message_id: string
  correlation_id?: string
  causation_id?: string
  publisher_instance_id: string
  topic: string
  schema_version?: string
  /** Decimal nanoseconds since 1970. A number would round them. */
  published_at_ns: string
  acting_for_subject?: string
  account_scope?: string[]
  account_scope_applies?: boolean
  acting_through_delegation?: string
  acting_through_client?: string
  prepared_call_id?: string
  acting_for_kind?: 'SUBJECT_KIND_SERVICE_ACCOUNT' | number
  owner_subject?: string
  algorithm_id?: string
  connectivity_allowed?: boolean
  /** Base64 of the wire bytes of fields from later Meridian contracts. */
  unknown_fields?: string
}

export interface Stamp {
  identity: string
  stamped_by?: string
  key_id: string
  at: string
  location: Place
  to: string
  to_location: Place
  signature: string
}

export interface Envelope {
  meta: MessageMeta
  payload_type: string
  /** Base64. `payloadOf` gives the bytes. */
  payload?: string
  sovereignty?: Sovereignty
  salt?: string
  derived_from?: string
  signed_by?: Stamp[]
  unknown_fields?: string
}

/** What stamps sign. It outlives the content. */
export interface Header {
  message_id: string
  topic: string
  published_at_ns: string
  sovereignty: Sovereignty
  content_sha256: string
  derived_from?: string
}
