// A call is a request and the pieces of its reply. The HTTP body is the payload, and the rest is in attributes. The
// message id marks each envelope's role, because the id is signed and stays in the ledger after the content is erased.

import { fromBase64 } from '#primitives'
import { merged } from '../base/collections.js'
import { invalidField, Refusal } from '../base/refusal.js'
import { nanoseconds } from '../base/time.js'
import { readSovereignty, type Sovereignty, tightened } from '../sovereignty/policy.js'
import { ATTRIBUTE_HEADER } from './attribute-header.js'
import { type Attributes, attributesOf } from './attributes.js'
import { staysBelow } from './call-path.js'
import { DATA_SUBJECT_HEADER, dataSubjectsOf, subjectsInHeader } from './data-subjects.js'
import { isLocalHeader } from './local-headers.js'
import type { Trail } from './message.js'
import type { Piece, StreamedBody } from './pieces.js'
import { REPLY_ID, replyIdOf, streamOf, WHOLE } from './pieces.js'
import { POLICY_HEADERS, policyInHeaders } from './policy-headers.js'
import { type CallTarget, withConfinedAddresses } from './reply-addresses.js'
import { createEnvelope, type Draft, isExternal } from './stamped/compose.js'
import type { Envelope } from './stamped/types.js'

export type CallRole = 'request' | 'reply'

/** The timeout is for each piece of the reply. `whole` limits a call whose reply is streamed. */
export const CALL_SECONDS = { usual: 30, most: 600, whole: 3600 }

const ID = { call: 'stampgate.', request: 'stampgate.request.', reply: REPLY_ID }
const HEADER = 'http.header.'
const LENGTH = `${HEADER}content-length`

/** The headers that gateways use in a call. A caller sets those under `policy`, and the service receives them. */
export const CALL_HEADERS = {
  error: 'stampgate-error',
  id: 'stampgate-message-id',
  digest: 'stampgate-digest',
  origin: 'stampgate-origin',
  policy: POLICY_HEADERS,
}

/**
 * A service may echo its request's headers, or pass on the response to its own call. These headers are then dropped.
 */
const ECHOED = [CALL_HEADERS.error, CALL_HEADERS.id, CALL_HEADERS.digest, CALL_HEADERS.origin, ATTRIBUTE_HEADER]

const WITHOUT_BODY = [204, 205, 304]

export interface CallRequest {
  method: string
  /** The path below the service's URL. It is empty or begins with a slash. */
  path: string
  /** The query, without its question mark. */
  query: string
  headers: Headers
}

/** `body` is encoded like a payload: bytes as they are, a string as UTF-8, and anything else as JSON. A subscriber may also give a stream or an async iterable of such chunks. */
export interface ReplyDraft {
  status?: number
  headers?: ConstructorParameters<typeof Headers>[0]
  body?: unknown
  /** The fields to tighten. The rest are the request's. */
  sovereignty?: Partial<Omit<Sovereignty, 'ttl_seconds'>>
}

export function callRoleOf({ format, messageId }: Pick<Trail, 'format' | 'messageId'>): CallRole | undefined {
  if (format !== 'stamped' || !messageId.startsWith(ID.call)) return undefined
  return messageId.startsWith(ID.request) ? 'request' : messageId.startsWith(ID.reply) ? 'reply' : undefined
}

export function createRequest(request: CallRequest, { attributes, meta, ...draft }: Draft): Envelope {
  const { method, path, query, headers } = checked(request)
  const http = { 'http.method': method, 'http.path': path, 'http.query': query }
  const envelope = createEnvelope(
    merged(draft, {
      payload_type: draft.payload_type ?? (headers.get('content-type') || undefined),
      meta: merged(meta ?? {}, { message_id: ID.request + crypto.randomUUID() }),
      attributes: merged(attributes ?? {}, merged(headerAttributes(headers), http)),
    }),
  )
  if (envelope.payload) refuseBody(method)
  return envelope
}

