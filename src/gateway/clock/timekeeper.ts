// Decides whether the clock can be trusted. A clock that is wrongly ahead would expire the backlog, and would put
// future dates in the ledger. A "step" is a forward jump of the clock.

import { type Clock, wait } from '../../base/clock.js'
import { merged } from '../../base/collections.js'
import { Refusal } from '../../base/refusal.js'
import { isoTime, SKEW_MS } from '../../base/time.js'
import { GREETING_MS } from '../../evidence/greeting.js'
import type { Snapshot } from '../../store/store.js'
import type { Log } from '../log.js'

/** A step up to this long may be downtime or sleep. A longer step must be confirmed by a partner or the operator. */
export const ABSENCE_MS = 7 * 86_400_000

/**
 * How long a shorter step must last before the new time is used for dates, and before it is used for erasure. The first
 * delay lets the partners that this gateway dials answer. The second lets the partners that dial in greet.
 */
const BEFORE_DATING_MS = 3000
const BEFORE_ERASING_MS = GREETING_MS + 5000

/** How long after a confirmation the ledger's time may still be reset. */
const CONFIRMED_MS = 60_000

interface ClockSample {
  time: number
  elapsed: number
}

interface Step {
  /** Both by `Clock.elapsed`. */
  since: number
  datableAt: number
  doubted: boolean
}

export class Timekeeper {
  /** The last trusted sample. The time should now be that sample plus the time elapsed since. */
  #trusted: ClockSample
  #step?: Step
  /** The latest sample, trusted or not. The monotonic clock is read only when the wall clock has moved from it. */
  #seen: ClockSample
  #confirmed?: ClockSample & { by: string }
  /** The trusted sample from before an unconfirmed step. A clock that returns to it has been corrected. */
  #beforeStep?: ClockSample
  #hasTurned = false
  /** The last unconfirmed step: the time just after it, and its length. */
  unproven?: { at: number; ms: number }

  /**
   * `aliveAt` is when the store was last written. Without `guarded`, the platform owns the clock and it is always
   * trusted.
   */
  constructor(
    private readonly self: string,
    private readonly clock: Clock,
    private readonly log: Log,
    private readonly guarded: boolean,
    aliveAt: number = clock.now(),
  ) {
    this.#trusted = this.#seen = { time: aliveAt, elapsed: clock.elapsed() }
    // At startup, a short wait would not tell downtime from a wrong clock, so the new time is used for dates at once.
    const step = this.#look()
    if (step) step.datableAt = step.since
  }

