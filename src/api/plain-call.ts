// Translates a call that is made in plain HTTP: its request into an envelope, and its reply into an HTTP response.

import { invalidField, Refusal } from '../base/refusal.js'
import { nanoseconds } from '../base/time.js'
import { objectIn } from '../client/http.js'
import type { Peer } from '../config/setup.js'
import { type CallRequest, createRequest, refuseBody, responseOf, wantsEndlessReply } from '../envelope/call.js'
import { subjectsInHeader } from '../envelope/data-subjects.js'
import { checkManifest, FILE_TYPE, type PartList } from '../envelope/file.js'
import type { CallTarget } from '../envelope/reply-addresses.js'
import { payloadOf } from '../envelope/stamped/signing.js'
import type { Envelope } from '../envelope/stamped/types.js'
import type { ReadPiece } from '../gateway/calls/open-calls.js'
import { withAllowedTools } from '../terms/mcp-reply.js'
import { problem } from './problem.js'
import type { ReplyReader } from './reply-reader.js'

/** A proxy such as nginx would otherwise hold the pieces back. */
export const UNBUFFERED = ['x-accel-buffering', 'no'] as const

/** The refusals by a route's rules. An MCP client gets them as JSON-RPC errors, which an agent can read. */
const BY_RULES = /^(tool|method)-not-allowed$/

/** What `/v1/call/TOPIC/PATH?QUERY` asks for. */
function callIn({ url, method, headers }: Request): CallRequest & CallTarget {
  const { pathname, search } = new URL(url)
  const [, topic = '', path = ''] = /^\/[^/]+\/[^/]+\/?([^/]*)(.*)$/.exec(pathname) ?? []
  const prefix = headers.get('x-forwarded-prefix')?.match(/^(\/[\w~-][\w.~-]*)+(?=\/?$)/)?.[0]
  return { method, topic: decoded(topic), path, query: search.slice(1), headers, prefix }
}

export function requestOf(
  request: Request,
  payload: Uint8Array | PartList,
  caller: Peer,
  now: number,
  streams: boolean,
): Envelope {
  const { topic, method, path, query, headers } = callIn(request)
  if (!topic) throw new Refusal('invalid-field', 'The URL has no topic. Call /v1/call/TOPIC/PATH.')
  if (!streams && wantsEndlessReply(method, headers.get('accept')))
    throw new Refusal(
      'streaming-unsupported',
      'An event stream cannot be sent over HTTP/1.0. Use HTTP/1.1, also in a proxy.',
    )
  // Neither runtime passes on the body of a GET or HEAD request.
  if (Number(headers.get('content-length')) > 0) refuseBody(method)
  const type = headers.get('content-type') || 'application/octet-stream'
  const content =
    payload instanceof Uint8Array
      ? { payload }
      : { payload: checkManifest({ ...payload, payload_type: type }), payload_type: FILE_TYPE }
  return createRequest(
    { method, path, query, headers },
    {
      topic,
      ...content,
      dataSubject: subjectsInHeader(headers),
      meta: { publisher_instance_id: caller.id, published_at_ns: nanoseconds(now) },
    },
  )
}

function decoded(topic: string): string {
  try {
    return decodeURIComponent(topic)
  } catch {
    throw invalidField('meta.topic', 'is not percent-encoded UTF-8. Write % as %25.')
  }
}

/** The service's own status, headers and body. */
export function plainResponse(first: ReadPiece, reader: ReplyReader, request: Request): Response {
  const { text, isLast, toolRoutes } = first
  const envelope = JSON.parse(text) as Envelope
  if (isLast && !toolRoutes) return responseOf(envelope, callIn(request))
  async function* payloads(): AsyncGenerator<Uint8Array> {
    for await (const piece of reader.pieces(first)) yield payloadOf(piece === text ? envelope : JSON.parse(piece))
  }
  const { breakOff, showBreaks } = reader.connection
  const response = responseOf(envelope, callIn(request), (headers) => {
    const whole = { headers, chunks: payloads() }
    const body = toolRoutes ? withAllowedTools(whole, toolRoutes, callIn(request)) : whole
    if (!body.headers.has('content-length')) headers.delete('content-length')
    headers.set(...UNBUFFERED)
    const abandon = (): void => {
      reader.abandon()
      breakOff?.()
    }
    return { chunks: body.chunks[Symbol.asyncIterator](), cancel: reader.cancel, breakOff: breakOff && abandon }
  })
  return showBreaks?.(response) ?? response
}

/** The id of a JSON-RPC request, if the body is one. */
export function rpcIdIn(body: Uint8Array): unknown {
  const { jsonrpc, id } = objectIn(body)
  return jsonrpc === '2.0' && (typeof id === 'number' || typeof id === 'string') ? id : undefined
}

/** `id` is the result of `rpcIdIn`, if the caller may be an MCP client. */
export function plainFailure(refusal: Refusal, id: unknown): Response {
  const { code, message } = refusal
  if (id === undefined || !BY_RULES.test(code)) return problem(refusal)
  const error = { code: code === 'tool-not-allowed' ? -32602 : -32601, message, data: { code } }
  return new Response(JSON.stringify({ jsonrpc: '2.0', id, error }), {
    headers: { 'content-type': 'application/json' },
  })
}