/**
 * Reads the HTTP request from an envelope. Throws if it is not safe to send to a service, whoever made the envelope.
 */
export function requestIn(envelope: Envelope): CallRequest {
  const attributes = attributesOf(envelope)
  const { 'http.method': method = '', 'http.path': path = '', 'http.query': query = '' } = attributes
  if (envelope.payload) refuseBody(method)
  return checked({ method, path, query, headers: headersIn(attributes) })
}

/**
 * Creates a piece of a reply. The first has the status and the headers. It also has its request's publication time, so
 * that both expire together however little time is left.
 */
export function createReply(
  request: Envelope,
  digest: string,
  { status = 200, body, sovereignty, ...rest }: ReplyDraft,
  piece: Piece = WHOLE,
  now: number = Date.now(),
): Envelope {
  if (!isStatus(status)) throw invalidField('status', 'must be a whole number from 200 to 599.')
  const { message_id, correlation_id = message_id, topic } = request.meta
  const isFirst = piece.index === 0
  const published_at_ns = isFirst ? request.meta.published_at_ns : nanoseconds(now)
  const headers = withContentType(new Headers(rest.headers), body)
  // A response to HEAD has no body, and states the length that GET would give.
  const isEmpty = !body || (body as ArrayBuffer).byteLength === 0
  const length = isEmpty || !piece.isLast ? asLength(headers.get('content-length')) : undefined
  const reply = createEnvelope({
    topic,
    payload: body,
    payload_type: (isFirst && headers.get('content-type')) || undefined,
    dataSubject: [...dataSubjectsOf(request), ...subjectsInHeader(headers)],
    sovereignty: tightenedBy(headers, { ...(request.sovereignty as Sovereignty), ...sovereignty }),
    meta: { message_id: replyIdOf(digest, piece), correlation_id, causation_id: message_id, published_at_ns },
    attributes: isFirst
      ? merged(headerAttributes(headers), { [LENGTH]: length, 'http.status': String(status) })
      : undefined,
  })
  return merged(reply, { derived_from: digest })
}

/** A service can tighten one reply's policy, except for its ttl, by setting the policy headers on its response. */
function tightenedBy(headers: Headers, own: Sovereignty): Sovereignty {
  const { ttl_seconds: _, ...asked } = policyInHeaders(headers, [...ECHOED, DATA_SUBJECT_HEADER])
  if (Object.keys(asked).length === 0) return own
  return tightened(readSovereignty(own, true), readSovereignty({ ...own, ...asked }, true))
}

/** Tightens an unsigned reply's policy to a label. If the label's ttl is shorter, it runs from `now`. */
export function underLabel(reply: Envelope, label: Sovereignty, now: number): Envelope {
  const own = reply.sovereignty as Sovereignty
  const sovereignty = tightened(own, label)
  const latest = BigInt(reply.meta.published_at_ns) + BigInt(own.ttl_seconds - sovereignty.ttl_seconds) * 1_000_000_000n
  const published_at_ns = latest < BigInt(nanoseconds(now)) ? String(latest) : nanoseconds(now)
  return { ...reply, sovereignty, meta: { ...reply.meta, published_at_ns } }
}

/**
 * The HTTP response for the caller, from the first piece of a reply. Its addresses are confined here, because the service
 * and its gateway are untrusted. `stream` gives the whole body in place of that piece's payload, and may edit the headers.
 */