  /** Why nothing may be dated, sent or erased by the clock, if it is in doubt. */
  get doubt(): Refusal | undefined {
    if (!this.#look()?.doubted) return undefined
    return new Refusal(
      'clock-ahead',
      `The gateway's clock has jumped to ${isoTime(this.clock.now())}, from ${isoTime(this.#trusted.time)}. Set it right, or if it is right run \`stampgate clock confirm\`.`,
      { retryAfter: 5 },
    )
  }

  get mayErase(): boolean {
    return this.#look() === undefined
  }

  /** Who has recently confirmed the clock, if anyone has. */
  get confirmedBy(): string | undefined {
    if (!this.#confirmed) return undefined
    const { time, elapsed, by } = this.#confirmed
    const since = this.clock.elapsed() - elapsed
    return since < CONFIRMED_MS && Math.abs(this.clock.now() - time - since) < SKEW_MS ? by : undefined
  }

  /** Whether a step has begun, been corrected or been confirmed since the last call of this method. */
  takeTurn(): boolean {
    this.#look()
    const hasTurned = this.#hasTurned
    this.#hasTurned = false
    return hasTurned
  }

  /** Resolves with the time once it is safe to use. Throws while the clock is in doubt. */
  async now(): Promise<number> {
    for (let step = this.#look(); step; step = this.#look()) {
      if (step.doubted) throw this.doubt
      if (this.clock.elapsed() >= step.datableAt) break
      await wait(this.clock, 100)
    }
    return this.#seen.time
  }

  /** Treats the time since the last run as downtime. For a start at which no partner could confirm the clock. */
  takeGapAsStop(): void {
    this.unproven = undefined
  }

  /** Records that the operator, or a partner's signed time, has confirmed the clock. */
  confirm(by: string): void {
    const wasAhead = this.#look() !== undefined
    this.#trusted = { time: this.clock.now(), elapsed: this.clock.elapsed() }
    this.#confirmed = merged(this.#trusted, { by })
    this.#step = this.#beforeStep = this.unproven = undefined
    this.#hasTurned ||= wasAhead
    if (wasAhead) this.log('info', 'clock-confirmed', { by })
  }

  /** Compares the clock with a partner's. Only a signed time can confirm it, but any time can put a step in doubt. */
  compare(partner: string, time: number, signed: boolean): void {
    const step = this.#look()
    const agrees = Math.abs(time - this.clock.now()) <= SKEW_MS
    if (agrees && signed && this.confirmedBy !== this.self) this.confirm(partner)
    else if (step && !step.doubted && time < this.clock.now() - SKEW_MS) this.#doubt(step)
  }

  #look(): Step | undefined {
    const time = this.clock.now()
    const isCalm = !this.#step && Math.abs(time - this.#seen.time) < 1000 && time - this.#trusted.time < 10_000
    if (!this.guarded || isCalm) {
      this.#seen = { time, elapsed: this.#seen.elapsed }
      return undefined
    }
    const before = this.#seen
    const elapsed = this.clock.elapsed()
    this.#seen = { time, elapsed }
    const gainOn = (then: ClockSample): number => time - then.time - (elapsed - then.elapsed)
    const moved = gainOn(before)
    const hasReturned = this.#beforeStep && moved < -SKEW_MS && Math.abs(gainOn(this.#beforeStep)) <= SKEW_MS
    if (hasReturned) [this.#trusted, this.#beforeStep] = [this.#seen, undefined]
    const ahead = gainOn(this.#trusted)
    this.#hasTurned ||= Math.abs(moved) > SKEW_MS

    if (hasReturned || (this.#step && moved < -SKEW_MS)) {
      this.log('info', 'clock-put-right')
      this.#step = this.unproven = undefined
      if (Math.abs(ahead) <= ABSENCE_MS) this.#confirmed = { time, elapsed, by: this.self }
    }
    if (ahead <= SKEW_MS) {
      this.#step = undefined
      // A backward jump is not trusted, or correcting it would look like a step forward.
      if (ahead >= -SKEW_MS) this.#trusted = this.#seen
      return undefined
    }
    if (!this.#step || moved > SKEW_MS) {
      this.#step = { since: elapsed, datableAt: elapsed + BEFORE_DATING_MS, doubted: this.#step?.doubted ?? false }
      this.unproven = { at: time, ms: ahead }
    }
    if (ahead > ABSENCE_MS && !this.#step.doubted) this.#doubt(this.#step)
    if (this.#step.doubted || elapsed - this.#step.since < BEFORE_ERASING_MS) return this.#step
    this.#beforeStep = this.#trusted
    this.#trusted = this.#seen
    this.#step = undefined
    return undefined
  }

  #doubt(step: Step): void {
    step.doubted = true
    this.log('error', 'clock-ahead', { reads: isoTime(this.#seen.time), was: isoTime(this.#trusted.time) })
  }
}

/** The last time known to be right: the stores' last write, or the database's clock if that is under a week later. */
export function lastKnownTime(snapshots: Snapshot[], database?: number): number | undefined {
  const times = snapshots.flatMap(({ shard }) => shard.aliveAt ?? [])
  const written = times.length > 0 ? Math.max(...times) : undefined
  if (database === undefined || written === undefined) return database ?? written
  return database - written <= ABSENCE_MS ? Math.max(database, written) : written
}
