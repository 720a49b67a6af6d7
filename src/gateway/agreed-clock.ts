// The time that the replicas of one gateway agree on. They share a ledger whose time never goes back, so one fast clock
// would date it ahead for all, and every call with a shorter timeout would seem to have expired.
import type { Clock } from '../base/clock.js'
import { SKEW_MS } from '../base/time.js'

/** Clocks that differ by less are left alone. So are those that differ by over `SKEW_MS`, which the timekeeper stops. */
const TOLERANCE_MS = 2000

/**
 * This replica's clock, unless another replica's differs from it and is nearer to the database's. Then it is that one.
 * The database only breaks the tie, because its own clock may be the wrong one.
 */
export class AgreedClock implements Clock {
  /** The database's time, less the machine's `elapsed`. */
  #databaseOffset = 0
  /** How far ahead of the database's the best of the other replicas' clocks is. */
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

  /** The database's clock has just read `time`. An answer that took long says too little about when that was. */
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
