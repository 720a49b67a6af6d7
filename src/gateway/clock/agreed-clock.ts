// The time that the replicas of one gateway agree on. They share a ledger whose time never goes back. One fast clock
// would move that time ahead for all of them, and calls with a short timeout would seem to have expired.
import type { Clock } from '../../base/clock.js'
import { SKEW_MS } from '../../base/time.js'

/** Smaller differences are not corrected. Nor are those over `SKEW_MS`, which the timekeeper handles. */
const TOLERANCE_MS = 2000

/**
 * Reads this replica's clock, unless another replica's clock differs from it and is closer to the database's. Then it
 * follows that replica. The database only breaks the tie, because its own clock may be the wrong one.
 */
export class AgreedClock implements Clock {
  /** The database's time minus the machine's `elapsed`. */
  #databaseOffset = 0
  /** The `aheadMs` of the other replica whose clock is closest to the database's. */
  #bestOther = Number.POSITIVE_INFINITY

  constructor(
    private readonly own: Clock,
    private readonly machine: Pick<Clock, 'elapsed'>,
  ) {}

  /** How far this replica's own clock is ahead of the database's. */
  get aheadMs(): number {
    return Math.round(this.own.now() - this.machine.elapsed() - this.#databaseOffset)
  }

  /** What is added to this replica's own clock. */
  get correctionMs(): number {
    const { aheadMs } = this
    const difference = Math.abs(this.#bestOther - aheadMs)
    const isWorse = Math.abs(aheadMs) > Math.abs(this.#bestOther)
    return isWorse && difference > TOLERANCE_MS && difference <= SKEW_MS ? this.#bestOther - aheadMs : 0
  }

  /** Records a sample of the database's clock. A slow answer is ignored, because its timing is too uncertain. */
  sawDatabase(time: number, tookMs: number): void {
    if (tookMs < TOLERANCE_MS / 2) this.#databaseOffset = time - this.machine.elapsed()
  }

  /** The `aheadMs` of each other replica that is alive. */
  sawOthers(aheadMs: number[]): void {
    this.#bestOther = aheadMs.toSorted((a, b) => Math.abs(a) - Math.abs(b))[0] ?? Number.POSITIVE_INFINITY
  }

  now(): number {
    return this.own.now() + this.correctionMs
  }

  elapsed(): number {
    return this.own.elapsed()
  }

  after(ms: number, step: () => void): () => void {
    return this.own.after(ms, step)
  }
}
