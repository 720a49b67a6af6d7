// Turns the body of an HTTP request into submissions.

import { sha256, toBase64, utf8 } from '#primitives'
import { isSpace } from '../base/json.js'
import { readParameters } from '../base/parameters.js'
import { attempt, invalidField, Refusal } from '../base/refusal.js'
import { nanoseconds } from '../base/time.js'
import { objectIn } from '../client/http.js'
import { MAX_BATCH, PIPELINE } from '../client/protocol.js'
import type { Peer } from '../config/setup.js'
import { ATTRIBUTE_HEADER, readAttributeHeader } from '../envelope/attribute-header.js'
import { type Attributes, TRACE_CONTEXT } from '../envelope/attributes.js'
import { DATA_SUBJECT, DATA_SUBJECT_HEADER, subjectsIn, subjectsInHeader } from '../envelope/data-subjects.js'
import { type Encoding, MAX_ENCODED_BYTES, tooLarge } from '../envelope/decode.js'
import type { PartList } from '../envelope/file.js'
import { checkManifest, FILE_TYPE } from '../envelope/file.js'
import { POLICY_HEADERS, policyInHeaders, refuseUnknownHeaders } from '../envelope/policy-headers.js'
import { GREETS_EVERY } from '../evidence/greeting.js'
import { EVENT_ID, type Submission } from '../gateway/admission/inspect.js'
import type { InheritedPolicy } from '../store/records.js'
import { queryInTopic } from '../terms/slips.js'
import { labelPolicyFor } from '../terms/terms.js'

export interface BodyKind {
  batch: boolean
  limit: number
  tooLarge(): Refusal
  submissions(body: Uint8Array): Submission[]
}

function single(encoding: Encoding): BodyKind {
  const limit = MAX_ENCODED_BYTES[encoding]
  return { batch: false, limit, tooLarge: () => tooLarge(limit), submissions: (body) => [{ index: 0, body, encoding }] }
}

const KINDS = new Map<string, BodyKind>([
  ['application/json', single('json')],
  ['application/x-protobuf', single('protobuf')],
  ['application/x-ndjson', { batch: true, limit: MAX_BATCH.bytes, tooLarge: batchTooLarge, submissions: splitLines }],
])

