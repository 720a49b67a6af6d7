// Sends a call's request to a service over HTTP, and submits the response as the reply, piece by piece.

import { fromBase64 } from '#primitives'
import { type Chunks, streamOf } from '../../base/bytes.js'
import { wait } from '../../base/clock.js'
import { merged } from '../../base/collections.js'
import { attempt, Refusal, reasonOf } from '../../base/refusal.js'
import { exchange } from '../../client/http.js'
import type { AnswerHead, Asked } from '../../client/network.js'
import { sendReply } from '../../client/send-reply.js'
import type { CallRequest } from '../../envelope/call.js'
import { CALL_HEADERS, callEnded, createReply, lengthIn, requestIn } from '../../envelope/call.js'
import { DATA_SUBJECT_HEADER, dataSubjectsOf, headerOfSubjects } from '../../envelope/data-subjects.js'
import type { Piece } from '../../envelope/pieces.js'
import { serviceUrl, withConfinedAddresses } from '../../envelope/reply-addresses.js'
import { contentOf } from '../../envelope/stamped/signing.js'
import type { Envelope } from '../../envelope/stamped/types.js'
import { MAX_PAYLOAD_BYTES } from '../../envelope/stamped/types.js'
import type { CallTransport } from '../../gateway/calls/call-sender.js'
import { askerOf } from '../../gateway/commit/call-state.js'
import type { Outgoing } from '../../gateway/delivery/feed.js'
import type { Report } from '../../gateway/delivery/transport.js'
import { refusedAs } from '../../gateway/delivery/transport.js'
import type { LinkContext, ShardIngress } from '../../gateway/links/connector.js'
import type { Sovereignty } from '../../sovereignty/policy.js'
import type { RequestRecord } from '../../store/records.js'
import { withAllowedTools } from '../../terms/mcp-reply.js'
import { toolRoutesOf } from '../../terms/terms.js'
import { jwtFor } from '../credential.js'
import { decoding } from '../decompress.js'
import type { ReplyMemory } from './reply-memory.js'

/** Failures that come before anything has been sent. */
const NOT_CONNECTED =
  /ECONNREFUSED|ENOTFOUND|EAI_AGAIN|E(HOST|NET)UNREACH|Connect Timeout|certificate|not speak TLS|Proxy response|HTTPS_PROXY/i

const BUSY_MS = 100

/** All calls share this error, because creating an Error for each would slow small calls. */
const CLOSED = callEnded()

export interface ServicePlan {
  url: string
  /** The value of the Authorization header, in place of our JWT. */
  credential?: string
}

/** One call, while it is with the service. */
interface Call {
  item: Outgoing
  record: RequestRecord
  envelope: Envelope
  request: CallRequest
  /** Aborts when the call closes before the exchange is over, or the link stops. */
  signal: AbortSignal
  /** Whether a piece of the reply has been admitted. */
  hasBegun?: boolean
  /** Whether the exchange with the service is over, so that there is nothing to abort. */
  isOver?: boolean
  /** Whether the call has closed in the store. */
  isClosed?: boolean
}

/** The service has answered, and its reply cannot go on. */
class UndeliverableReply extends Refusal {}

export class ServiceTransport implements CallTransport {
  readonly destination = 'hub'
  readonly capacity = { count: 1, bytes: 1 }

  constructor(
    private readonly context: LinkContext,
    private readonly plan: ServicePlan,
    private readonly shard: ShardIngress,
    private readonly memory: ReplyMemory,
  ) {}

  async sendCalls(items: Outgoing[], stopped: AbortSignal): Promise<Report> {
    const { clock, health } = this.context
    const item = items[0] as Outgoing
    const [record, envelope] = [item.request as RequestRecord, JSON.parse(item.text) as Envelope]
    const request = attempt(() => requestIn(envelope))
    if (request instanceof Refusal) return refusedAs(request.code, item)
    if (clock.now() >= record.policy.expires_at) return refusedAs('expired', item)

    const controller = new AbortController()
    const abort = (): void => controller.abort(CLOSED)
    const call: Call = { item, record, envelope, request, signal: controller.signal }
    // The store says when the call has timed out or has been cancelled. If the gateway stops, `stopped` follows.
    this.shard.awaitRead(record, Number.POSITIVE_INFINITY).then(
      () => {
        call.isClosed = true
        if (!call.isOver) abort()
      },
      () => undefined,
    )
    stopped.addEventListener('abort', abort)
    try {
      stopped.throwIfAborted()
      await this.#ask(call)
      return { settlements: [] }
    } catch (error) {
      if (call.signal.aborted && !stopped.aborted) return { settlements: [] }
      if (error instanceof UndeliverableReply || (error instanceof Refusal && error.code.startsWith('reply-')))
        return await this.#failReply(item, error.code)
      if (!stopped.aborted) health.down('service', error, this.shard.index)
      return call.hasBegun ? await this.#failReply(item, 'reply-broken') : refusedAs(codeFor(error, stopped), item)
    } finally {
      call.isOver = true
      stopped.removeEventListener('abort', abort)
    }
  }

