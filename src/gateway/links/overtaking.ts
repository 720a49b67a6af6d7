// Tells an envelope that a peer cannot take from a peer that is down, by offering it a later one. A peer that comes
// back between the two would get them out of order, so that gap is kept short, and rare.
import type { Clock } from '../../base/clock.js'
import { Refusal } from '../../base/refusal.js'
import type { Outgoing } from '../delivery/feed.js'
import type { Settlement } from '../delivery/settle.js'
import type { Report, Suspicion } from './connector.js'
import { waitAskedIn } from './retry.js'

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

/** A first envelope that hangs gets this lead. To wait out its timeout would leave the gap open for all of that. */
const HEAD_START_MS = 1000

/** A peer that asks for a wait on a later envelope too is left alone for this many such waits. */
const WAITS_AFTER_OFFER = 4

const TRY_AGAIN: Report = { settlements: [] }

/** Envelopes that must keep their order. */
export interface Line {
  /** The first that may be sent after this position. */
  next(after: number): Promise<Outgoing | undefined>
  send(item: Outgoing, signal?: AbortSignal): Promise<Report>
  settle(settlements: Settlement[]): Promise<void>
}

interface Offer {
  first: Report
  later?: Report
  gapMs: number
}

export class Overtaking {
  /** The envelope at this position has been taken, so a suspect one before it is parked. */
  #overtakenBy = 0
  /** How far the offers have got, so that a run of failing envelopes is got past too. */
  #offeredTo = 0
  /** How much of the time of failing has been used up by offers. */
  #spentMs = 0
  #hasHung = false

  constructor(
    private readonly line: Line,
    private readonly clock: Clock,
  ) {}

  /** Whether it knows something that one round after a restart would not find out again. */
  get hasFindings(): boolean {
    return this.#overtakenBy > 0 || this.#hasHung
  }

  /** What to make of a report on the first in line, which has been suspect for `failingMs`. */
  async judge(position: number, report: Report, failingMs: number): Promise<Report> {
    const { suspect } = report
    if (!suspect || position > this.#overtakenBy) this.#overtakenBy = 0
    if (!suspect) this.#startOver()
    else if (this.#overtakenBy > 0) return { settlements: [{ delivered: [], refused: [[position, suspect.code]] }] }
    return suspect ? this.#round(position, report, suspect, failingMs) : report
  }

  async #round(position: number, failed: Report, { likely }: Suspicion, failingMs: number): Promise<Report> {
    const { afterMs, everyMs, share } = PATIENCE[likely]
    const end = this.clock.elapsed() + ROUND_MS
    let report = failed
    while (failingMs >= afterMs + this.#spentMs && this.clock.elapsed() < end) {
      const item = await this.#nextToOffer(position)
      if (!item) break
      // A first envelope that was told to wait is not sent again, so its last try is the one just before.
      const { first, later, gapMs } = waitAskedIn(report)
        ? { first: report, later: await this.line.send(item), gapMs: 0 }
        : await this.#offerBehind(position, item)
      if (later?.settlements.length) await this.line.settle(later.settlements)
      if (!first.suspect || !later) return this.judge(position, first, 0)
      // A refusal shows nothing: a proxy may give one while the peer is down.
      if (later.settlements.some(({ delivered }) => delivered.length > 0)) {
        this.#startOver()
        this.#overtakenBy = item.position
        return waitAskedIn(first) ? first : TRY_AGAIN
      }
      if (later.failure && !later.suspect) return this.judge(position, later, 0)
      this.#offeredTo = item.position
      this.#spentMs += Math.max(everyMs, gapMs / share, waitAskedIn(later) * WAITS_AFTER_OFFER)
      this.#hasHung ||= gapMs > ROUND_MS
      report = waitAskedIn(later) > waitAskedIn(first) ? later : first
      if (waitAskedIn(report)) break
    }
    return report
  }

  async #nextToOffer(position: number): Promise<Outgoing | undefined> {
    const further = this.#offeredTo > position ? await this.line.next(this.#offeredTo) : undefined
    return further ?? this.line.next(position)
  }

  /** Sends the first again, and `item` as soon as that has failed or used up its lead. */
  async #offerBehind(position: number, item: Outgoing): Promise<Offer> {
    const { line, clock } = this
    const again = await line.next(position - 1)
    if (again?.position !== position) return { first: TRY_AGAIN, gapMs: 0 }
    const abort = new AbortController()
    const sentAt = clock.elapsed()
    const pending = line.send(again, abort.signal)
    const early = await new Promise<Report | undefined>((resolve) => {
      const cancel = clock.after(HEAD_START_MS, () => resolve(undefined))
      void pending.then(resolve).finally(cancel)
    })
    if (early && !early.suspect) return { first: early, gapMs: 0 }
    const gapMs = clock.elapsed() - sentAt
    const later = await line.send(item)
    // It may have been lost while the peer was down. Only a try after this one can tell.
    if (!later.failure) abort.abort(new Refusal('timeout', 'A later envelope was answered first.'))
    return { first: await pending, later, gapMs }
  }

  #startOver(): void {
    this.#offeredTo = this.#spentMs = 0
    this.#hasHung = false
  }
}
