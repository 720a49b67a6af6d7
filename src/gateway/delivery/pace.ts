// A call bypasses the queue, but it would still wait while either gateway works through a full batch. So while a peer
// has calls in progress, its backlog is sent in small batches with pauses between them.
import { type Clock, wait } from '../../base/clock.js'
import type { FeedQuery } from './feed.js'

/** For how long after a call another is expected. */
const EXPECTED_MS = 250

const BATCH = { count: 16, bytes: 65_536, everyMs: 16 }

export class Pace {
  /** Both maps are keyed by peer, and hold times from `Clock.elapsed`. */
  readonly #calledAt = new Map<string, number>()
  readonly #readAt = new Map<string, number>()

  constructor(private readonly clock: Clock) {}

  sawCall(peer: string): void {
    this.#calledAt.set(peer, this.clock.elapsed())
  }

  /** If the peer had a call recently, waits for the next batch's turn and shrinks the query. */
  async of(peer: string, query: FeedQuery): Promise<FeedQuery> {
    const { clock } = this
    if (clock.elapsed() - (this.#calledAt.get(peer) ?? Number.NEGATIVE_INFINITY) > EXPECTED_MS) return query
    const rest = (this.#readAt.get(peer) ?? 0) + BATCH.everyMs - clock.elapsed()
    if (rest > 0) await wait(clock, rest)
    this.#readAt.set(peer, clock.elapsed())
    return { ...query, count: Math.min(query.count, BATCH.count), bytes: Math.min(query.bytes, BATCH.bytes) }
  }
}
