// Sends one peer's envelopes over a link in lanes, so that a failing lane holds up no other. A lane is the part of the
// feed that has one partition key. Envelopes without a key share the lane of their topic.

import { ensure } from '../../base/collections.js'
import type { Outgoing } from '../delivery/feed.js'
import { retryAfterOf } from '../delivery/retry.js'
import type { Attempt, Outcome, Sender } from '../delivery/scheduler.js'
import type { Report } from '../delivery/transport.js'
import { type LinkFeed, STAY_AWAKE_MS } from './link-feed.js'
import { laneOf, Overtaking } from './overtaking.js'

/** The feed is read no further while this many lanes are waiting. */
const MAX_LANES = 10_000

/** The key of the attempts that read the feed and sort it into lanes. */
const READ = 'read'

/** It holds only positions, because the policy is checked again just before each envelope is sent. */
interface Lane {
  name: string
  positions: number[]
  overtaking?: Overtaking
  /** The value of `#answers` when the lane last failed. */
  answers?: number
}

export class LaneSender implements Sender<Lane | typeof READ> {
  readonly type = 'envelope'
  readonly width: number
  readonly retryWidth?: number
  /** By name. A lane moves to the end after each attempt, so that the lanes take turns. */
  readonly #lanes = new Map<string, Lane>()
  #readTo = 0
  /** How many envelopes the peer has taken or refused. */
  #answers = 0

  /** `ordered` is the sender that has the feed while lanes cannot be used. */
  constructor(
    private readonly feed: LinkFeed,
    private readonly ordered: { isDraining: boolean },
  ) {
    const { capacity, maxAttempts } = feed.options.sink
    this.width = capacity.lanes ?? 1
    // An envelope that crashes the peer fails the others in flight too. Retried together, all would run out of attempts.
    if (maxAttempts !== undefined) this.retryWidth = 1
  }

  get holdMs(): number {
    return this.feed.maySend ? this.feed.holdMs : Number.POSITIVE_INFINITY
  }

  get dueIn(): number | undefined {
    return this.#lanes.size > 0 ? STAY_AWAKE_MS : undefined
  }

  *keys(): Iterable<Lane | typeof READ> {
    if (!this.feed.usesLanes || this.ordered.isDraining) return
    yield* this.#lanes.values()
    if (this.#lanes.size < MAX_LANES && this.feed.hasQueued(this.#readTo)) yield READ
  }

  async send(key: Lane | typeof READ, attempt: Attempt): Promise<Outcome> {
    try {
      return await (key === READ ? this.#read(attempt) : this.#sendFirst(key, attempt))
    } catch (failure) {
      return attempt.isStopping ? 'done' : this.feed.down(failure)
    } finally {
      if (key !== READ && this.#lanes.delete(key.name) && key.positions.length > 0) this.#lanes.set(key.name, key)
    }
  }

  async #read(attempt: Attempt): Promise<Outcome> {
    const page = await this.feed.readSmall(this.#readTo, 64, attempt)
    this.#readTo = page.position
    for (const item of page.items) {
      const name = laneOf(item)
      ensure(this.#lanes, name, (): Lane => ({ name, positions: [] })).positions.push(item.position)
    }
    return 'done'
  }

  /** Only a later envelope of the same lane may show that the first envelope is bad. */
  async #sendFirst(lane: Lane, attempt: Attempt): Promise<Outcome> {
    const { feed } = this
    const next = (after: number): Promise<Outgoing | undefined> => this.#next(lane, after, attempt)
    const item = await next(0)
    if (!item) return 'done'
    const first = await feed.send([item], false, attempt.signal)
    if (first.suspect) lane.overtaking ??= new Overtaking(feed.options.clock)
    const report = (await lane.overtaking?.judge({ feed, attempt, next }, item, first, attempt.failingMs)) ?? first
    if (report.suspect && !attempt.isStopping) return this.#failed(lane, report)
    lane.answers = undefined
    if (report.failure) throw report.failure
    if (report.settlements.length === 0) return 'done'
    await feed.settle(report.settlements)
    lane.positions.shift()
    this.#answers++
    feed.up()
    return 'done'
  }

  /** The lane's first envelope after `after`. Drops the positions that are no longer queued. */
  async #next({ positions }: Lane, after: number, attempt: Attempt): Promise<Outgoing | undefined> {
    for (;;) {
      const index = positions.findIndex((each) => each > after)
      const position = positions[index]
      if (position === undefined) return undefined
      const page = await this.feed.readSmall(position - 1, 1, attempt)
      if (page.items[0]?.position === position) return page.items[0]
      const end = positions.findIndex((each) => each > position && each >= page.position)
      positions.splice(index, (end < 0 ? positions.length : end) - index)
      await this.feed.options.nextTurn()
    }
  }

  /**
   * Unless the peer has answered for another lane since this one last failed, the link counts as down, and a
   * `Retry-After` holds for all lanes.
   */
  #failed(lane: Lane, { failure, pauseMs }: Report): Outcome {
    if ((lane.answers ?? this.#answers) === this.#answers) this.feed.down(failure)
    lane.answers = this.#answers
    return { retryAfterMs: pauseMs ?? Math.min(retryAfterOf(failure), this.feed.options.sink.patienceMs) }
  }
}
