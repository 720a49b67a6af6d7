// Sends a call's request to a service over HTTP, and submits the response as the reply.

import { fromBase64 } from '#primitives'
import { wait } from '../../base/clock.js'
import { merged } from '../../base/collections.js'
import { attempt, Refusal, reasonOf } from '../../base/refusal.js'
import { exchange, withTimeout } from '../../client/http.js'
import type { Answered } from '../../client/network.js'
import { CALL_HEADERS } from '../../client/protocol.js'
import { type CallRequest, createReply, requestIn } from '../../envelope/call.js'
import { serviceUrl, withConfinedAddresses } from '../../envelope/reply-addresses.js'
import { type Envelope, MAX_PAYLOAD_BYTES } from '../../envelope/stamped/types.js'
import type { CallTransport } from '../../gateway/calls/call-sender.js'
import type { Outgoing } from '../../gateway/delivery/feed.js'
import { type Report, refusedAs } from '../../gateway/delivery/transport.js'
import type { LinkContext, ShardIngress } from '../../gateway/links/connector.js'
import { policyOf, type Sovereignty } from '../../sovereignty/policy.js'
import { jwtFor } from '../credential.js'
import { canDecompress, decompressed } from '../decompress.js'
import type { ReplyMemory, ReplyShare } from './reply-memory.js'

/** Failures that come before anything has been sent. */
const NOT_CONNECTED =
  /ECONNREFUSED|ENOTFOUND|EAI_AGAIN|E(HOST|NET)UNREACH|Connect Timeout|certificate|not speak TLS|Proxy response|HTTPS_PROXY/i

const BUSY_MS = 100

export class ServiceTransport implements CallTransport {
  readonly destination = 'hub'
  readonly capacity = { count: 1, bytes: 1 }

  constructor(
    private readonly context: LinkContext,
    private readonly url: string,
    private readonly shard: ShardIngress,
    private readonly memory: ReplyMemory,
  ) {}

  async sendCalls(items: Outgoing[], signal: AbortSignal): Promise<Report> {
    const share = this.memory.share()
    try {
      return await this.#call(items[0] as Outgoing, share, signal)
    } finally {
      share.release()
    }
  }

  async #call(item: Outgoing, share: ReplyShare, signal: AbortSignal): Promise<Report> {
    const { clock, health } = this.context
    const envelope = JSON.parse(item.text) as Envelope
    const request = attempt(() => requestIn(envelope))
    if (request instanceof Refusal) return refusedAs(request.code, item)
    const { expires_at } = policyOf(envelope.sovereignty as Sovereignty, envelope.meta.published_at_ns)
    if (clock.now() >= expires_at) return refusedAs('expired', item)

    let answer: Answered
    try {
      answer = await withTimeout(
        (inner) => this.#ask(request, envelope, share, inner),
        signal,
        clock,
        expires_at - clock.now(),
      )
    } catch (error) {
      if (error instanceof Refusal && error.code.startsWith('reply-')) return this.#failReply(item, error.code)
      const code = codeFor(error)
      // How long a call may take is its caller's choice, and says nothing of the service.
      if (code !== 'call-timeout' && !signal.aborted) health.down('service', error, this.shard.index)
      return refusedAs(code, item)
    }
    health.up('service', this.shard.index)
    return this.#reply(item, envelope, answer, expires_at)
  }

  async #ask(
    { method, path, query, headers }: CallRequest,
    envelope: Envelope,
    share: ReplyShare,
    signal: AbortSignal,
  ): Promise<Answered> {
    const { classification, residency, model_class, ttl_seconds } = envelope.sovereignty as Sovereignty
    const { policy } = CALL_HEADERS
    const ours = {
      authorization: `Bearer ${jwtFor(this.context)}`,
      'accept-encoding': 'identity',
      [CALL_HEADERS.origin]: envelope.signed_by?.[0]?.identity ?? '',
      [policy.classification]: classification,
      [policy.residency]: residency,
      [policy.model_class]: model_class,
      [policy.ttl_seconds]: String(ttl_seconds),
    }
    const body = envelope.payload ? fromBase64(envelope.payload) : undefined
    const sent = await exchange(
      this.context.network,
      serviceUrl(this.url, { path, query }),
      {
        method,
        headers: merged(Object.fromEntries(headers), ours),
        body,
        signal,
        isRelayed: true,
        onBytes: share.add,
      },
      MAX_PAYLOAD_BYTES,
    )
    share.complete()
    // A small compressed body may expand to the largest payload.
    if (sent.body?.length && canDecompress(sent)) await share.add(MAX_PAYLOAD_BYTES)
    const answer = await decompressed(sent, MAX_PAYLOAD_BYTES)
    const target = { topic: envelope.meta.topic, path, query, service: this.url }
    return merged(answer, { headers: withConfinedAddresses(answer.headers, target) })
  }

  /** Admitting a reply, or refusing it, also records that its request arrived. */
  async #reply(item: Outgoing, request: Envelope, answer: Answered, until: number): Promise<Report> {
    const { clock } = this.context
    const reply = answer.body && attempt(() => createReply(request, item.digest, answer))
    let code: string | undefined =
      reply instanceof Refusal && reply.code !== 'envelope-too-large' ? 'reply-invalid' : 'reply-too-large'
    // The service has already acted, so keep its response and retry while the store is unavailable.
    for (; reply && !(reply instanceof Refusal); await wait(clock, BUSY_MS)) {
      const admitted = await this.shard
        .admit([{ index: 0, body: JSON.stringify(reply), encoding: 'json' }])
        .catch((error: Refusal) => {
          if (error.retryAfter === undefined || error.code === 'stopping' || clock.now() >= until) throw error
        })
      code = admitted?.results[0]?.code
      if (admitted) break
    }
    return code === undefined ? { settlements: [] } : this.#failReply(item, code)
  }

  async #failReply({ digest, topic, position }: Outgoing, code: string): Promise<Report> {
    await this.shard.fail([{ digest, topic, code, by: this.context.setup().id, leg: 'reply' }])
    return { settlements: [{ proof: 'service', delivered: [position], refused: [] }] }
  }
}

function codeFor(error: unknown): string {
  if (error instanceof Refusal) return error.code === 'timeout' ? 'call-timeout' : 'service-unreachable'
  return NOT_CONNECTED.test(reasonOf(error)) ? 'service-unreachable' : 'outcome-unknown'
}
