// Sends one peer's queue to a sink, in order, and retries for ever.

import { sum } from '../../base/collections.js'
import { CALL_TIMEOUT_MS } from '../../client/http.js'
import { GREETING_MS } from '../../evidence/greeting.js'
import type { PeerState } from '../../store/state.js'
import type { FeedQuery, Outgoing, Page } from '../delivery/feed.js'
import type { Outbox } from '../delivery/outbox.js'
import type { PeerHealth } from '../health.js'
import type { Runtime } from '../runtime.js'
import type { EnvelopeSink, Report } from './connector.js'
import { type InFlight, SMALL_REQUEST_BYTES } from './in-flight.js'
import { Lanes } from './lanes.js'
import { type Line, Overtaking } from './overtaking.js'
import { backoffAfter, waitAskedIn } from './retry.js'
import type { UnderWay } from './under-way.js'

/** A Worker's invocation may make only so many requests, so a long drain continues at the next tick. */
const REQUESTS_PER_TICK = 400

/** A Durable Object that is idle for 10 s forgets what it has in memory. */
const STAY_AWAKE_MS = 8000

export interface LinkSenderOptions extends Pick<Runtime, 'clock' | 'nextTurn' | 'wakeIn'> {
  peer: string
  via: string
  shard: number
  /** `Writer.losses` when the link started. A link is replaced when that changes. */
  losses: number
  sink: EnvelopeSink
  inFlight: InFlight
  underWay: UnderWay
  outbox: Pick<Outbox, 'forLink' | 'settle' | 'abandon' | 'retryIn' | 'isStale'>
  health: Pick<PeerHealth, 'observation' | 'up' | 'down'>
  state(): Pick<PeerState, 'tail' | 'queued' | 'lacked'>
}

interface SentBatch {
  items: Outgoing[]
  report: Promise<Report>
}

