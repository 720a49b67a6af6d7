// Builds a call's request, and verifies the pieces of its reply.

import { utf8 } from '#primitives'
import { joined, readerOf } from '../base/bytes.js'
import { systemClock } from '../base/clock.js'
import { decodeText } from '../base/json.js'
import { invalidField, Refusal, refuseUnknown } from '../base/refusal.js'
import type { Attributes } from '../envelope/attributes.js'
import {
  CALL_HEADERS,
  CALL_SECONDS,
  createRequest,
  type ReplyDraft,
  refuseBody,
  requestIn,
  responseOf,
  withContentType,
} from '../envelope/call.js'
import { MAX_ENCODED_BYTES, tooLarge } from '../envelope/decode.js'
import { pieceOf } from '../envelope/pieces.js'
import { refuseUnknownHeaders } from '../envelope/policy-headers.js'
import { isSealed, readersOf } from '../envelope/sealed.js'
import { plainCall } from '../envelope/sealing.js'
import { encodePayload, isExternal } from '../envelope/stamped/compose.js'
import { payloadOf } from '../envelope/stamped/signing.js'
import type { Envelope } from '../envelope/stamped/types.js'
import type { Sovereignty } from '../sovereignty/policy.js'
import type { CardSource } from './card-source.js'
import { verifyReceived } from './delivery.js'
import { failureOf, objectIn, readAnswer, retryableIfProxy } from './http.js'
import type { BatchAnswer } from './protocol.js'
import type { Sealer } from './sealer.js'

export interface CallOptions extends Omit<ReplyDraft, 'status'> {
  /** Default: GET, or POST with a body. */
  method?: string
  /** In seconds, for each piece of the reply. Default: 30, or the label's ttl if that is less. */
  timeout?: number
  attributes?: Partial<Attributes>
  /** Whom the request and its reply are about. */
  dataSubject?: string | string[]
  /** Seals the request, with its method, path, query and headers, for those who may answer it. */
  sealFor?: string[]
  signal?: AbortSignal
}

/** The service's own status, headers and body, and the verified envelope of the reply's first piece. */
export type CallResponse = Response & { envelope: Envelope }

export interface PreparedRequest {
  /** The envelope without its payload, which may have to be sent as a file. */
  request: Envelope
  payload?: unknown
  /** The policy that the gateway is asked to complete from its label, for a request that has none. */
  headers: Record<string, string>
}

const OPTIONS = [
  'method',
  'headers',
  'body',
  'sovereignty',
  'timeout',
  'attributes',
  'dataSubject',
  'sealFor',
  'signal',
]

