// When the first envelope in a queue keeps failing, either that envelope is bad or the peer is down. This finds out
// which, by offering the peer a later envelope. If the peer accepts it, the envelopes that had to precede it are
// parked, because they could now only arrive out of order. A peer may have recovered between the two attempts, and
// those envelopes may be good. So an offer overtakes as few as it can, the gap is kept short, and offers are rare.
import { sha256 } from '#primitives'
import type { Clock } from '../../base/clock.js'
import { Refusal } from '../../base/refusal.js'
import { partitionKeyIn } from '../../envelope/stored-attributes.js'
import type { Outgoing } from '../delivery/feed.js'
import { retryAfterOf } from '../delivery/retry.js'
import type { Attempt } from '../delivery/scheduler.js'
import { type Report, refusedAs, type Suspicion } from '../delivery/transport.js'
import type { LinkFeed } from './link-feed.js'

/**
 * Later envelopes are offered once the first has failed for `afterMs`. On average there is at most one offer in
 * `everyMs`, and the gaps take at most `share` of the time. A gap counts once for each envelope that its offer overtakes.
 */
const OFFER_LIMITS: Record<Suspicion['likely'], { afterMs: number; everyMs: number; share: number }> = {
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

/** Envelopes that are sent one after another. */
export interface Line {
  feed: Pick<LinkFeed, 'send' | 'settle'>
  attempt: Attempt
  /** The first envelope after this position that may be sent. */
  next(after: number): Promise<Outgoing | undefined>
}

interface Probe {
  item: Outgoing
  entry: Waiting
  /** The positions of the queued envelopes that had to precede it. */
  overtakes: number[]
}

interface Offer {
  first: Report
  later?: Report
  gapMs: number
}

/** A queued envelope. It must keep its order with every other that has its topic or its lane. */
interface Waiting {
  position: number
  topic: string
  lane: string
  hasFailed?: boolean
}

export class Overtaking {
  /** The head of the line, as far as it has been read. */
  #waiting: Waiting[] = []
  /** The positions that failed before the peer accepted another envelope. One that fails again is parked. */
  #suspects: number[] = []
  /**
   * The waiting time that earlier offers have used up. The next offer is due once the failure has lasted that much
   * longer.
   */
  #spentMs = 0
  #hasHung = false

  /** `choices` is how many untried envelopes are compared for each offer. */
  constructor(
    private readonly clock: Clock,
    private readonly choices = 1,
  ) {}

  /** Whether this holds state that a single round could not rebuild after a restart. */
  get hasFindings(): boolean {
    return this.#suspects.length > 0 || this.#hasHung
  }

  /**
   * Decides what follows from a report on the first envelope, which has been failing for `failingMs`. Returns the
   * report to act on.
   */
  async judge(line: Line, head: Outgoing, report: Report, failingMs = 0): Promise<Report> {
    // A counted failure needs no test, because the envelope is parked when its attempts run out.
    if (report.pauseMs) return report
    const { suspect } = report
    if (suspect && this.#suspects.includes(head.position)) return refusedAs(suspect.code, head)
    this.#suspects = []
    if (suspect) return this.#round(line, head, report, suspect, failingMs)
    this.#startOver()
    return report
  }

  async #round(
    line: Line,
    head: Outgoing,
    failed: Report,
    { likely, code }: Suspicion,
    failingMs: number,
  ): Promise<Report> {
    const { afterMs, everyMs, share } = OFFER_LIMITS[likely]
    const end = this.clock.elapsed() + ROUND_MS
    let report = failed
    while (failingMs >= afterMs + this.#spentMs && this.clock.elapsed() < end) {
      const probe = await this.#nextToOffer(line, head)
      if (!probe) break
      const { item, entry, overtakes } = probe
      // After a `Retry-After` the first envelope is not sent again. The attempt that has just failed stands for it.
      const { first, later, gapMs } = retryAfterOf(report.failure)
        ? { first: report, later: await line.feed.send([item], false, line.attempt.signal), gapMs: 0 }
        : await this.#offerBehind(line, head.position, item)
      // Only a delivery shows that the peer is up. A proxy may refuse an envelope while the peer is down.
      if (later?.settlements.some(({ delivered }) => delivered.length > 0)) {
        const isAnswered = first.settlements.length > 0
        const overtaken = overtakes.filter((position) => position !== head.position || !isAnswered)
        // One commit records both, so that a restart cannot send what the offer has overtaken.
        await line.feed.settle([
          ...later.settlements,
          { delivered: [], refused: overtaken.map((each) => [each, code]) },
        ])
        this.#suspects = isAnswered
          ? []
          : this.#waiting.flatMap(({ position, hasFailed }) => (hasFailed ? position : []))
        this.#startOver()
        if (overtaken.includes(head.position)) return refusedAs(code, head)
        return first.suspect && !retryAfterOf(first.failure) ? TRY_AGAIN : first
      }
      if (later?.settlements.length) await line.feed.settle(later.settlements)
      if (!first.suspect || !later) return this.judge(line, head, first)
      if (later.failure && !later.suspect) return this.judge(line, head, later)
      entry.hasFailed = true
      const riskMs = gapMs * overtakes.length
      this.#spentMs += Math.max(everyMs, riskMs / share, retryAfterOf(later.failure) * WAITS_AFTER_OFFER)
      this.#hasHung ||= gapMs > ROUND_MS
      report = retryAfterOf(later.failure) > retryAfterOf(first.failure) ? later : first
      if (retryAfterOf(report.failure)) break
    }
    return report
  }

  /**
   * Chooses the untried envelope that would overtake the fewest, and only ones that have failed. So the offers move
   * down the line, and get past several bad envelopes in a row. At the end of the line they start again.
   */
  async #nextToOffer(line: Line, head: Outgoing): Promise<Probe | undefined> {
    const behind = this.#waiting.filter(({ position }) => position > head.position)
    const all: Waiting[] = [{ ...waitingOf(head), hasFailed: true }, ...behind]
    this.#waiting = all
    const untried = (): Waiting[] => all.filter(({ hasFailed }) => !hasFailed)
    for (;;) {
      while (untried().length < this.choices) {
        const { position: last } = all.at(-1) as Waiting
        const item = await line.next(last)
        if (!item || item.position <= last) break
        all.push(waitingOf(item))
      }
      if (untried().length === 0) for (const each of all.slice(1)) each.hasFailed = false
      const [best] = untried()
        .slice(0, this.choices)
        .map((entry) => ({ entry, before: all.filter((each) => mustPrecede(each, entry)) }))
        .filter(({ before }) => before.every(({ hasFailed }) => hasFailed))
        .sort((a, b) => a.before.length - b.before.length)
      if (!best) return undefined
      const { entry, before } = best
      const item = await line.next(entry.position - 1)
      if (item?.position === entry.position) return { item, entry, overtakes: before.map(({ position }) => position) }
      // Everything from the entry up to that item has gone.
      const index = all.indexOf(entry)
      const end = item ? all.findIndex(({ position }, at) => at > index && position >= item.position) : -1
      all.splice(index, (end < 0 ? all.length : end) - index)
    }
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
    // The first request may have been lost while the peer was down, so its answer is not waited for.
    if (!later.failure) abort.abort(new Refusal('timeout', 'A later envelope was answered first.'))
    return { first: await pending, later, gapMs }
  }

  #startOver(): void {
    this.#waiting = []
    this.#spentMs = 0
    this.#hasHung = false
  }
}

/** A key is content and may be long, so only its hash is kept. No topic has a space, so the two cannot clash. */
export function laneOf({ topic, text }: Outgoing): string {
  const key = partitionKeyIn(text)
  return key === undefined ? topic : `key ${sha256(key)}`
}

function waitingOf(item: Outgoing): Waiting {
  return { position: item.position, topic: item.topic, lane: laneOf(item) }
}

function mustPrecede(one: Waiting, other: Waiting): boolean {
  return one.position < other.position && (one.topic === other.topic || one.lane === other.lane)
}