export class LinkSender {
  #abort = new AbortController()
  #running?: Promise<void>
  #drainedTo = -1
  /**
   * The value of `PeerState.lacked` when the queue was last read from its start. A change means that lost envelopes
   * were queued again.
   */
  #lacked?: PeerState['lacked']
  /** By `Clock.elapsed`. */
  #retryAt = 0
  #greetAt = 0
  #requests = 0
  readonly #line: Line = {
    next: (after) => this.#next(after),
    send: (item, signal) => this.#send([item], false, signal).report,
    settle: (settlements) => this.options.outbox.settle(this.options.peer, () => settlements, this.options.losses),
  }
  readonly #overtaking: Overtaking
  readonly #lanes?: Lanes
  /** Whether a single envelope may have caused the failure that ends this drain. */
  #isSuspect = false
  #stopping = false

  constructor(private readonly options: LinkSenderOptions) {
    this.#overtaking = new Overtaking(this.#line, options.clock)
    this.#lanes = this.#makeLanes()
    this.hurry()
  }

  /**
   * Milliseconds until `kick` must be called again. During a drain, this timer keeps a Durable Object from being
   * evicted.
   */
  get dueIn(): number {
    const { clock, sink, shard } = this.options
    if (this.#running) return CALL_TIMEOUT_MS
    // Shard 0 greets on an idle link too, so that the link's status stays up to date.
    const greeting = sink.greet && shard === 0 ? this.#greetAt - clock.elapsed() : Number.POSITIVE_INFINITY
    const work = this.#usableLanes?.dueIn ?? this.#workIn(this.#drainedTo)
    const due = Math.max(Math.min(work, greeting), this.#retryAt - clock.elapsed())
    const mustRemember = this.#overtaking.hasFindings || this.#lanes?.hasTrouble
    return mustRemember && Number.isFinite(due) ? Math.min(due, STAY_AWAKE_MS) : due
  }

  /** Cuts short our own backoff, but not a wait that the peer asked for. */
  hurry(): void {
    const { clock, health, via, shard, sink } = this.options
    const { holdUntil = 0, error } = health.observation(via, shard) ?? {}
    this.#retryAt = clock.elapsed() + Math.min(holdUntil - clock.now(), sink.patienceMs)
    if (error) this.#greetAt = 0
    this.#lanes?.hurry()
  }

  tick(): void {
    this.#requests = 0
    this.kick()
  }

  kick(): void {
    this.#lanes?.wake()
    if (this.#running || this.#stopping || this.#requests >= REQUESTS_PER_TICK || this.dueIn > 0) return
    this.#running = this.options
      .nextTurn()
      .then(() => this.#usableLanes?.drain() ?? this.#drain())
      .catch((failure: unknown) => this.#fail(failure))
      .finally(() => {
        this.#running = undefined
        this.kick()
        if (!this.#stopping) this.options.wakeIn(this.dueIn)
      })
  }

  /** Gives requests in flight `graceMs` to finish, so that their answers are not lost. */
  async stop(graceMs: number): Promise<void> {
    this.#stopping = true
    const cancel = this.options.clock.after(graceMs, () => this.#abort.abort())
    await this.#running
    cancel()
  }

  /**
   * The lanes, if they can be used now. While retries that an earlier kind of link left are pending, the whole queue is
   * sent in order instead.
   */
  get #usableLanes(): Lanes | undefined {
    const { outbox, peer } = this.options
    return this.#lanes && !Number.isFinite(outbox.retryIn(peer)) ? this.#lanes : undefined
  }

  #makeLanes(): Lanes | undefined {
    const { sink, health, via, shard } = this.options
    const { lanes: width = 1 } = sink.capacity
    if (width === 1) return undefined
    return new Lanes({
      ...this.options,
      ...this.#line,
      width,
      patienceMs: sink.patienceMs,
      read: (after, count) => this.#read(after, count),
      hasMore: (after) => this.#workIn(after) <= 0,
      maySend: () => !this.#stopping && this.#requests < REQUESTS_PER_TICK,
      up: () => health.up(via, shard),
      down: (failure) => health.down(via, failure, shard),
    })
  }

  #workIn(after: number): number {
    const { outbox, peer, state } = this.options
    return state().queued > 0 && (after < state().tail || this.#isRewound) ? 0 : outbox.retryIn(peer)
  }

  get #isRewound(): boolean {
    return JSON.stringify(this.options.state().lacked) !== JSON.stringify(this.#lacked)
  }

  async #drain(): Promise<void> {
    const { sink, outbox, peer, nextTurn } = this.options
    const unsettled: SentBatch[] = []
    let after = 0
    try {
      await this.#greet()
      for (;;) {
        const hasRoom = !this.#stopping && this.#requests < REQUESTS_PER_TICK && unsettled.length < sink.capacity.depth
        if (hasRoom && this.#workIn(after) <= 0) {
          await this.#greet()
          if (this.#isRewound) after = await this.#rewind(unsettled)
          const page = await outbox.forLink(peer, this.#queryAfter(after))
          // This page is out of date. Start again, so that a later batch does not overtake it.
          if (outbox.isStale(peer, page.items)) {
            after = await this.#rewind(unsettled)
            continue
          }
          const isTooLarge = !page.exhausted && page.items.length === 0 && page.position === after
          after = page.position
          if (page.items.length > 0) unsettled.push(this.#send(page.items, unsettled.length > 0))
          if (!page.exhausted && !(isTooLarge && unsettled.length > 0)) {
            await (isTooLarge ? this.#untilRoom() : nextTurn())
            continue
          }
        }
        const oldest = unsettled.shift()
        if (!oldest) break
        const report = await oldest.report
        if (report.failure || report.cutOff) await this.#abortAll(unsettled)
        await this.#settleBatch(oldest, report)
        // With nothing in flight, read from the start, to pick up whatever is still queued.
        if (unsettled.length === 0) after = 0
      }
      this.#drainedTo = after
    } finally {
      await this.#abortAll(unsettled)
      outbox.abandon(peer)
    }
  }

  async #rewind(unsettled: SentBatch[]): Promise<number> {
    this.#lacked = this.options.state().lacked
    await this.#abortAll(unsettled)
    this.options.outbox.abandon(this.options.peer)
    return 0
  }

  /** While the memory budget of all links is used up, only a small batch may be read. */
  #queryAfter(after: number): FeedQuery {
    const { sink, inFlight } = this.options
    const query: FeedQuery = { ...sink.capacity, after, only: 'queued' }
    return inFlight.isFull
      ? { ...query, bytes: Math.min(query.bytes, SMALL_REQUEST_BYTES), maxBytes: SMALL_REQUEST_BYTES }
      : query
  }

  async #untilRoom(): Promise<void> {
    const { inFlight, nextTurn } = this.options
    do {
      if (inFlight.isFull) await inFlight.released()
      await nextTurn()
    } while (inFlight.isFull && !this.#stopping)
  }

  async #greet(): Promise<void> {
    const { sink, clock, health, via, shard } = this.options
    if (!sink.greet) return
    await sink.greet(this.#abort.signal)
    this.#greetAt = clock.elapsed() + GREETING_MS
    // A successful greeting does not clear an error while envelopes are waiting. Only a delivery does.
    const { error } = health.observation(via, shard) ?? {}
    if (!error || this.#workIn(0) > 0) health.up(via, shard)
  }

  /** Reads up to `count` envelopes. A large envelope is read alone, once the memory budget has room for it. */
  async #read(after: number, count: number): Promise<Page> {
    const { outbox, peer } = this.options
    const size = { count, bytes: SMALL_REQUEST_BYTES }
    const page = await outbox.forLink(peer, { ...this.#queryAfter(after), ...size })
    if (page.items.length > 0 || page.exhausted) return page
    await this.#untilRoom()
    return outbox.forLink(peer, { after, only: 'queued', ...size })
  }

  async #next(from: number): Promise<Outgoing | undefined> {
    for (let after = from; !this.#stopping; ) {
      const page = await this.#read(after, 1)
      if (page.items.length > 0 || page.exhausted) return page.items[0]
      after = page.position
    }
    return undefined
  }

  #send(items: Outgoing[], follows: boolean, own?: AbortSignal): SentBatch {
    if (this.options.outbox.isStale(this.options.peer, items))
      return { items, report: Promise.resolve({ settlements: [], cutOff: true }) }
    // The next tick must not wait for a request that hangs in another lane.
    if (++this.#requests === REQUESTS_PER_TICK && this.#lanes) this.options.wakeIn(0)
    const signal = own ? AbortSignal.any([this.#abort.signal, own]) : this.#abort.signal
    const report = this.options.sink.send(items, follows, signal)
    this.options.underWay.add(items, report, signal)
    this.options.inFlight.add(sum(items.map(({ size }) => size)), report)
    return { items, report: report.catch((failure: unknown) => ({ settlements: [], failure })) }
  }

  /**
   * Aborts the batches in flight, since the peer would wait in vain for the failed batch before them. They are sent
   * again, and the peer treats any that it did commit as duplicates.
   */
  async #abortAll(unsettled: SentBatch[]): Promise<void> {
    if (unsettled.length === 0) return
    this.#abort.abort()
    await Promise.all(unsettled.splice(0).map(({ report }) => report))
    this.#abort = new AbortController()
  }

  async #settleBatch({ items }: SentBatch, report: Report): Promise<void> {
    const { outbox, peer, clock, health, via, shard } = this.options
    const { position } = items[0] as Outgoing
    const failingMs = clock.now() - (health.observation(via, shard)?.suspectSince ?? clock.now())
    const { settlements, failure, suspect } = await this.#overtaking.judge(position, report, failingMs)
    if (settlements.length > 0) await this.#line.settle(settlements)
    this.#isSuspect = suspect !== undefined
    if (failure) throw failure
    const answered = sum(settlements.map(({ delivered, refused }) => delivered.length + refused.length))
    if (answered < items.length) outbox.abandon(peer)
    if (answered > 0) health.up(via, shard)
  }

  #fail(failure: unknown): void {
    if (this.#stopping) return
    const { clock, health, sink, via, shard } = this.options
    const asked = Math.min(waitAskedIn({ failure }), sink.patienceMs)
    health.down(via, failure, shard, {
      holdUntil: asked > 0 ? clock.now() + asked : undefined,
      isSuspect: this.#isSuspect,
    })
    this.#isSuspect = false
    const outage = clock.now() - (health.observation(via, shard)?.since ?? 0)
    this.#retryAt = clock.elapsed() + Math.max(asked, backoffAfter(outage))
    this.#greetAt = 0
  }
}