/** `target` is `TOPIC/PATH?QUERY`. A caller that signs or seals must give the whole policy. */
export function prepareRequest(target: string, options: CallOptions, needsWholePolicy: boolean): PreparedRequest {
  if (typeof target !== 'string' || !/^[^/?]/.test(target) || /^https?:\/\//i.test(target))
    throw invalidField('target', "must be a topic and a path, such as 'pricing/quote?sku=1'.")
  refuseUnknown(options, OPTIONS, 'the options')
  const { body, method = body === undefined ? 'GET' : 'POST', sovereignty = {}, timeout, attributes } = options
  refuseUnknown(sovereignty, ['classification', 'residency', 'model_class'], 'sovereignty')
  if (timeout !== undefined && !(Number.isInteger(timeout) && timeout >= 1 && timeout <= CALL_SECONDS.most))
    throw invalidField('timeout', `must be a whole number of seconds from 1 to ${CALL_SECONDS.most}.`)
  const [, topic = '', path = '', query = ''] = /^([^/?]*)([^?]*)\??(.*)$/s.exec(target) ?? []
  const encoded = (text: string): string => text.toWellFormed().replace(/[^!-~]+|#/g, encodeURIComponent)
  const http = {
    method: method.toUpperCase(),
    path: encoded(path),
    query: encoded(query),
    headers: withContentType(new Headers(options.headers), body),
  }
  refuseUnknownHeaders(http.headers, [], 'Use the options sovereignty, timeout and dataSubject.')
  const bytes = isExternal(body) ? undefined : encodePayload(body)[0]
  const payload = bytes?.length === 0 ? undefined : (bytes ?? body)
  if (payload) refuseBody(http.method)
  const policy = { ...sovereignty, ttl_seconds: timeout ?? (needsWholePolicy ? CALL_SECONDS.usual : undefined) }
  const request = createRequest(http, {
    topic,
    attributes,
    dataSubject: options.dataSubject,
    sovereignty: needsWholePolicy ? (policy as Sovereignty) : undefined,
  })
  const given = Object.entries(policy).filter(([, value]) => !needsWholePolicy && value !== undefined)
  const names: Record<string, string> = CALL_HEADERS.policy
  return { request, payload, headers: Object.fromEntries(given.map(([field, value]) => [names[field], String(value)])) }
}

export interface SentRequest {
  /** The request as it was sent, and before any sealing. */
  request: Envelope
  plain: Envelope
  digest: string
}

export interface Caller {
  id?: string
  gateway: string
  cards: CardSource
  sealer: Sealer
}

/** The beginning of the gateway's response: the reply's first line, or else a result that asks for the parts of a file. */
export interface ResponseStart extends BatchAnswer {
  /** `statedDigest` is the request's digest, according to the gateway. */
  reply?: { lines: ReplyLines; text: string; statedDigest: string }
}

export async function readResponseStart(
  response: Response,
  timeoutMs: number,
  signal?: AbortSignal,
): Promise<ResponseStart> {
  const { ok, body, headers } = response
  if (ok && body) {
    const [lines, statedDigest] = [new ReplyLines(body, timeoutMs, signal), headers.get(CALL_HEADERS.digest) ?? '']
    return { results: [], receipts: [], reply: { lines, text: (await lines.next()) ?? '', statedDigest } }
  }
  const answer = await readAnswer(response)
  if (Array.isArray(answer.results)) return answer as unknown as BatchAnswer
  const failure = failureOf(response, answer)
  throw headers.has(CALL_HEADERS.error) ? failure : retryableIfProxy(response, failure)
}

/** The lines of the gateway's response: the pieces of the reply, and then a problem document if the reply broke off. */
class ReplyLines {
  readonly #source: ReturnType<typeof readerOf>
  #rest: Uint8Array = new Uint8Array()

  constructor(
    body: ReadableStream<Uint8Array>,
    private readonly timeoutMs: number,
    private readonly signal?: AbortSignal,
  ) {
    this.#source = readerOf(body)
    signal?.addEventListener('abort', this.close)
  }

  readonly close = (): void => {
    this.signal?.removeEventListener('abort', this.close)
    void this.#source.return()
  }

  /** Call after the last piece. Reading to the end lets the connection be used again. */
  async finish(): Promise<void> {
    await this.next().catch(() => undefined)
    this.close()
  }

  /** Undefined at the end of the response. */
  async next(): Promise<string | undefined> {
    const parts: Uint8Array[] = []
    const cancel = systemClock.after(this.timeoutMs, this.close)
    try {
      for (let size = 0; size <= MAX_ENCODED_BYTES.json; ) {
        const end = this.#rest.indexOf(0x0a)
        const part = end < 0 ? this.#rest : this.#rest.subarray(0, end)
        parts.push(part)
        size += part.length
        const { done, value } =
          end < 0 ? await this.#source.next() : { done: true, value: this.#rest.subarray(end + 1) }
        this.signal?.throwIfAborted()
        this.#rest = value ?? new Uint8Array()
        if (done) return size > 0 ? decodeText(joined(parts)) : undefined
      }
      throw tooLarge(MAX_ENCODED_BYTES.json)
    } finally {
      cancel()
    }
  }
}

/**
 * Builds the response to a call from the first line of its reply. Reading the body fails unless every piece verifies,
 * including the last.
 */
export async function responseTo(
  asked: SentRequest,
  text: string,
  lines: ReplyLines,
  caller: Caller,
): Promise<CallResponse> {
  const first = await verifiedPiece(text, 0, asked, caller)
  async function* chunks(): AsyncGenerator<Uint8Array> {
    for (let [piece, index] = [first, 1]; ; index++) {
      yield payloadOf(piece.plain)
      if (piece.isLast) return
      const line = await lines
        .next()
        .catch((error: unknown) => (error instanceof TypeError ? undefined : Promise.reject(error)))
      if (line === undefined)
        throw new Refusal('reply-broken', 'The connection to the gateway ended before the reply did.')
      if (line.startsWith('{"type":')) throw failureOf({ status: 502, headers: new Headers() }, objectIn(utf8(line)))
      piece = await verifiedPiece(line, index, asked, caller)
      if (piece.origin !== first.origin) throw unexpected('has pieces from two origins')
      if (piece.isLast) await lines.finish()
    }
  }
  if (first.isLast) await lines.finish()
  const stream = first.isLast ? undefined : () => ({ chunks: chunks(), cancel: lines.close })
  const target = { ...requestIn(asked.plain), topic: asked.plain.meta.topic }
  return Object.assign(responseOf(first.plain, target, stream), { envelope: first.envelope })
}

/** Throws unless `text` is the piece at `index` of the reply to this request, and our gateway addressed it to us. */
async function verifiedPiece(
  text: string,
  index: number,
  { request, digest }: SentRequest,
  { id, gateway, cards, sealer }: Caller,
): Promise<{ envelope: Envelope; plain: Envelope; origin: string; isLast: boolean }> {
  const message = await cards.withNewest((trust) => verifyReceived(text, trust, gateway, id))
  const envelope = message.envelope as Envelope
  const piece = pieceOf(message.messageId)
  const origin = message.hops[0]?.identity ?? ''
  if (
    message.derivedFrom !== digest ||
    piece?.request !== digest ||
    envelope.meta.causation_id !== request.meta.message_id
  )
    throw unexpected('is to another request')
  if (piece.index !== index) throw unexpected('has its pieces out of order')
  const readers = readersOf(request)
  if (readers && !isSealed(envelope))
    throw new Refusal('seal-required', "The reply to a sealed request is not sealed. Tell the service's operator.")
  // Anyone can seal a reply for us, including a gateway. So the reply must come from a reader of the request.
  if (readers && !readers.includes(origin)) throw unexpected('is not from a reader of the request')
  const plain = isSealed(envelope) ? plainCall(envelope, await sealer.open(envelope)) : envelope
  return { envelope, plain, origin, isLast: piece.isLast }
}

function unexpected(problem: string): Refusal {
  return new Refusal('unexpected-reply', `The reply ${problem}. Tell the gateway's operator.`)
}
