// One peer's feed on one shard, as a link reads, sends and settles it. It also keeps the link's status.

import { sum } from '../../base/collections.js'
import type { PeerState } from '../../store/state.js'
import { changeItem, isWaiting } from '../commit/items.js'
import type { Transaction } from '../commit/transaction.js'
import type { FeedQuery, Outgoing, Page } from '../delivery/feed.js'
import type { OutboxContext } from '../delivery/outbox.js'
import { delayAfterAttempts, RETRY_MS, retryAfterOf } from '../delivery/retry.js'
import type { Attempt, Outcome } from '../delivery/scheduler.js'
import type { Settlement } from '../delivery/settle.js'
import { type EnvelopeSink, type Report, refusedAs } from '../delivery/transport.js'
import type { LinkObservation, PeerHealth } from '../health.js'
import { type InFlight, SMALL_REQUEST_BYTES } from './in-flight.js'
import type { UnderWay } from './under-way.js'

/** A Worker's invocation may make only so many requests, so a long backlog continues at the next tick. */
const REQUESTS_PER_TICK = 400

/** A Durable Object that is idle for 10 s forgets what it has in memory. */
export const STAY_AWAKE_MS = 8000

export interface LinkFeedOptions extends OutboxContext {
  peer: string
  via: string
  sink: EnvelopeSink
  inFlight: InFlight
  underWay: UnderWay
}

export class LinkFeed {
  #requests = 0
  /** By `Clock.elapsed`, the end of the peer's `Retry-After`. The link's status keeps it through a restart. */
  #holdUntil: number
  readonly #health: PeerHealth
  /** A link is replaced when the store rolls back, and must not settle positions of the new history. */
  readonly #losses: number

  constructor(readonly options: LinkFeedOptions) {
    const { clock, sink, health, peer, writer } = options
    this.#health = health.of(peer)
    this.#losses = writer.losses
    this.#holdUntil = clock.elapsed() + Math.min((this.status?.holdUntil ?? 0) - clock.now(), sink.patienceMs)
  }

  get state(): PeerState {
    return this.options.writer.peer(this.options.peer)
  }

  get status(): LinkObservation | undefined {
    return this.#health.observation(this.options.via, this.options.index)
  }

  get holdMs(): number {
    return this.#holdUntil - this.options.clock.elapsed()
  }

  get maySend(): boolean {
    return this.#requests < REQUESTS_PER_TICK
  }

  /** Milliseconds until parked envelopes are retried, or Infinity if there are none to retry. */
  get retryIn(): number {
    return this.options.outbox.retryIn(this.options.peer)
  }

  /** Lanes are not used while parked envelopes are retried, because those must be sent in the order of the feed. */
  get usesLanes(): boolean {
    return (this.options.sink.capacity.lanes ?? 1) > 1 && !Number.isFinite(this.retryIn)
  }

  tick(): void {
    this.#requests = 0
  }

  hasQueued(after: number): boolean {
    const { queued, tail } = this.state
    return queued > 0 && after < tail
  }

  /** While the memory budget of all links is used up, only a small batch is read. */
  read(query: Pick<FeedQuery, 'after' | 'count' | 'bytes'>): Promise<Page> {
    const { outbox, peer, inFlight } = this.options
    const small = inFlight.isFull && {
      bytes: Math.min(query.bytes, SMALL_REQUEST_BYTES),
      maxBytes: SMALL_REQUEST_BYTES,
    }
    return outbox.forLink(peer, { ...query, ...small, only: 'queued' })
  }

  /** Reads up to `count` envelopes. A large envelope is read alone, once the memory budget has room for it. */
  async readSmall(after: number, count: number, attempt: Attempt): Promise<Page> {
    const query = { after, count, bytes: SMALL_REQUEST_BYTES }
    const page = await this.read(query)
    if (page.items.length > 0 || page.exhausted) return page
    await this.untilRoom(attempt)
    return this.options.outbox.forLink(this.options.peer, { ...query, only: 'queued' })
  }

  async untilRoom(attempt: Attempt): Promise<void> {
    const { inFlight, nextTurn } = this.options
    do {
      if (inFlight.isFull) await inFlight.released()
      await nextTurn()
    } while (inFlight.isFull && !attempt.isStopping)
  }

  /** Never rejects. */
  async send(items: Outgoing[], follows: boolean, signal: AbortSignal): Promise<Report> {
    const { outbox, peer, sink, underWay, inFlight, wakeIn } = this.options
    if (outbox.isStale(peer, items)) return { settlements: [], cutOff: true }
    if (++this.#requests === REQUESTS_PER_TICK) wakeIn(0)
    const report = sink.send(items, follows, signal)
    underWay.add(items, report, signal)
    inFlight.add(sum(items.map(({ size }) => size)), report)
    return report
      .then((sent) => (sent.isFailedAttempt && !signal.aborted ? this.#countFailure(items[0] as Outgoing, sent) : sent))
      .catch((failure: unknown) => ({ settlements: [], failure }))
  }

  /** The count is stored on the feed's item, so that a restart does not reset it. */
  async #countFailure(sent: Outgoing, report: Report): Promise<Report> {
    const { peer, sink, writer } = this.options
    if (sink.maxAttempts === undefined) return report
    const count = async (tx: Transaction): Promise<number> => {
      const [item] = await tx.itemsAt(peer, [sent.position])
      const failures = (item?.failures ?? 0) + 1
      if (item && isWaiting(item)) changeItem(tx, undefined, item, { failures })
      return failures
    }
    const failures = await writer.submit(count, undefined, this.#losses)
    if (failures >= sink.maxAttempts) return refusedAs('attempts-exhausted', sent)
    return { ...report, pauseMs: Math.min(delayAfterAttempts(failures), RETRY_MS.envelope.most) }
  }

  settle(settlements: Settlement[]): Promise<void> {
    return this.options.outbox.settle(this.options.peer, () => settlements, this.#losses)
  }

  /** The answer to a request that was already in flight does not end a `Retry-After`. */
  up(): void {
    if (this.holdMs <= 0) this.#health.up(this.options.via, this.options.index)
  }

  /** `isSuspect` says that the envelope which was sent may have caused the failure. */
  down(failure: unknown, isSuspect = false): Outcome {
    const { clock, sink, via, index } = this.options
    const holdMs = Math.max(Math.min(retryAfterOf(failure), sink.patienceMs), this.holdMs)
    this.#holdUntil = clock.elapsed() + holdMs
    this.#health.down(via, failure, index, { holdUntil: holdMs > 0 ? clock.now() + holdMs : undefined, isSuspect })
    return { downForMs: clock.now() - (this.status?.since ?? 0) }
  }
}
