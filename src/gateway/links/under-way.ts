// Keeps the notice of an erasure from overtaking the envelope itself. A hub that got the notice first would keep its
// copy.
import type { Clock } from '../../base/clock.js'
import { Refusal } from '../../base/refusal.js'
import { CALL_TIMEOUT_MS } from '../../client/http.js'

interface Delivery {
  envelopes: { digest: string }[]
  ended: Promise<unknown>
  /**
   * By `Clock.elapsed`. If we aborted the request, the peer may be working on it until its timeout would have ended.
   */
  abortedUntil?: number
}

/** The envelopes that links have handed to one peer, until the peer has answered or the request has failed. */
export class UnderWay {
  readonly #deliveries = new Set<Delivery>()

  constructor(private readonly clock: Clock) {}

  add(envelopes: Delivery['envelopes'], request: Promise<unknown>, signal: AbortSignal): void {
    const until = this.clock.elapsed() + CALL_TIMEOUT_MS
    const end = (): void => {
      if (signal.aborted) delivery.abortedUntil = until
      else this.#deliveries.delete(delivery)
      for (const each of this.#deliveries)
        if ((each.abortedUntil ?? Number.POSITIVE_INFINITY) <= this.clock.elapsed()) this.#deliveries.delete(each)
    }
    const delivery: Delivery = { envelopes, ended: request.then(end, end) }
    this.#deliveries.add(delivery)
  }

  /**
   * Resolves once no envelope with these digests is in flight. Throws if the peer may still be handling an aborted
   * request for one.
   */
  async ended(digests: string[]): Promise<void> {
    const wanted = new Set(digests)
    const deliveries = [...this.#deliveries].filter(({ envelopes }) =>
      envelopes.some(({ digest }) => wanted.has(digest)),
    )
    await Promise.all(deliveries.map(({ ended }) => ended))
    if (deliveries.some(({ abortedUntil = 0 }) => abortedUntil > this.clock.elapsed()))
      throw new Refusal('busy', 'The hub may still be working on the envelope.', { retryAfter: 1 })
  }
}