/** Matches JSON whose first line leaves an object or an array open, and whose second line continues it. */
const PRETTY_PRINTED = /^\s*(\{([^\n]*[,{[])?\s*\n\s*"|\[\s*\n\s*\{)/

const PUBLISH_PARAMETERS = [
  'classification',
  'residency',
  'model_class',
  'ttl_seconds',
  'payload_type',
  'correlation_id',
  'derived_from',
  'name',
] as const

export function bodyKind(headers: Headers): BodyKind {
  const kind = KINDS.get(headers.get('content-type')?.split(';')[0]?.trim().toLowerCase() ?? '')
  if (kind) return kind
  throw new Refusal('unsupported-media-type', `Set Content-Type to one of ${[...KINDS.keys()].join(', ')}.`)
}

/** Without this a compressed payload would be signed and delivered as if those bytes were the content. */
export function refuseEncoded(headers: Headers): void {
  if ((headers.get('content-encoding') ?? 'identity') !== 'identity')
    throw new Refusal('unsupported-media-type', 'Content-Encoding is not supported. Send the body uncompressed.')
}

/** Partners are exempt, because a later release may send headers that this one does not know. */
export function refusePolicyHeaders(headers: Headers, peer: Peer): void {
  if (peer.gateway) return
  const advice = 'Put the policy and the attributes in the envelope, or post the payload to /v1/publish/TOPIC.'
  refuseUnknownHeaders(headers, [PIPELINE.batch, PIPELINE.after, GREETS_EVERY], advice)
}

interface Publishing {
  request: Request
  topic: string
  /** For a file, its parts. */
  payload: Uint8Array | PartList
  peer: Peer
  now: number
}

/** The envelope that `POST /v1/publish/TOPIC` stands for. Admission checks it like any other. */
export async function publication(
  publishing: Publishing,
  policyOf: (digest: string) => Promise<InheritedPolicy | undefined>,
): Promise<Submission> {
  const read = attempt(() => readPublication(publishing))
  if (read instanceof Refusal)
    return {
      index: 0,
      body: publishing.payload instanceof Uint8Array ? publishing.payload : '',
      encoding: 'json',
      refusal: read.toJSON(),
    }
  const { submission, ttlFrom } = read
  return ttlFrom ? { ...submission, endsByNs: (await policyOf(ttlFrom))?.expires_ns } : submission
}

/** `ttlFrom` is the parent of a derivative whose publisher has named no ttl. */
function readPublication({ request, topic, payload: given, peer, now }: Publishing): {
  submission: Submission
  ttlFrom?: string
} {
  const misplaced = queryInTopic(topic)
  if (misplaced) throw misplaced
  const query = readParameters(request.url.includes('?') ? new URL(request.url).search : '', PUBLISH_PARAMETERS)
  const { payload_type, correlation_id, derived_from, name, ...inQuery } = query
  const type = payload_type ?? request.headers.get('content-type') ?? 'application/octet-stream'
  const isSmall = given instanceof Uint8Array
  const payload = isSmall ? given : utf8(JSON.stringify(checkManifest({ ...given, payload_type: type, name })))
  const policy = policyOfBoth(inQuery, request.headers)
  const attributes = attributesIn(request.headers, peer)
  // An empty value would be dropped, which would skip the check against the parent's policy.
  if (derived_from === '') throw invalidField('derived_from', "is empty. Give the parent's digest, or leave it out.")
  const key = request.headers.get('idempotency-key')
  const id = key === null ? cloudEventId(request.headers, topic, payload) : unquoted(key)
  const envelope = {
    meta: {
      message_id: id ?? crypto.randomUUID(),
      correlation_id,
      publisher_instance_id: peer.id,
      topic,
      published_at_ns: nanoseconds(now),
    },
    payload_type: isSmall ? type : FILE_TYPE,
    derived_from: derived_from?.toLowerCase(),
    attributes,
    sovereignty: Object.keys(policy).length > 0 ? { ...labelPolicyFor(peer, topic), ...policy } : undefined,
  }
  // Base64 needs no escaping, and JSON.stringify would look at each of its characters.
  const body = `${JSON.stringify(envelope).slice(0, -1)},"payload":"${toBase64(payload)}"}`
  return {
    submission: { index: 0, body, encoding: 'json', timeless: id !== undefined },
    ttlFrom: policy.ttl_seconds === undefined ? envelope.derived_from : undefined,
  }
}

/** The policy that the query and the headers give together. */
function policyOfBoth(inQuery: Partial<Record<string, string>>, headers: Headers): Partial<Record<string, string>> {
  const policy = {
    ...inQuery,
    ...(inQuery.ttl_seconds && { ttl_seconds: inQuery.ttl_seconds.trim() }),
  } as typeof inQuery
  for (const [field, value] of Object.entries(policyInHeaders(headers, [ATTRIBUTE_HEADER, DATA_SUBJECT_HEADER]))) {
    const text = String(value)
    if ((policy[field] ?? text).toLowerCase() !== text.toLowerCase())
      throw invalidField(
        field,
        `differs from the header ${POLICY_HEADERS[field as keyof typeof POLICY_HEADERS]}. Keep one.`,
      )
    policy[field] = text
  }
  return policy
}

/**
 * A CloudEvent is identified by its source and its id. The topic and the mode count too, because the same event on
 * another topic or in the other mode is other content, and would be refused as a conflict.
 */
function cloudEventId(headers: Headers, topic: string, payload: Uint8Array): string | undefined {
  const isStructured = /^application\/cloudevents\+json/i.test(headers.get('content-type') ?? '')
  const { source, id } = isStructured
    ? objectIn(payload)
    : { source: headers.get('ce-source'), id: headers.get('ce-id') }
  const isEvent = [source, id].every((each) => typeof each === 'string' && each !== '')
  return isEvent ? EVENT_ID + sha256(JSON.stringify([topic, isStructured, source, id])) : undefined
}

/** Trace context and CloudEvents headers are kept unchanged, so that a webhook can deliver them unchanged. */
function attributesIn(headers: Headers, publisher: Peer): Attributes | undefined {
  const pairs: [string, string][] = []
  headers.forEach((value, name) => {
    if (name === ATTRIBUTE_HEADER) pairs.push(...readAttributeHeader(value))
    else if (name === DATA_SUBJECT_HEADER)
      pairs.push([DATA_SUBJECT, subjectsIn(subjectsInHeader(headers).join(), publisher.id).join()])
    else if (name.startsWith('ce-') || TRACE_CONTEXT.includes(name)) pairs.push([name, value])
  })
  if (pairs.length === 0) return undefined
  const attributes = Object.fromEntries(pairs)
  if (Object.keys(attributes).length < pairs.length) throw invalidField('attributes', 'have a name twice. Keep one.')
  return attributes
}

/** The header's specification writes the key as a quoted string (RFC 8941), and most callers send it bare. */
function unquoted(key: string): string {
  return /^"((?:[^"\\]|\\["\\])*)"$/.exec(key)?.[1]?.replace(/\\(.)/g, '$1') ?? key
}

/** Splits the bytes before decoding, so that invalid UTF-8 fails only its own line. Blank lines are skipped. */
function splitLines(body: Uint8Array): Submission[] {
  if (PRETTY_PRINTED.test(new TextDecoder().decode(body.subarray(0, 1024))))
    throw new Refusal(
      'malformed',
      'This JSON is spread over several lines, but NDJSON has one whole envelope on each line. Compact it, as `jq -c` does, or send one envelope as application/json.',
    )
  const lines: Submission[] = []
  for (let start = 0; start < body.length; ) {
    if (isSpace(body[start])) {
      start++
      continue
    }
    if (lines.length === MAX_BATCH.envelopes) throw batchTooLarge()
    const newline = body.indexOf(0x0a, start)
    const end = newline < 0 ? body.length : newline
    lines.push({ index: lines.length, body: body.subarray(start, end), encoding: 'json' })
    start = end
  }
  return lines
}

function batchTooLarge(): Refusal {
  return new Refusal('batch-too-large', `A batch holds at most ${MAX_BATCH.envelopes} envelopes and 8 MiB. Split it.`)
}