export function responseOf(
  reply: Envelope,
  call: CallTarget & { method: string },
  stream?: (headers: Headers) => StreamedBody,
): Response {
  const attributes = attributesOf(reply)
  const status = Number(attributes['http.status'])
  if (!isStatus(status))
    throw new Refusal('reply-invalid', "The reply has no HTTP status. Tell the service's operator.")
  const isHead = call.method === 'HEAD'
  const headers = withConfinedAddresses(headersIn(attributes), call)
  const hasBody = !isHead && !WITHOUT_BODY.includes(status)
  const length = (isHead || (stream && hasBody)) && asLength(attributes[LENGTH])
  if (length) headers.set('content-length', length)
  const streamed = stream?.(headers)
  if (!hasBody) streamed?.cancel()
  // This is HTTP's default for a body without a type. Some servers would otherwise label the body as text.
  else if ((streamed || reply.payload) && !headers.has('content-type'))
    headers.set('content-type', 'application/octet-stream')
  const body = !hasBody ? null : streamed ? streamOf(streamed, lengthIn(headers)) : fromBase64(reply.payload ?? '')
  // A Worker would otherwise take Content-Encoding as an order to compress the body again.
  return new Response(body as Uint8Array<ArrayBuffer>, { status, headers, encodeBody: 'manual' } as ResponseInit)
}

/** Sets Content-Type for a body that is a string or a JSON value, unless the headers already have one. */
export function withContentType(headers: Headers, body: unknown): Headers {
  const isBytes = body === undefined || body instanceof ArrayBuffer || ArrayBuffer.isView(body) || isExternal(body)
  const encoded = typeof body === 'string' ? 'text/plain; charset=utf-8' : 'application/json'
  const type = body instanceof Blob ? body.type : !isBytes && encoded
  if (type && !headers.has('content-type')) headers.set('content-type', type)
  return headers
}

export function refuseBody(method: string): void {
  if (method === 'GET' || method === 'HEAD') throw invalidField('body', `cannot go with ${method}. Use POST.`)
}

function checked(request: CallRequest): CallRequest {
  const { method, path, query } = request
  if (!/^[A-Z][A-Z-]{0,31}$/.test(method) || /^(CONNECT|TRACE|TRACK)$/.test(method))
    throw invalidField('method', 'must be an HTTP method in capitals, other than CONNECT and TRACE.')
  if (!staysBelow(path))
    throw invalidField(
      'path',
      'must begin with /, be percent-encoded, and have no . or .. as a segment, encoded or not.',
    )
  if (!/^[!-~]*$/.test(query) || query.includes('#')) throw invalidField('query', 'must be percent-encoded.')
  return request
}

export function lengthIn(headers: Headers): number | undefined {
  const length = asLength(headers.get('content-length'))
  return length === undefined ? undefined : Number(length)
}

/** Whether the request asks for an event stream. That may never end, so nobody may wait for the whole reply. */
export function wantsEndlessReply(method: string | undefined, accept: string | null | undefined): boolean {
  return method === 'GET' && accept?.trim() === 'text/event-stream'
}

export function callEnded(): Refusal {
  return new Refusal(
    'unexpected-reply',
    'The call has ended: its caller has hung up, or it has failed. Stop working on it.',
  )
}

function asLength(text: string | null | undefined): string | undefined {
  return text?.match(/^\d{1,15}$/)?.[0]
}

function isStatus(status: number): boolean {
  return Number.isInteger(status) && status >= 200 && status <= 599
}

function headerAttributes(headers: Headers): Attributes {
  const forThisHop = (headers.get('connection') ?? '').toLowerCase().split(/\s*,\s*/)
  const attributes: Attributes = {}
  headers.forEach((value, name) => {
    if (!isLocalHeader(name) && !forThisHop.includes(name)) attributes[HEADER + name] = value
  })
  return attributes
}

/** Drops local headers again. The other gateway should have removed them, but is not trusted to. */
function headersIn(attributes: Attributes): Headers {
  const pairs = Object.entries(attributes).flatMap(([key, value]): [string, string][] => {
    const name = key.slice(HEADER.length).toLowerCase()
    return key.startsWith(HEADER) && !isLocalHeader(name) ? [[name, value]] : []
  })
  try {
    return new Headers(pairs)
  } catch {
    throw invalidField('headers', 'hold one that HTTP cannot carry. Remove it.')
  }
}
