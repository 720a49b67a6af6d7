// Sends one peer's envelopes over a link, in the order of its feed and with several batches in flight.

import { sum } from '../../base/collections.js'
import { GREETING_MS } from '../../evidence/greeting.js'
import type { Outgoing } from '../delivery/feed.js'
import type { Attempt, Outcome, Sender } from '../delivery/scheduler.js'
import type { Report } from '../delivery/transport.js'
import { type LinkFeed, STAY_AWAKE_MS } from './link-feed.js'
import { type Line, Overtaking } from './overtaking.js'

/** How far behind a failing envelope the sender looks for a probe of another topic. */
const PROBE_CHOICES = 32

interface SentBatch {
  items: Outgoing[]
  abort: AbortController
  report: Promise<Report>
}

/** The whole feed is one ordering key. An attempt lasts until the feed is drained or a batch has failed. */
export class LinkSender implements Sender<string> {
  readonly type = 'envelope'
  isDraining = false
  #drainedTo = -1
  /** `PeerState.lacked` when the feed was last read from its start. It changes when lost envelopes are queued again. */
  #lacked?: string
  /** By `Clock.elapsed`. */
  #greetAt = 0
  #pausedUntil = 0
  readonly #overtaking: Overtaking

  constructor(private readonly feed: LinkFeed) {
    this.#overtaking = new Overtaking(feed.options.clock, PROBE_CHOICES)
  }

  get holdMs(): number {
    return Math.max(this.feed.holdMs, this.#pausedUntil - this.feed.options.clock.elapsed())
  }

  get dueIn(): number {
    const times = [this.feed.retryIn, this.#greetIn, this.#overtaking.hasFindings ? STAY_AWAKE_MS : 0]
    return Math.min(...times.filter((ms) => ms > 0))
  }

  keys(): string[] {
    const { feed } = this
    const isDue = feed.maySend && !feed.usesLanes && (this.#hasWork(this.#drainedTo) || this.#greetIn <= 0)
    return isDue ? [feed.options.peer] : []
  }

  hurry(): void {
    if (this.feed.status?.error) this.#greetAt = 0
  }

  async send(_: string, attempt: Attempt): Promise<Outcome> {
    const unsettled: SentBatch[] = []
    const abortAll = (): void => {
      for (const { abort } of unsettled) abort.abort()
    }
    attempt.signal.addEventListener('abort', abortAll)
    this.isDraining = true
    const failed = await this.#drain(unsettled, attempt).catch((failure): Report => ({ settlements: [], failure }))
    await this.#abandon(unsettled)
    this.isDraining = false
    if (!failed || attempt.isStopping) return 'done'
    this.#greetAt = 0
    this.#pausedUntil = this.feed.options.clock.elapsed() + (failed.pauseMs ?? 0)
    return this.feed.down(failed.failure, failed.suspect !== undefined)
  }

  /** Shard 0 greets on an idle link too, so that the link's status stays up to date. */
  get #greetIn(): number {
    const { sink, index, clock } = this.feed.options
    return sink.greet && index === 0 ? this.#greetAt - clock.elapsed() : Number.POSITIVE_INFINITY
  }

  #hasWork(after: number): boolean {
    return this.feed.hasQueued(this.#isRewound ? 0 : after) || this.feed.retryIn <= 0
  }

  get #isRewound(): boolean {
    return JSON.stringify(this.feed.state.lacked) !== this.#lacked
  }

  /** Returns the report of a batch that has failed, if any has. */
  async #drain(unsettled: SentBatch[], attempt: Attempt): Promise<Report | undefined> {
    await this.#greet(attempt)
    for (let after = 0; ; ) {
      after = await this.#fillPipeline(unsettled, after, attempt)
      const [oldest] = unsettled
      if (!oldest) {
        this.#drainedTo = after
        return undefined
      }
      const report = await oldest.report
      unsettled.shift()
      if (report.failure || report.cutOff) await this.#abort(unsettled)
      const judged = await this.#settle(oldest.items, report, attempt)
      if (judged.failure) return judged
      // With nothing in flight, read from the start, to pick up whatever is still queued.
      if (unsettled.length === 0) after = 0
    }
  }

