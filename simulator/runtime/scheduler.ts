// Virtual time. Everything that happens in a run is one event of one simulated process, and events run one at a time.
import type { Served } from './network.js'

export const EPOCH = Date.parse('2027-01-04T09:00:00Z')

/** Node finishes all promise jobs between two immediates. So each event runs to its end before the next one starts. */
const realImmediate = setImmediate
const EVENTS_PER_TURN = 64

/** A program on a machine with its own clock. Once it is killed, none of its timers fires and nothing leaves it. */
export class Process {
  isAlive = true
  frozenUntil = 0
  /** What it answers on the network, once it listens. */
  served?: Served
  readonly onExit = new Set<() => void>()
  #trap?: { steps: number; spring(): void }

  constructor(
    /** The identity of the gateway or hub that it runs. */
    readonly party: string,
    readonly clock: { offset: number } = { offset: 0 },
  ) {}

  /** Calls `spring` in the middle of the process's work: at its nth use of its store or the network from now. */
  trap(steps: number, spring: () => void): void {
    this.#trap = { steps, spring }
  }

  /** Counts one step towards a trap. Returns whether the process is still alive. */
  step(): boolean {
    const trap = this.#trap
    if (trap && this.isAlive && trap.steps-- === 0) trap.spring()
    return this.isAlive
  }

  kill(): void {
    if (!this.isAlive) return
    this.isAlive = false
    for (const cleanUp of [...this.onExit]) cleanUp()
  }
}

interface Event {
  at: number
  process: Process
  step?: () => void
  /** It was due while its process was frozen. */
  isHeld?: boolean
}

export class Scheduler {
  /** Milliseconds since the run began. */
  now = 0
  /** The part of `now` during which every machine was suspended. */
  suspendedMs = 0
  /** Runs the scenario. Its clock is right, and the network never fails it. */
  readonly director = new Process('director')
  /** The process whose event is running. The global clock, timers and network all act for it. */
  current = this.director
  /** The next event is last. */
  readonly #events: Event[] = []

  /** Returns a function that cancels the event. */
  after(ms: number, step: () => void, process: Process = this.current): () => void {
    const event: Event = { at: this.now + Math.max(Math.ceil(ms) || 0, 0), process, step }
    if (process.isAlive) this.#insert(event)
    return () => {
      event.step = undefined
    }
  }

  sleep(ms: number): Promise<void> {
    return new Promise((resolve) => void this.after(ms, resolve))
  }

  /** Runs `work` in another process, and hands its outcome back to this one. It rejects if that process dies first. */
  inside<T>(process: Process, work: () => Promise<T>): Promise<T> {
    const caller = this.current
    return new Promise((resolve, reject) => {
      const finish = (settle: () => void): void => {
        if (process.onExit.delete(died)) this.after(0, settle, caller)
      }
      const died = (): void => finish(() => reject(new ProcessDied(process.party)))
      process.onExit.add(died)
      if (!process.isAlive) died()
      const start = (): Promise<void> =>
        work().then(
          (value) => finish(() => resolve(value)),
          (error: unknown) => finish(() => reject(error)),
        )
      this.after(0, start, process)
    })
  }

  /** If the process is frozen already, the events that wait for it stay ahead of those that come later. */
  freeze(process: Process, ms: number): void {
    const until = Math.floor(this.now + ms)
    if (until <= process.frozenUntil) return
    const waiting = this.#events.filter((event) => event.process === process && event.isHeld).reverse()
    process.frozenUntil = until
    for (const event of waiting) {
      this.#events.splice(this.#events.indexOf(event), 1)
      this.#insert(Object.assign(event, { at: until }))
    }
  }

  /** Suspends every machine, as a laptop's lid does: clocks go on, and timers do not. */
  suspend(ms: number): void {
    for (const process of new Set(this.#events.map((event) => event.process)))
      if (process.frozenUntil > this.now) process.frozenUntil += ms
    this.now += ms
    this.suspendedMs += ms
    for (const event of this.#events) event.at += ms
  }

  /** Runs events until `story` has ended. */
  run(story: () => Promise<void>): Promise<void> {
    return new Promise((resolve, reject) => {
      let hasEnded = false
      const turn = (): void => {
        for (let count = 0; count < EVENTS_PER_TURN; count++) realImmediate(() => hasEnded || this.#runNext())
        realImmediate(() => hasEnded || turn())
      }
      const end = (): void => {
        hasEnded = true
      }
      this.after(0, () => story().finally(end).then(resolve, reject), this.director)
      turn()
    })
  }

  #runNext(): void {
    for (let event = this.#events.pop(); event; event = this.#events.pop()) {
      const { at, process, step } = event
      if (!step || !process.isAlive) continue
      if (process.frozenUntil > at) {
        this.#insert(Object.assign(event, { at: process.frozenUntil, isHeld: true }))
        continue
      }
      this.now = at
      this.current = process
      step()
      return
    }
  }

  /** Events that are due at the same time run in the order in which they were added. */
  #insert(event: Event): void {
    const events = this.#events
    let [low, high] = [0, events.length]
    while (low < high) {
      const middle = (low + high) >> 1
      if ((events[middle] as Event).at > event.at) low = middle + 1
      else high = middle
    }
    events.splice(low, 0, event)
  }
}

export class ProcessDied extends Error {}

/** What a dead process gets from its store or the network. */
export function never<T>(): Promise<T> {
  return new Promise(() => undefined)
}
