// Decides whether the clock can be believed. One that is wrongly ahead would expire the backlog and date the ledger.
import { type Clock, wait } from '../base/clock.js'
import { Refusal } from '../base/refusal.js'
import { isoTime, SKEW_MS } from '../base/time.js'
import { GREETING_MS } from '../evidence/greeting.js'
import type { Log } from './log.js'

/** A step up to this long may be a stop or a sleep. A longer one needs someone to bear it out. */
export const ABSENCE_MS = 7 * 86_400_000

/**
 * How long such a step must last before anything is dated by it, and before anything is erased by it. The first is
 * time for the partners that we call to answer, and the second for those that call us to greet.
 */
const BEFORE_DATING_MS = 3000
const BEFORE_ERASING_MS = GREETING_MS + 5000

/** How long a confirmation stays good for setting a ledger's time back. */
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
  /** The last reading that was believed. The time should now be that, plus what has elapsed. */
  #believed: ClockSample
  #step?: Step
  /** The last reading of all, so that the monotonic clock is asked only when the other has moved. */
  #seen: ClockSample
  #confirmed?: ClockSample & { by: string }
  /** What was believed before a step that nobody has borne out. A clock that returns to it has been put right. */
  #beforeStep?: ClockSample
  #hasTurned = false
  /** The last step that nobody has borne out: what the clock read after it, and how long it was. */
  unproven?: { at: number; ms: number }

  /** `aliveAt` is when the store was last written. Without `guarded` the clock is the platform's, and never doubted. */
  constructor(
    private readonly self: string,
    private readonly clock: Clock,
    private readonly log: Log,
    private readonly guarded: boolean,
    aliveAt: number = clock.now(),
  ) {
    this.#believed = this.#seen = { time: aliveAt, elapsed: clock.elapsed() }
    // A stop cannot be told from a wrong clock by waiting a moment, so a start does not wait.
    const step = this.#look()
    if (step) step.datableAt = step.since
  }

  /** Why nothing may be dated, sent or erased by the clock, if it is in doubt. */
  get doubt(): Refusal | undefined {
    if (!this.#look()?.doubted) return undefined
    return new Refusal(
      'clock-ahead',
      `The gateway's clock has jumped to ${isoTime(this.clock.now())}, from ${isoTime(this.#believed.time)}. Set it right, or if it is right run \`stampgate clock confirm\`.`,
      { retryAfter: 5 },
    )
  }

  get mayErase(): boolean {
    return this.#look() === undefined
  }

  /** Who has just borne out the clock, if anyone has. */
  get confirmedBy(): string | undefined {
    if (!this.#confirmed) return undefined
    const { time, elapsed, by } = this.#confirmed
    const since = this.clock.elapsed() - elapsed
    return since < CONFIRMED_MS && Math.abs(this.clock.now() - time - since) < SKEW_MS ? by : undefined
  }

  /** Whether a step has begun, been put right or been borne out since this was last asked. */
  takeTurn(): boolean {
    this.#look()
    const hasTurned = this.#hasTurned
    this.#hasTurned = false
    return hasTurned
  }

  /** The time, once it can be acted on. Throws while it is in doubt. */
  async now(): Promise<number> {
    for (let step = this.#look(); step; step = this.#look()) {
      if (step.doubted) throw this.doubt
      if (this.clock.elapsed() >= step.datableAt) break
      await wait(this.clock, 100)
    }
    return this.#seen.time
  }

  /** For a start at which no partner could bear the clock out. The time since the last run then counts as a stop. */
  takeGapAsStop(): void {
    this.unproven = undefined
  }

  /** The operator's word, or a partner's signed time, says that the clock is right. */
  confirm(by: string): void {
    const wasAhead = this.#look() !== undefined
    this.#believed = { time: this.clock.now(), elapsed: this.clock.elapsed() }
    this.#confirmed = { ...this.#believed, by }
    this.#step = this.#beforeStep = this.unproven = undefined
    this.#hasTurned ||= wasAhead
    if (wasAhead) this.log('info', 'clock-confirmed', { by })
  }

  /** A partner's clock read `time` just now. Only a signed one bears ours out, but any can cast doubt on a step. */
  compare(partner: string, time: number, signed: boolean): void {
    const step = this.#look()
    const agrees = Math.abs(time - this.clock.now()) <= SKEW_MS
    if (agrees && signed && this.confirmedBy !== this.self) this.confirm(partner)
    else if (step && !step.doubted && time < this.clock.now() - SKEW_MS) this.#doubt(step)
  }

  #look(): Step | undefined {
    const time = this.clock.now()
    const isCalm = !this.#step && Math.abs(time - this.#seen.time) < 1000 && time - this.#believed.time < 10_000
    if (!this.guarded || isCalm) {
      this.#seen = { ...this.#seen, time }
      return undefined
    }
    const before = this.#seen
    const elapsed = this.clock.elapsed()
    this.#seen = { time, elapsed }
    const gainOn = (then: ClockSample): number => time - then.time - (elapsed - then.elapsed)
    const moved = gainOn(before)
    const hasReturned = this.#beforeStep && moved < -SKEW_MS && Math.abs(gainOn(this.#beforeStep)) <= SKEW_MS
    if (hasReturned) [this.#believed, this.#beforeStep] = [this.#seen, undefined]
    const ahead = gainOn(this.#believed)
    this.#hasTurned ||= Math.abs(moved) > SKEW_MS

    if (hasReturned || (this.#step && moved < -SKEW_MS)) {
      this.log('info', 'clock-put-right')
      this.#step = this.unproven = undefined
      if (Math.abs(ahead) <= ABSENCE_MS) this.#confirmed = { time, elapsed, by: this.self }
    }
    if (ahead <= SKEW_MS) {
      this.#step = undefined
      // A clock that has stepped back is not followed, or putting it right would look like a jump.
      if (ahead >= -SKEW_MS) this.#believed = this.#seen
      return undefined
    }
    if (!this.#step || moved > SKEW_MS) {
      this.#step = { since: elapsed, datableAt: elapsed + BEFORE_DATING_MS, doubted: this.#step?.doubted ?? false }
      this.unproven = { at: time, ms: ahead }
    }
    if (ahead > ABSENCE_MS && !this.#step.doubted) this.#doubt(this.#step)
    if (this.#step.doubted || elapsed - this.#step.since < BEFORE_ERASING_MS) return this.#step
    this.#beforeStep = this.#believed
    this.#believed = this.#seen
    this.#step = undefined
    return undefined
  }

  #doubt(step: Step): void {
    step.doubted = true
    this.log('error', 'clock-ahead', { reads: isoTime(this.#seen.time), was: isoTime(this.#believed.time) })
  }
}

/** Whether the ledger is dated so far ahead of the clock that a stamp made now would be refused. */
export function clockBehind(ledgerTime: number, clockTime: number): Refusal | undefined {
  if (ledgerTime <= clockTime + SKEW_MS) return undefined
  return new Refusal(
    'clock-behind',
    `The gateway's clock reads ${isoTime(clockTime)}, over 300 s behind its ledger at ${isoTime(ledgerTime)}. Set it right, or if it is right run \`stampgate clock confirm\`.`,
    { retryAfter: 5 },
  )
}