  /** Sends batches until no more may be in flight. Returns the last position that was read. */
  async #fillPipeline(unsettled: SentBatch[], from: number, attempt: Attempt): Promise<number> {
    const { feed } = this
    const { sink, outbox, peer, nextTurn } = feed.options
    const room = (): number => outbox.windowFor(peer) - sum(unsettled.map(({ items }) => items.length))
    let after = from
    while (!attempt.isStopping && feed.maySend && unsettled.length < sink.capacity.depth) {
      if (room() <= 0 || !this.#hasWork(after)) break
      await this.#greet(attempt)
      if (this.#isRewound) {
        this.#lacked = JSON.stringify(feed.state.lacked)
        after = await this.#abandon(unsettled)
      }
      const count = Math.max(Math.min(sink.capacity.count, room()), 1)
      const { items, position, exhausted } = await feed.read({ after, count, bytes: sink.capacity.bytes })
      // This page is out of date. Start again, so that a later batch does not overtake it.
      if (outbox.isStale(peer, items)) {
        after = await this.#abandon(unsettled)
        continue
      }
      const isTooLarge = !exhausted && items.length === 0 && position === after
      after = position
      if (items.length > 0) {
        const abort = new AbortController()
        if (attempt.signal.aborted) abort.abort()
        unsettled.push({ items, abort, report: feed.send(items, unsettled.length > 0, abort.signal) })
      }
      if (exhausted || (isTooLarge && unsettled.length > 0)) break
      await (isTooLarge ? feed.untilRoom(attempt) : nextTurn())
    }
    return after
  }

  async #greet({ signal }: Attempt): Promise<void> {
    const { sink, clock } = this.feed.options
    if (!sink.greet) return
    await sink.greet(signal)
    this.#greetAt = clock.elapsed() + GREETING_MS
    // A successful greeting does not clear an error while envelopes are waiting. Only a delivery does.
    if (!this.feed.status?.error || !this.#hasWork(0)) this.feed.up()
  }

  async #settle(items: Outgoing[], first: Report, attempt: Attempt): Promise<Report> {
    const { feed } = this
    const { outbox, peer, clock } = feed.options
    const line: Line = { feed, attempt, next: (after) => this.#next(after, attempt) }
    const failingMs = clock.now() - (feed.status?.suspectSince ?? clock.now())
    const report = await this.#overtaking.judge(line, items[0] as Outgoing, first, failingMs)
    if (report.settlements.length > 0) await feed.settle(report.settlements)
    if (report.failure) return report
    const answered = sum(report.settlements.map(({ delivered, refused }) => delivered.length + refused.length))
    if (answered < items.length) outbox.abandon(peer)
    if (answered > 0) feed.up()
    return report
  }

  async #next(from: number, attempt: Attempt): Promise<Outgoing | undefined> {
    for (let after = from; !attempt.isStopping; ) {
      const page = await this.feed.readSmall(after, 1, attempt)
      if (page.items.length > 0 || page.exhausted) return page.items[0]
      after = page.position
    }
    return undefined
  }

  /**
   * Aborts the batches in flight, since the peer would wait in vain for the failed batch before them. They are sent
   * again, and the peer treats any that it did commit as duplicates.
   */
  async #abort(unsettled: SentBatch[]): Promise<void> {
    for (const { abort } of unsettled) abort.abort()
    await Promise.all(unsettled.splice(0).map(({ report }) => report))
  }

  /** Gives up the batches in flight. Returns the position after which to read again. */
  async #abandon(unsettled: SentBatch[]): Promise<number> {
    await this.#abort(unsettled)
    this.feed.options.outbox.abandon(this.feed.options.peer)
    return 0
  }
}
