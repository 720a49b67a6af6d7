/** A gateway's only source of time. The gateway never reads the system clock, so a test can pass its own. */
export interface Clock {
  /** Milliseconds since 1970. It can be wrong, and can step either way. */
  now(): number
  /** Milliseconds since some fixed moment. It is monotonic, even if `now` steps. */
  elapsed(): number
  /** Runs `step` after `ms`. The function returned cancels that. */
  after(ms: number, step: () => void): () => void
}

export const systemClock: Clock = {
  now: () => Date.now(),
  elapsed: () => performance.now(),
  after(ms, step) {
    const timer = setTimeout(step, ms)
    return () => clearTimeout(timer)
  },
}

export function wait(clock: Clock, ms: number): Promise<void> {
  return new Promise((resolve) => void clock.after(ms, resolve))
}
