import type { Clock } from '../../src/base/clock.js'
import { elapsed } from './time.js'

interface Timer {
  /** By `elapsed`. */
  dueAt: number
  step: () => void
  handle?: ReturnType<typeof setTimeout>
}

/** A gateway's clock. It shows the test's time (see time.ts), and a test can move it apart from that. Gateways can share one. */
export class TestClock implements Clock {
  readonly #timers = new Set<Timer>()
  #stepped = 0
  #speed = 1
  /** How far it had run ahead of the test's time at the moment `since`. */
  #gain = { ms: 0, since: elapsed() }

  now(): number {
    return Date.now() + Math.round(this.#gained() + this.#stepped)
  }

  elapsed(): number {
    const base = elapsed()
    return base + this.#gained(base)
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

  /** From now on it runs `times` as fast as the test's time, and so do its timers. At 0 only `pass` moves them. */
  speed(times: number): void {
    this.#change(0, times)
  }

  #gained(base = elapsed()): number {
    return this.#gain.ms + (base - this.#gain.since) * (this.#speed - 1)
  }

  #change(passed: number, speed: number): void {
    const since = elapsed()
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
