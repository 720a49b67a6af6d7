// When the first envelope in a queue keeps failing, either that envelope is bad or the peer is down. This finds out
// which, by offering the peer a later envelope. A peer that recovers between the two attempts gets them out of order,
// so the gap between the attempts is kept short, and offers are rare.
import type { Clock } from '../../base/clock.js'
import { Refusal } from '../../base/refusal.js'
import type { Outgoing } from '../delivery/feed.js'
import { retryAfterOf } from '../delivery/retry.js'
import type { Attempt } from '../delivery/scheduler.js'
import type { Report, Suspicion } from '../delivery/transport.js'
import type { LinkFeed } from './link-feed.js'

/**
 * Later envelopes are offered once the first has failed for `afterMs`. On average there is at most one offer in
 * `everyMs`, and the gaps take at most `share` of the time.
 */
const PATIENCE: Record<Suspicion['likely'], { afterMs: number; everyMs: number; share: number }> = {
  envelope: { afterMs: 600, everyMs: 1000, share: 1 / 20 },
  peer: { afterMs: 20_000, everyMs: 10_000, share: 1 / 200 },
}

/** One failure is followed by offers for no longer than this. */
const ROUND_MS = 250

/**
 * How long a hanging first envelope is waited for before a later one is offered. Waiting for its timeout would make the
 * gap that long.
 */
const HEAD_START_MS = 1000

/** If the peer answers a later envelope with `Retry-After` too, the next offer waits this many times as long. */
const WAITS_AFTER_OFFER = 4

const TRY_AGAIN: Report = { settlements: [] }

/** Envelopes that must keep their order. */
export interface Line {
  feed: Pick<LinkFeed, 'send' | 'settle'>
  attempt: Attempt
  /** The first envelope after this position that may be sent. */
  next(after: number): Promise<Outgoing | undefined>
}

interface Offer {
  first: Report
  later?: Report
  gapMs: number
}

export class Overtaking {
  /** The peer has accepted the envelope at this position, so an earlier envelope that still fails is parked. */
  #overtakenBy = 0
  /** The last position offered. The next offer goes beyond it, to get past several bad envelopes in a row. */
  #offeredTo = 0
  /**
   * The waiting time that earlier offers have used up. The next offer is due once the failure has lasted that much
   * longer.
   */
  #spentMs = 0
  #hasHung = false

  constructor(private readonly clock: Clock) {}

  /** Whether this holds state that a single round could not rebuild after a restart. */
  get hasFindings(): boolean {
    return this.#overtakenBy > 0 || this.#hasHung
  }

  /**
   * Decides what follows from a report on the first envelope, which has been failing for `failingMs`. Returns the
   * report to act on.
   */
  async judge(line: Line, position: number, report: Report, failingMs = 0): Promise<Report> {
    // A counted failure needs no test, because the envelope is parked when its attempts run out.
    if (report.pauseMs) return report
    const { suspect } = report
    if (!suspect || position > this.#overtakenBy) this.#overtakenBy = 0
    if (!suspect) this.#startOver()
    else if (this.#overtakenBy > 0) return { settlements: [{ delivered: [], refused: [[position, suspect.code]] }] }
    return suspect ? this.#round(line, position, report, suspect, failingMs) : report
  }

  async #round(
    line: Line,
    position: number,
    failed: Report,
    { likely }: Suspicion,
    failingMs: number,
  ): Promise<Report> {
    const { afterMs, everyMs, share } = PATIENCE[likely]
    const end = this.clock.elapsed() + ROUND_MS
    let report = failed
    while (failingMs >= afterMs + this.#spentMs && this.clock.elapsed() < end) {
      const item = await this.#nextToOffer(line, position)
      if (!item) break
      // After a `Retry-After` the first envelope is not sent again. The attempt that has just failed stands for it.
      const { first, later, gapMs } = retryAfterOf(report.failure)
        ? { first: report, later: await line.feed.send([item], false, line.attempt.signal), gapMs: 0 }
        : await this.#offerBehind(line, position, item)
      if (later?.settlements.length) await line.feed.settle(later.settlements)
      if (!first.suspect || !later) return this.judge(line, position, first)
      // Only a delivery shows that the peer is up. A proxy may refuse an envelope while the peer is down.
      if (later.settlements.some(({ delivered }) => delivered.length > 0)) {
        this.#startOver()
        this.#overtakenBy = item.position
        return retryAfterOf(first.failure) ? first : TRY_AGAIN
      }
      if (later.failure && !later.suspect) return this.judge(line, position, later)
      this.#offeredTo = item.position
      this.#spentMs += Math.max(everyMs, gapMs / share, retryAfterOf(later.failure) * WAITS_AFTER_OFFER)
      this.#hasHung ||= gapMs > ROUND_MS
      report = retryAfterOf(later.failure) > retryAfterOf(first.failure) ? later : first
      if (retryAfterOf(report.failure)) break
    }
    return report
  }

  async #nextToOffer(line: Line, position: number): Promise<Outgoing | undefined> {
    const further = this.#offeredTo > position ? await line.next(this.#offeredTo) : undefined
    return further ?? line.next(position)
  }

  /** Sends the first envelope again, and sends `item` as soon as that attempt has failed or used up its head start. */
  async #offerBehind(line: Line, position: number, item: Outgoing): Promise<Offer> {
    const [{ clock }, { feed, attempt }] = [this, line]
    const again = await line.next(position - 1)
    if (again?.position !== position) return { first: TRY_AGAIN, gapMs: 0 }
    const abort = new AbortController()
    const sentAt = clock.elapsed()
    const pending = feed.send([again], false, AbortSignal.any([attempt.signal, abort.signal]))
    const early = await new Promise<Report | undefined>((resolve) => {
      const cancel = clock.after(HEAD_START_MS, () => resolve(undefined))
      void pending.then(resolve).finally(cancel)
    })
    if (early && (!early.suspect || early.pauseMs)) return { first: early, gapMs: 0 }
    const gapMs = clock.elapsed() - sentAt
    const later = await feed.send([item], false, attempt.signal)
    // The first request may have been lost while the peer was down. Only a new attempt can show that its envelope is
    // bad.
    if (!later.failure) abort.abort(new Refusal('timeout', 'A later envelope was answered first.'))
    return { first: await pending, later, gapMs }
  }

  #startOver(): void {
    this.#offeredTo = this.#spentMs = 0
    this.#hasHung = false
  }
}
