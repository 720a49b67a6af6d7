/** Timers do not follow the wall clock, so a step in it is noticed by never sleeping longer than this. */
const LONGEST_SLEEP_MS = 1000

/** One timer that rings at the earliest time asked for. */
export class Alarm {
  #timer?: NodeJS.Timeout
  #due = Number.POSITIVE_INFINITY

  constructor(private readonly ring: () => void) {}

  set(time: number): void {
    const delay = Math.min(Math.max(time - Date.now(), 0), LONGEST_SLEEP_MS)
    if (performance.now() + delay >= this.#due) return
    clearTimeout(this.#timer)
    this.#due = performance.now() + delay
    this.#timer = setTimeout(() => {
      this.#due = Number.POSITIVE_INFINITY
      this.ring()
    }, delay).unref()
  }
}
