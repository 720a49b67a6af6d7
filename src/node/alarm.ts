import type { Clock } from '../base/clock.js'

/** Timers do not follow the wall clock, so a step in it is noticed by never sleeping longer than this. */
const LONGEST_SLEEP_MS = 1000

/** One timer that rings at the earliest time asked for. */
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
