// Builds a call's request, and verifies its reply.
import { invalidField, Refusal, refuseUnknown } from '../base/refusal.js'
import type { Trust } from '../chain/trust.js'
import { verifyChain } from '../chain/verify.js'
import type { Attributes } from '../envelope/attributes.js'
import {
  CALL_SECONDS,
  createRequest,
  type ReplyDraft,
  replyIdOf,
  requestIn,
  responseOf,
  withContentType,
} from '../envelope/call.js'
import { decode, signed } from '../envelope/decode.js'
import { refuseUnknownHeaders } from '../envelope/policy-headers.js'
import { isSealed, readersOf } from '../envelope/sealed.js'
import { plainCall } from '../envelope/sealing.js'
import type { Envelope } from '../envelope/stamped/types.js'
import type { Sovereignty } from '../sovereignty/policy.js'
import { CALL_HEADERS } from './protocol.js'
import type { Sealer } from './sealer.js'

export interface CallOptions extends Omit<ReplyDraft, 'status'> {
  /** Default: GET, or POST with a body. */
  method?: string
  /** In seconds. Default: 30, or the label's ttl if that is less. */
  timeout?: number
  attributes?: Partial<Attributes>
  /** Seals the request, with its method, path, query and headers, for those who may answer it. */
  sealFor?: string[]
  signal?: AbortSignal
}

/** The service's own status, headers and body, and the verified envelope that they came in. */
export type CallResponse = Response & { envelope: Envelope }

export interface PreparedRequest {
  request: Envelope
  /** The policy that the gateway is asked to complete from its label, for a request that has none. */
  headers: Record<string, string>
}

const OPTIONS = ['method', 'headers', 'body', 'sovereignty', 'timeout', 'attributes', 'sealFor', 'signal']

/** `target` is `TOPIC/PATH?QUERY`. A caller that signs or seals must give the whole policy. */
export function prepareRequest(target: string, options: CallOptions, isWhole: boolean): PreparedRequest {
  if (typeof target !== 'string')
    throw invalidField('target', "must be a topic and a path, such as 'pricing/quote?sku=1'.")
  refuseUnknown(options, OPTIONS, 'the options')
  const { body, method = body === undefined ? 'GET' : 'POST', sovereignty = {}, timeout, attributes } = options
  refuseUnknown(sovereignty, ['classification', 'residency', 'model_class'], 'sovereignty')
  const [, topic = '', path = '', query = ''] = /^([^/?]*)([^?]*)\??(.*)$/s.exec(target) ?? []
  const encoded = (text: string): string => text.toWellFormed().replace(/[^!-~]+|#/g, encodeURIComponent)
  const http = {
    method: method.toUpperCase(),
    path: encoded(path),
    query: encoded(query),
    headers: withContentType(new Headers(options.headers), body),
  }
  refuseUnknownHeaders(http.headers, [], 'Use the options sovereignty and timeout.')
  const policy = { ...sovereignty, ttl_seconds: timeout ?? (isWhole ? CALL_SECONDS.usual : undefined) }
  const request = createRequest(http, {
    topic,
    payload: body,
    attributes,
    sovereignty: isWhole ? (policy as Sovereignty) : undefined,
  })
  const given = Object.entries(policy).filter(([, value]) => !isWhole && value !== undefined)
  const names: Record<string, string> = CALL_HEADERS.policy
  return { request, headers: Object.fromEntries(given.map(([field, value]) => [names[field], String(value)])) }
}

/** Throws unless `text` is a sound reply to this very request, handed to us by our gateway. */
export function verifiedReply(
  text: string,
  asked: { request: Envelope; digest: string },
  { id, gateway, trust }: { id?: string; gateway: string; trust: Trust },
): Envelope {
  const message = signed(decode(text, 'json', trust))
  const self = id ?? message.hops.at(-1)?.to ?? ''
  const receiver = { id: self, now: Date.now(), sender: gateway, senderIsGateway: true, forwards: false }
  const { fault } = verifyChain(message, trust, { receiver })
  if (fault) throw fault
  const envelope = message.envelope as Envelope
  const isOurs =
    message.derivedFrom === asked.digest &&
    message.messageId === replyIdOf(asked.digest) &&
    envelope.meta.causation_id === asked.request.meta.message_id
  if (!isOurs) throw new Refusal('unexpected-reply', "The reply is to another request. Tell the gateway's operator.")
  return envelope
}

/** The answer in a verified reply. `plain` is the request before any sealing. */
export async function responseTo(
  request: Envelope,
  envelope: Envelope,
  sealer: Sealer,
  plain: Envelope,
): Promise<CallResponse> {
  const readers = readersOf(request)
  if (readers) {
    if (!isSealed(envelope))
      throw new Refusal('seal-required', "The reply to a sealed request is not sealed. Tell the service's operator.")
    // Anyone can seal for us, a gateway included.
    if (!readers.includes(envelope.signed_by?.[0]?.identity ?? ''))
      throw new Refusal(
        'unexpected-reply',
        "The reply is not from a reader of the request. Tell the gateway's operator.",
      )
  }
  const reply = isSealed(envelope) ? plainCall(envelope, await sealer.open(envelope)) : envelope
  return Object.assign(responseOf(reply, { ...requestIn(plain), topic: plain.meta.topic }), { envelope })
}
