// Canonical JSON (RFC 8785) for the fixed shapes that every hop writes, several times faster than the general
// algorithm. Some values are inserted without escaping. The field rules allow those only characters that need no
// escaping.
import { MessageMetaSchema } from '../generated/meridian/v1/envelope_pb.js'
import type { Envelope, Header, MessageMeta, Stamp } from './types.js'

const META_FIELDS = [
  ...MessageMetaSchema.fields.map(({ name }) => name),
  'unknown_fields',
].sort() as (keyof MessageMeta)[]

/** With an empty `signature`, this is the text that the stamp itself signs. */
export function stampText(stamp: Omit<Stamp, 'signature'>, signature: string): string {
  const { at, identity, key_id, location, stamped_by, to, to_location } = stamp
  const optional = member('signature', signature) + member('stamped_by', stamped_by)
  return flat(
    `{"at":"${at}","identity":"${identity}","key_id":"${key_id}","location":"${location}"`,
    `${optional},"to":"${to}","to_location":"${to_location}"}`,
  )
}

export function headerText(header: Header): string {
  const { classification, model_class, residency, ttl_seconds } = header.sovereignty
  return flat(
    `{"content_sha256":"${header.content_sha256}"${member('derived_from', header.derived_from)}`,
    `,"message_id":${JSON.stringify(header.message_id)},"published_at_ns":"${header.published_at_ns}"`,
    `,"sovereignty":{"classification":"${classification}","model_class":"${model_class}","residency":"${residency}","ttl_seconds":${ttl_seconds}}`,
    `,"topic":${JSON.stringify(header.topic)}}`,
  )
}

/** What `content_sha256` is the hash of. */
export function hashedContentText({ meta, payload_type, salt, unknown_fields }: Envelope, payloadHash: string): string {
  let fields = ''
  for (const name of META_FIELDS) if (meta[name] !== undefined) fields += `,"${name}":${JSON.stringify(meta[name])}`
  const optional = member('salt', salt) + member('unknown_fields', unknown_fields)
  return `{"meta":{${fields.slice(1)}},"payload_sha256":"${payloadHash}","payload_type":${JSON.stringify(payload_type)}${optional}}`
}

export function member(name: string, text: string | undefined): string {
  return text ? `,"${name}":"${text}"` : ''
}

/**
 * Joins into one flat string. A string built with `+` stays a tree of its parts, which each later use would walk again.
 */
function flat(...parts: string[]): string {
  return parts.join('')
}
