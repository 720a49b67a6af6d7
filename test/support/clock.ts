import type { Clock } from '../../src/base/clock.js'

interface Timer {
  /** By `elapsed`. */
  dueAt: number
  step: () => void
  handle?: ReturnType<typeof setTimeout>
}

/** Keeps the system's time until a test moves it. Several gateways can share one. */
export class TestClock implements Clock {
  readonly #timers = new Set<Timer>()
  #stepped = 0
  #speed = 1
  /** How far it had run ahead of real time at the moment `since`. */
  #gain = { ms: 0, since: performance.now() }

  now(): number {
    return Date.now() + Math.round(this.#gained() + this.#stepped)
  }

  elapsed(): number {
    const real = performance.now()
    return real + this.#gained(real)
  }

  after(ms: number, step: () => void): () => void {
    const timer: Timer = { dueAt: this.elapsed() + ms, step }
    this.#timers.add(timer)
    this.#arm(timer, ms)
    return () => this.#drop(timer)
  }

  /** Sets the wall time forward, or back if `ms` is negative. No time elapses, so no timer notices. */
  step(ms: number): void {
    this.#stepped += ms
  }

  /** Lets `ms` go by in an instant. The timers that fall due fire in order, the deadlines of calls in flight too. */
  pass(ms: number): void {
    this.#change(ms, this.#speed)
    const now = this.elapsed()
    const due = [...this.#timers].filter(({ dueAt }) => dueAt <= now).sort((a, b) => a.dueAt - b.dueAt)
    for (const timer of due) if (this.#timers.has(timer)) this.#fire(timer)
  }

  /** From now on it runs `times` as fast as real time, and so do its timers. At 0 only `pass` moves them. */
  speed(times: number): void {
    this.#change(0, times)
  }

  #gained(real = performance.now()): number {
    return this.#gain.ms + (real - this.#gain.since) * (this.#speed - 1)
  }

  #change(passed: number, speed: number): void {
    const since = performance.now()
    this.#gain = { ms: this.#gained(since) + passed, since }
    this.#speed = speed
    for (const timer of this.#timers) this.#arm(timer, timer.dueAt - this.elapsed())
  }

  #arm(timer: Timer, ms: number): void {
    clearTimeout(timer.handle)
    if (ms <= 0 || this.#speed > 0) timer.handle = setTimeout(() => this.#fire(timer), ms > 0 ? ms / this.#speed : 0)
  }

  #fire(timer: Timer): void {
    this.#drop(timer)
    timer.step()
  }

  #drop(timer: Timer): void {
    clearTimeout(timer.handle)
    this.#timers.delete(timer)
  }
}
