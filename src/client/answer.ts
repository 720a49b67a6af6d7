// How a subscriber answers a call, and how it learns that the call has ended.

import { readerOf } from '../base/bytes.js'
import { systemClock } from '../base/clock.js'
import { merged } from '../base/collections.js'
import { Refusal, refuseUnknown } from '../base/refusal.js'
import type { ReplyDraft } from '../envelope/call.js'
import { callEnded, callRoleOf, createReply, lengthIn, withContentType } from '../envelope/call.js'
import { fetchedHeaders, wasDecoded } from '../envelope/fetched.js'
import type { Message } from '../envelope/message.js'
import type { Piece } from '../envelope/pieces.js'
import { isSealed } from '../envelope/sealed.js'
import { encodePayload } from '../envelope/stamped/compose.js'
import type { Envelope } from '../envelope/stamped/types.js'
import { MAX_PAYLOAD_BYTES } from '../envelope/stamped/types.js'
import type { Sealer } from './sealer.js'
import { sendReply } from './send-reply.js'

/** Sealing adds its own header, and the reply's headers, to a piece's payload. */
const SEALING_BYTES = 65_536

/** `read` is how many pieces the caller has read. It is absent once the call has ended. */
export interface CallProgress {
  read?: number
}

export interface ReplyContext {
  sealer: Sealer
  publish(envelope: Envelope, options: { sealFor?: string[] }): Promise<unknown>
  /** Makes a request to `/v1/calls/DIGEST`. */
  askAboutCall(method: 'GET' | 'DELETE', digest: string, query: Record<string, string>): Promise<CallProgress>
}

export class Answer {
  #ended?: AbortController
  #isSendingLast = false

  /** `streams` is true if the gateway has said that the reply may have several pieces. */
  constructor(
    private readonly request: Message,
    private readonly streams: boolean,
    private readonly context: ReplyContext,
  ) {}

  /**
   * Aborts if the call ends before our whole reply is sent. The first read of this property starts polling the gateway.
   */
  get signal(): AbortSignal {
    if (this.#ended) return this.#ended.signal
    const ended = new AbortController()
    this.#ended = ended
    if (callRoleOf(this.request) === 'request')
      this.#awaitRead(Number.MAX_SAFE_INTEGER).catch((error: Refusal) => {
        if (error.code === 'unexpected-reply' && !this.#isSendingLast) ended.abort(error)
      })
    return ended.signal
  }

  async send(answer: ReplyDraft | Response): Promise<void> {
    const { request, streams } = this
    const { sealer, publish, askAboutCall } = this.context
    if (callRoleOf(request) !== 'request')
      throw new Refusal('unexpected-reply', 'This envelope is no request. Reply only where `delivery.request` is set.')
    const { head, source, length } = await partsOf(answer)
    const sealFor = isSealed(request.envelope) || sealer.sealsAll ? [request.hops[0]?.identity ?? ''] : undefined
    let hasBegun = false
    let interrupt = (_: unknown): void => undefined
    const send = async (body: Uint8Array, piece: Piece): Promise<void> => {
      const envelope = createReply(request.envelope as Envelope, request.digest, merged(head, { body }), piece)
      this.#isSendingLast ||= piece.isLast
      await publish(envelope, { sealFor }).catch((error: Refusal) => {
        if (error.code !== 'cancelled') throw error
        // A refused piece may be the first sign that the caller has hung up.
        this.#ended ??= new AbortController()
        this.#ended.abort(callEnded())
        throw this.#ended.signal.reason
      })
      if (!piece.isLast && !hasBegun) this.signal.addEventListener('abort', () => interrupt(callEnded()))
      hasBegun = true
    }
    // A source that is silent must not keep us waiting after the call has ended.
    const next = (): Promise<IteratorResult<Uint8Array>> =>
      new Promise((resolve, reject) => {
        this.#ended?.signal.throwIfAborted()
        interrupt = reject
        source.next().then(resolve, reject)
      })
    const pieceBytes = MAX_PAYLOAD_BYTES - (sealFor && streams ? SEALING_BYTES : 0)
    try {
      const awaitRead = (known: number): Promise<number> => this.#awaitRead(known)
      await sendReply({ next }, { clock: systemClock, streams, pieceBytes, length, send, awaitRead })
    } catch (error) {
      source.return?.().catch(() => undefined)
      if (hasBegun) await askAboutCall('DELETE', request.digest, { topic: request.topic }).catch(() => undefined)
      throw error
    }
  }

  async #awaitRead(known: number): Promise<number> {
    const { digest, topic } = this.request
    for (;;) {
      const { read } = await this.context.askAboutCall('GET', digest, { topic, read: String(known) })
      if (read === undefined) throw callEnded()
      if (read > known) return read
    }
  }
}

async function partsOf(
  answer: ReplyDraft | Response,
): Promise<{ head: ReplyDraft; source: AsyncIterator<Uint8Array>; length?: number }> {
  if ('arrayBuffer' in Object(answer)) return partsOfResponse(answer as Response)
  refuseUnknown(answer, ['status', 'headers', 'body', 'sovereignty'], 'a reply')
  const { body, ...rest } = answer as ReplyDraft
  const headers = new Headers(rest.headers)
  const isStream = 'getReader' in Object(body) || Symbol.asyncIterator in Object(body)
  const [bytes] = isStream ? [] : encodePayload(body)
  // Without a body, this is the answer to HEAD.
  if (bytes?.length) headers.delete('content-length')
  const head = { ...rest, headers: isStream ? headers : withContentType(headers, body) }
  return {
    head,
    source: bytesOf(bytes ? [bytes].values() : iteratorOf(body)),
    length: bytes?.length ?? lengthIn(headers),
  }
}

async function partsOfResponse(response: Response): ReturnType<typeof partsOf> {
  const { status, url, body } = response
  const rest = body ? iteratorOf(body) : [].values()
  // Only the first bytes show whether `fetch` has decompressed the body.
  const first = url && response.headers.has('content-encoding') ? await rest.next() : undefined
  const start = (first?.value ?? new Uint8Array()) as Uint8Array
  if (url && status === 206 && wasDecoded(response.headers, start))
    throw new Refusal(
      'reply-invalid',
      'fetch has decompressed a part of a compressed file, so its bytes are lost. Fetch it without a Range header.',
    )
  const headers = url ? fetchedHeaders(response.headers, start) : response.headers
  return { head: { status, headers }, source: bytesOf(rest, first), length: lengthIn(headers) }
}

type Source = Iterator<unknown> | AsyncIterator<unknown>

function iteratorOf(body: unknown): Source {
  if ('getReader' in Object(body)) return readerOf(body as ReadableStream<Uint8Array>)
  return (body as AsyncIterable<unknown>)[Symbol.asyncIterator]()
}

/** Encodes each chunk as a payload is encoded. `first` has been read from the source already. */
function bytesOf(source: Source, first?: IteratorResult<unknown>): AsyncIterator<Uint8Array> {
  const peeked = first ? [first] : []
  return {
    async next() {
      const { done, value } = peeked.pop() ?? (await source.next())
      return done ? { done, value: undefined } : { value: encodePayload(value)[0] }
    },
    async return() {
      await source.return?.()
      return { done: true, value: undefined }
    },
  }
}
