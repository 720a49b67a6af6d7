// Keeps word of an erasure from overtaking the envelope itself. A hub that is told first would keep its copy.
import type { Clock } from '../../base/clock.js'
import { Refusal } from '../../base/refusal.js'
import { CALL_TIMEOUT_MS } from '../../client/http.js'

interface Delivery {
  envelopes: { digest: string }[]
  ended: Promise<unknown>
  /** By `Clock.elapsed`. The peer may be working on a request that we broke off, for as long as we would have waited. */
  brokenOffUntil?: number
}

/** The envelopes that links have handed to one peer, until the peer has answered or the request has failed. */
export class UnderWay {
  readonly #deliveries = new Set<Delivery>()

  constructor(private readonly clock: Clock) {}

  add(envelopes: Delivery['envelopes'], request: Promise<unknown>, signal: AbortSignal): void {
    const until = this.clock.elapsed() + CALL_TIMEOUT_MS
    const end = (): void => {
      if (signal.aborted) delivery.brokenOffUntil = until
      else this.#deliveries.delete(delivery)
      for (const each of this.#deliveries)
        if ((each.brokenOffUntil ?? Number.POSITIVE_INFINITY) <= this.clock.elapsed()) this.#deliveries.delete(each)
    }
    const delivery: Delivery = { envelopes, ended: request.then(end, end) }
    this.#deliveries.add(delivery)
  }

  /** Resolves once none of these is under way any more. It throws if that cannot be known yet. */
  async ended(digests: string[]): Promise<void> {
    const wanted = new Set(digests)
    const deliveries = [...this.#deliveries].filter(({ envelopes }) =>
      envelopes.some(({ digest }) => wanted.has(digest)),
    )
    await Promise.all(deliveries.map(({ ended }) => ended))
    if (deliveries.some(({ brokenOffUntil = 0 }) => brokenOffUntil > this.clock.elapsed()))
      throw new Refusal('busy', 'The hub may still be working on the envelope.', { retryAfter: 1 })
  }
}
