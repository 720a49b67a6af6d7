// Sends one peer's envelopes over a link with each topic as its own ordering key, so that a failing topic holds up no
// other. A lane is the part of the feed that has one key.

import type { Outgoing } from '../delivery/feed.js'
import { retryAfterOf } from '../delivery/retry.js'
import type { Attempt, Outcome, Sender } from '../delivery/scheduler.js'
import { type LinkFeed, STAY_AWAKE_MS } from './link-feed.js'
import { Overtaking } from './overtaking.js'

/** The feed is read no further while this many lanes are waiting. */
const MAX_LANES = 10_000

/** The key of the attempts that read the feed and sort it into lanes. */
const READ = 'read'

/** It holds only positions, because the policy is checked again just before each envelope is sent. */
interface Lane {
  topic: string
  positions: number[]
  overtaking?: Overtaking
  /** The value of `#answers` when the lane last failed. */
  answers?: number
}

export class LaneSender implements Sender<Lane | typeof READ> {
  readonly type = 'envelope'
  readonly width: number
  /** By topic. A lane moves to the end after each attempt, so that the lanes take turns. */
  readonly #lanes = new Map<string, Lane>()
  #readTo = 0
  /** How many envelopes the peer has taken or refused. */
  #answers = 0

  /** `ordered` is the sender that has the feed while lanes cannot be used. */
  constructor(
    private readonly feed: LinkFeed,
    private readonly ordered: { isDraining: boolean },
  ) {
    this.width = feed.options.sink.capacity.lanes ?? 1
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
      if (key !== READ && this.#lanes.delete(key.topic) && key.positions.length > 0) this.#lanes.set(key.topic, key)
    }
  }

  async #read(attempt: Attempt): Promise<Outcome> {
    const page = await this.feed.readSmall(this.#readTo, 64, attempt)
    this.#readTo = page.position
    for (const { topic, position } of page.items) {
      const lane = this.#lanes.get(topic) ?? { topic, positions: [] }
      this.#lanes.set(topic, lane)
      lane.positions.push(position)
    }
    return 'done'
  }

  /** The first envelope is parked only if the peer accepts a later envelope of the same lane. */
  async #sendFirst(lane: Lane, attempt: Attempt): Promise<Outcome> {
    const { feed } = this
    const next = (after: number): Promise<Outgoing | undefined> => this.#next(lane, after, attempt)
    const item = await next(0)
    if (!item) return 'done'
    const first = await feed.send([item], false, attempt.signal)
    if (first.suspect) lane.overtaking ??= new Overtaking(feed.options.clock)
    const report =
      (await lane.overtaking?.judge({ feed, attempt, next }, item.position, first, attempt.failingMs)) ?? first
    if (report.suspect && !attempt.isStopping) return this.#failed(lane, report.failure)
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
  #failed(lane: Lane, failure: unknown): Outcome {
    if ((lane.answers ?? this.#answers) === this.#answers) this.feed.down(failure)
    lane.answers = this.#answers
    return { retryAfterMs: Math.min(retryAfterOf(failure), this.feed.options.sink.patienceMs) }
  }
}