  async #ask(call: Call): Promise<unknown> {
    const { envelope, request, signal } = call
    const { classification, residency, model_class, ttl_seconds } = envelope.sovereignty as Sovereignty
    const { policy } = CALL_HEADERS
    const subjects = headerOfSubjects(dataSubjectsOf(envelope))
    const ours = {
      ...(subjects && { [DATA_SUBJECT_HEADER]: subjects }),
      authorization: this.plan.credential ?? `Bearer ${jwtFor(this.context)}`,
      'accept-encoding': 'identity',
      [CALL_HEADERS.origin]: envelope.signed_by?.[0]?.identity ?? '',
      [policy.classification]: classification,
      [policy.residency]: residency,
      [policy.model_class]: model_class,
      [policy.ttl_seconds]: String(ttl_seconds),
    }
    const { body, length } = await this.#bodyOf(call)
    return exchange(this.context.network, serviceUrl(this.plan.url, request), {
      method: request.method,
      headers: merged(
        Object.fromEntries(request.headers),
        length ? merged(ours, { 'content-length': String(length) }) : ours,
      ),
      body,
      duplex: 'half',
      signal,
      relay: (head, chunks) => this.#reply(call, head, chunks),
    })
  }

  /** A file is read as the service takes it. It has a `length`, so that the service can tell if it breaks off. */
  async #bodyOf({ item, envelope }: Call): Promise<{ body: Asked['body']; length?: number }> {
    if (!item.file) return { body: envelope.payload ? fromBase64(envelope.payload) : undefined }
    const payload = await this.context.payload(item.digest, item.topic)
    async function* chunks(): Chunks {
      try {
        yield* payload.fetch([0, payload.size])
      } catch (error) {
        // A refusal would count as a request that never reached the service.
        throw new Error(`The request's file broke off. ${reasonOf(error)}`)
      }
    }
    const stream = streamOf(chunks())
    return { body: this.context.network.withLength?.(stream, payload.size) ?? stream, length: payload.size }
  }

  /** Admitting the first piece, or refusing it, also records that the request arrived. */
  async #reply(call: Call, head: AnswerHead, sent: AsyncIterable<Uint8Array>): Promise<void> {
    const { clock, health, setup } = this.context
    const { record, envelope, request } = call
    health.up('service', this.shard.index)
    const plain = decoding(head, sent)
    const toolRoutes = toolRoutesOf(setup().terms, askerOf(record), record)
    const body = toolRoutes ? withAllowedTools(plain, toolRoutes, request) : plain
    const { path, query } = request
    const headers = withConfinedAddresses(body.headers, { topic: record.topic, path, query, service: this.plan.url })
    const send = (bytes: Uint8Array, piece: Piece): Promise<void> => {
      call.isOver = piece.isLast
      const draft = { status: head.status, headers, body: bytes }
      const reply = attempt(() => createReply(envelope, record.digest, draft, piece, clock.now()))
      return this.#admit(call, reply)
    }
    const awaitRead = async (known: number): Promise<number> =>
      (await this.shard.awaitRead(record, known)).read ?? Promise.reject(new UndeliverableReply('call-timeout', ''))
    await sendReply(body.chunks[Symbol.asyncIterator](), {
      clock,
      streams: record.call.mayStream !== undefined,
      pieceBytes: MAX_PAYLOAD_BYTES,
      length: lengthIn(headers),
      sourceLength: lengthIn(head.headers),
      send,
      awaitRead,
      share: () => this.memory.share(),
    }).catch((error: unknown) => {
      throw error instanceof Refusal && error.code === 'envelope-too-large'
        ? new UndeliverableReply('reply-too-large', '')
        : error
    })
  }

  /** The service has already acted, so keep its response and retry while the store is unavailable. */
  async #admit(call: Call, piece: Envelope | Refusal): Promise<void> {
    if (piece instanceof Refusal)
      throw piece.code === 'envelope-too-large' ? piece : new UndeliverableReply('reply-invalid', '')
    for (; ; await wait(this.context.clock, BUSY_MS)) {
      call.signal.throwIfAborted()
      if (call.isClosed) return
      const admitted = await this.shard
        .admit([{ index: 0, body: contentOf(piece).text, encoding: 'json' }])
        .catch((error: Refusal) => {
          if (error.retryAfter === undefined || error.code === 'stopping') throw new UndeliverableReply(error.code, '')
        })
      const code = admitted?.results[0]?.code
      if (code) throw new UndeliverableReply(code, '')
      if (admitted) break
    }
    call.hasBegun = true
  }

  async #failReply({ digest, topic, position }: Outgoing, code: string): Promise<Report> {
    await this.shard.fail([{ digest, topic, code, by: this.context.setup().id, leg: 'reply' }])
    return { settlements: [{ proof: 'service', delivered: [position], refused: [] }] }
  }
}

function codeFor(error: unknown, stopped: AbortSignal): string {
  if (stopped.aborted) return 'outcome-unknown'
  return error instanceof Refusal || NOT_CONNECTED.test(reasonOf(error)) ? 'service-unreachable' : 'outcome-unknown'
}
