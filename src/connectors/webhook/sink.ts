import { attempt, Refusal } from '../../base/refusal.js'
import { exchange, isProxyFault, linkFailureOf, withTimeout } from '../../client/http.js'
import type { AnswerHead } from '../../client/network.js'
import { decode, signed } from '../../envelope/decode.js'
import type { Outgoing } from '../../gateway/delivery/feed.js'
import { type EnvelopeSink, type Report, refusedAs, type Suspicion } from '../../gateway/delivery/transport.js'
import type { CallContext } from '../../gateway/links/connector.js'
import { jwtFor } from '../credential.js'
import { cloudEvent } from './cloudevents.js'
import type { WebhookPlan } from './settings.js'
import { signatureHeaders } from './signature.js'

/** Statuses that refuse this envelope. After any other failure it is tried again. */
const REFUSES = new Set([400, 403, 409, 422])
const TOO_LARGE = new Set([413, 431])
/** Cloudflare answers with these in the hub's place when it gets no connection to the hub. */
const NOT_REACHED = new Set([521, 522, 523, 525, 526, 530])

const LIKELY_THE_ENVELOPE: Suspicion = { code: 'webhook-failed', likely: 'envelope' }
const LIKELY_THE_HUB: Suspicion = { code: 'webhook-failed', likely: 'peer' }

export class WebhookSink implements EnvelopeSink {
  readonly patienceMs = 3_600_000
  readonly capacity: EnvelopeSink['capacity']
  readonly maxAttempts?: number

  constructor(
    private readonly context: CallContext,
    private readonly plan: WebhookPlan,
  ) {
    this.capacity = { count: 1, bytes: 0, depth: 1, lanes: plan.concurrency }
    this.maxAttempts = plan.maxAttempts
  }

  async send(items: Outgoing[], _follows: boolean, outer: AbortSignal): Promise<Report> {
    const { clock, network } = this.context
    const item = items[0] as Outgoing
    const { text, digest, position } = item
    const content = attempt(() => this.#contentOf(text))
    if (content instanceof Refusal) return refusedAs('malformed', item)
    const headers = {
      ...content.headers,
      ...(await signatureHeaders(this.plan.secrets, digest, clock.now(), content.body)),
      authorization: `Bearer ${jwtFor(this.context)}`,
      'idempotency-key': digest,
    }
    let response: AnswerHead
    try {
      // The answer may echo the content, so its body is neither read nor logged.
      response = await withTimeout(
        (signal) =>
          exchange(network, new URL(this.plan.url), { method: 'POST', headers, body: content.body, signal }, 0),
        outer,
        clock,
      )
    } catch (failure) {
      return { settlements: [], failure, ...causeOf(failure) }
    }
    const { status } = response
    if (status >= 200 && status < 300)
      return { settlements: [{ proof: 'webhook', delivered: [position], refused: [] }] }
    if (REFUSES.has(status)) return refusedAs('webhook-refused', item)
    if (TOO_LARGE.has(status)) return refusedAs('envelope-too-large', item)
    const failure = linkFailureOf(response)
    // A proxy's status or a `Retry-After` points to trouble at the hub, and not in this envelope.
    const isCrash = status >= 500 && !isProxyFault(status) && failure.retryAfter === undefined
    const isFailedAttempt = failure.retryAfter === undefined && !NOT_REACHED.has(status)
    return { settlements: [], failure, suspect: isCrash ? LIKELY_THE_ENVELOPE : LIKELY_THE_HUB, isFailedAttempt }
  }

  #contentOf(text: string): { headers: Record<string, string>; body: Uint8Array | string } {
    if (this.plan.format === 'envelope') return { headers: { 'content-type': 'application/json' }, body: text }
    return cloudEvent(signed(decode(text, 'json', this.context.setup().trust)))
  }
}

/**
 * The likely cause of a request that got no response. If it never reached the hub, the envelope cannot be the cause.
 */
function causeOf(error: unknown): Pick<Report, 'suspect' | 'isFailedAttempt'> {
  if (!(error instanceof Error)) return {}
  // The hub accepted the connection and then dropped it, as happens when its handler crashes.
  if (['ECONNRESET', 'EPIPE'].includes((error as { code?: string }).code ?? ''))
    return { suspect: LIKELY_THE_ENVELOPE, isFailedAttempt: true }
  if (error instanceof Refusal && error.code === 'timeout') return { suspect: LIKELY_THE_HUB, isFailedAttempt: true }
  // Workers have one message for a connection that was dropped and one that was refused.
  return /connection lost/i.test(error.message) ? { suspect: LIKELY_THE_HUB } : causeOf(error.cause)
}
