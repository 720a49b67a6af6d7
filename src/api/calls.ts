// The routes by which a hub calls a service.

import { type Context, Hono } from 'hono'
import { statusOf } from '../base/codes.js'
import { invalidField, Refusal } from '../base/refusal.js'
import { nanoseconds } from '../base/time.js'
import type { Bearer } from '../chain/jwt.js'
import { CALL_HEADERS } from '../client/protocol.js'
import type { Peer } from '../config/setup.js'
import { type CallRequest, callRoleOf, createRequest, responseOf } from '../envelope/call.js'
import { decode, MAX_ENCODED_BYTES, tooLarge } from '../envelope/decode.js'
import { policyInHeaders, refuseUnknownHeaders } from '../envelope/policy-headers.js'
import type { CallTarget } from '../envelope/reply-addresses.js'
import { type Envelope, MAX_PAYLOAD_BYTES } from '../envelope/stamped/types.js'
import type { Submission } from '../gateway/admission/inspect.js'
import { CommitInDoubt } from '../gateway/commit/writer.js'
import type { Gateway } from '../gateway/gateway.js'
import type { Intake } from './intake.js'
import type { AppOptions } from './options.js'
import { asRefusal, problem } from './problem.js'

type Authenticate = (c: Context) => Promise<{ bearer: Bearer; peer: Peer }>

export function callRoutes(
  gateway: Gateway,
  authenticate: Authenticate,
  intake: Intake,
  { log, now }: AppOptions,
): Hono {
  /** Makes a call, and responds with `present(reply)`. The body's memory reservation is released before the wait. */
  async function call(
    c: Context,
    limit: number,
    read: (body: Uint8Array, caller: Peer) => Promise<{ topic: string; messageId: string; body: Submission['body'] }>,
    present: (reply: string) => Response,
    inDoubt: (cause: Refusal) => Refusal,
  ): Promise<Response> {
    const request = c.req.raw
    const marks: Record<string, string> = {}
    const answer = async (): Promise<Response> => {
      const { bearer, peer } = await authenticate(c)
      if (peer.gateway) throw new Refusal('forbidden', 'A gateway passes calls on in batches. Call as one of its hubs.')
      const rules = { peer: peer.id, limit, tooLarge: () => tooLarge(limit) }
      const { topic, digest } = await intake.with(request, rules, async (bytes) => {
        const { topic, messageId, body } = await read(bytes, peer)
        const submission: Submission = { index: 0, body, encoding: 'json', policy: policyInHeaders(request.headers) }
        marks[CALL_HEADERS.id] = messageId
        const { results } = await gateway.admit(bearer, [submission]).catch((error: unknown) => {
          const refusal = asRefusal(error, log)
          throw refusal instanceof CommitInDoubt || refusal.code === 'internal' ? inDoubt(refusal) : refusal
        })
        const [result] = results
        if (result?.code) throw Refusal.from({ ...result, code: result.code, message: result.message ?? '' })
        return { topic, digest: result?.digest ?? '' }
      })
      marks[CALL_HEADERS.digest] = digest
      const hasGone = (): boolean => request.signal.aborted
      const reply = await gateway.replyTo(bearer, topic, digest, hasGone).catch((error: unknown) => {
        const refusal = asRefusal(error, log)
        throw [401, 404, 503].includes(statusOf(refusal.code)) ? inDoubt(refusal) : refusal
      })
      return present(reply)
    }
    const response = await answer().catch((error: unknown) => {
      const refusal = asRefusal(error, log)
      marks[CALL_HEADERS.error] = refusal.code
      return problem(refusal)
    })
    for (const [name, value] of Object.entries(marks)) response.headers.set(name, value)
    return response
  }

  return new Hono()
    .all('/call/*', (c) => {
      const read = async (payload: Uint8Array, caller: Peer) => {
        const envelope = requestOf(c.req.raw, payload, caller, await now())
        return { topic: envelope.meta.topic, messageId: envelope.meta.message_id, body: JSON.stringify(envelope) }
      }
      const present = (reply: string) => responseOf(JSON.parse(reply) as Envelope, callIn(c.req.raw))
      return call(c, MAX_PAYLOAD_BYTES, read, present, unknownAfter)
    })
    .post('/calls', (c) => {
      const read = async (body: Uint8Array) => {
        const decoded = decode(body, 'json', gateway.setup.trust)
        const { meta, sovereignty } = ('unsigned' in decoded ? decoded.unsigned : decoded.envelope) as Partial<Envelope>
        if (
          !meta ||
          !/^[!-~]+$/.test(meta.message_id) ||
          callRoleOf({ format: 'stamped', messageId: meta.message_id }) !== 'request'
        )
          throw invalidField(
            'meta.message_id',
            'must be "stampgate.request." and then ASCII. Post other envelopes to /v1/envelopes.',
          )
        if (sovereignty) refuseUnknownHeaders(c.req.raw.headers, [], 'This envelope has its own policy. Change that.')
        return { topic: meta.topic, messageId: meta.message_id, body }
      }
      const present = (reply: string) => new Response(reply, { headers: { 'content-type': 'application/json' } })
      // A resent envelope is recognised as a duplicate, so the caller may retry after any error.
      return call(c, MAX_ENCODED_BYTES.json, read, present, (cause) => cause)
    })
}

/** Retrying a plain HTTP request makes a new call. So once it may have been admitted, no error may invite a retry. */
function unknownAfter({ code }: Refusal): Refusal {
  return new Refusal(
    'outcome-unknown',
    `The gateway lost track of the call (${code}). The service may or may not have acted on the request.`,
  )
}

/** What `/v1/call/TOPIC/PATH?QUERY` asks for. */
function callIn({ url, method, headers }: Request): CallRequest & CallTarget {
  const { pathname, search } = new URL(url)
  const [, topic = '', path = ''] = /^\/[^/]+\/[^/]+\/?([^/]*)(.*)$/.exec(pathname) ?? []
  const prefix = headers.get('x-forwarded-prefix')?.match(/^(\/[\w~-][\w.~-]*)+(?=\/?$)/)?.[0]
  return { method, topic: decoded(topic), path, query: search.slice(1), headers, prefix }
}

function requestOf(request: Request, payload: Uint8Array, caller: Peer, now: number): Envelope {
  const { topic, method, path, query, headers } = callIn(request)
  if (method === 'GET' && headers.get('accept')?.trim() === 'text/event-stream')
    throw new Refusal('streaming-unsupported', 'A reply comes whole, so a stream that never ends cannot. Poll instead.')
  // Neither runtime passes on the body of a GET or HEAD request.
  if (payload.length === 0 && Number(headers.get('content-length')) > 0)
    throw invalidField('body', `cannot go with ${method}. Use POST.`)
  return createRequest(
    { method, path, query, headers },
    { topic, payload, meta: { publisher_instance_id: caller.id, published_at_ns: nanoseconds(now) } },
  )
}

function decoded(topic: string): string {
  try {
    return decodeURIComponent(topic)
  } catch {
    throw invalidField('meta.topic', 'is not percent-encoded UTF-8. Write % as %25.')
  }
}
