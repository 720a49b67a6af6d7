import type { Clock } from '../base/clock.js'

/** Timers do not follow the wall clock. Waking at least this often lets the alarm notice when that clock jumps. */
const LONGEST_SLEEP_MS = 1000

/** One timer that fires at the earliest time requested. */
export class Alarm {
  #cancel?: () => void
  #due = Number.POSITIVE_INFINITY

  constructor(
    private readonly clock: Clock,
    private readonly ring: () => void,
  ) {}

  set(ms: number): void {
    const delay = Math.min(Math.max(ms, 0), LONGEST_SLEEP_MS)
    if (this.clock.elapsed() + delay >= this.#due) return
    this.clear()
    this.#due = this.clock.elapsed() + delay
    this.#cancel = this.clock.after(delay, () => {
      this.clear()
      this.ring()
    })
  }

  clear(): void {
    this.#cancel?.()
    this.#due = Number.POSITIVE_INFINITY
  }
}
