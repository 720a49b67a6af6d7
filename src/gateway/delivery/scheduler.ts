// Decides when the items in a peer's queue are sent and retried. A sender transmits one type of item to one peer, and
// reports the outcome. It has no timer of its own.
import type { Runtime } from '../runtime.js'
import { RETRY_MS, retryAfterOf, retryDelay } from './retry.js'

/**
 * The types of item. An `urgent` item is sent at once, and the others first let ready work run.
 * While an attempt is in flight, the host is woken every `awakeMs`, so that a Durable Object is not evicted.
 */
const TYPES = {
  call: { urgent: true, awakeMs: 5000 },
  notice: { urgent: true, awakeMs: 30_000 },
  envelope: { urgent: false, awakeMs: 30_000 },
  /** Work on a queue that sends nothing, such as ending its leases. */
  upkeep: { urgent: false, awakeMs: 30_000 },
}

/** The pause after a failed retry, so that a peer which is down does not get a request for each of many keys. */
const BETWEEN_RETRIES_MS = 250

/** What an attempt came to, and so when its key is sent again if it still has items. */
export type Outcome =
  /** At once. */
  | 'done'
  /** After the next `wake`, which follows every commit. */
  | 'idle'
  /** After `hurry`, because the peer has the item and may answer later. */
  | 'sent'
  /** After a backoff. */
  | 'retry'
  /** After a backoff, and no sooner than the peer has asked. An attempt that throws has this outcome. */
  | { retryAfterMs: number }
  /** After a backoff that holds for all keys, because the peer has been down for this long. */
  | { downForMs: number }

export interface Attempt {
  /** Aborts when the sender has been stopped and its grace period is over. */
  signal: AbortSignal
  /** Set once the sender has been stopped. The attempt should then start no further request. */
  isStopping: boolean
  /** How long the key has been failing. Undefined if its last attempt did not fail. */
  failingMs?: number
}

/** Items with the same ordering key are sent by one attempt at a time. Different keys are sent concurrently. */
export interface Sender<Key = unknown> {
  readonly type: keyof typeof TYPES
  /** How many keys may be in flight. By default there is no limit. */
  readonly width?: number
  /** How many of those may be retries. A retry may hang, so by default one slot is left for the keys that work. */
  readonly retryWidth?: number
  /** Milliseconds until `keys` may change without a commit. */
  readonly dueIn?: number
  /** Milliseconds during which the peer has asked to be sent nothing. */
  readonly holdMs?: number
  /** The ordering keys that have items to send. It runs after every commit, so it reads only from memory. */
  keys(): Iterable<Key>
  send(key: Key, attempt: Attempt): Promise<Outcome>
  hurry?(): void
}

type SchedulerOptions = Pick<Runtime, 'clock' | 'nextTurn' | 'wakeIn'>

/** The senders of one shard. */
export class Scheduler {
  readonly #schedules = new Set<Schedule<unknown>>()

  constructor(private readonly options: SchedulerOptions) {}

  /** The sender starts at the next `wake`, and runs until its schedule is stopped. */
  add<Key>(sender: Sender<Key>): Schedule<unknown> {
    const schedule: Schedule<unknown> = new Schedule<unknown>(sender, this.options, () =>
      this.#schedules.delete(schedule),
    )
    this.#schedules.add(schedule)
    return schedule
  }

  /** Call this after every commit and at every tick. */
  wake(): void {
    for (const schedule of this.#schedules) schedule.wake()
  }
}

/** Why a key is not sent yet. Times are by `Clock.elapsed`. */
interface RetryState {
  retryAt: number
  /** The end of the peer's `Retry-After`, which `hurry` does not cut short. */
  holdUntil?: number
  failingSince?: number
  /** The counts of `wake` and `hurry` when the last attempt began. A later call ends the wait. */
  wakes?: number
  hurries: number
}

/** The attempts and retries of one sender. */
export class Schedule<Key = unknown> {
  readonly #inFlight = new Map<Key, { attempt: Attempt; abort: AbortController; ended: Promise<void> }>()
  readonly #waiting = new Map<Key, RetryState>()
  #pausedUntil = 0
  #retriesPausedUntil = 0
  #wakes = 0
  #hurries = 0
  #isStopping = false

  constructor(
    private readonly sender: Sender<Key>,
    private readonly options: SchedulerOptions,
    private readonly remove: () => void,
  ) {}

  /** Reports that there may be something new to send. */
  wake(): void {
    this.#wakes++
    this.#run()
  }

  /** Ends our own backoffs, because the peer may have come back or changed. */
  hurry(): void {
    this.#hurries++
    this.#pausedUntil = 0
    this.sender.hurry?.()
    this.wake()
  }

  /** Like `hurry`, and resolves once every key has had an attempt that began after this call. */
  async flush(): Promise<void> {
    const earlier = this.#allEnded()
    this.hurry()
    await earlier
    await this.#allEnded()
  }

  /** Gives the attempts in flight `graceMs` to finish, so that their answers are not lost, and then aborts them. */
  async stop(graceMs = 0): Promise<void> {
    this.#isStopping = true
    this.remove()
    const running = [...this.#inFlight.values()]
    if (running.length === 0) return
    for (const { attempt } of running) attempt.isStopping = true
    const cancel = this.options.clock.after(graceMs, () => {
      for (const { abort } of running) abort.abort()
    })
    await this.#allEnded()
    cancel()
  }

  #allEnded(): Promise<unknown> {
    return Promise.all([...this.#inFlight.values()].map(({ ended }) => ended))
  }

  /** Starts the attempts that are due, and asks to be woken for the next. */
  #run(): void {
    if (this.#isStopping) return
    const { sender } = this
    // This runs for every sender after every commit, and most have no key.
    let now: number | undefined
    const finished = this.#waiting.size > 0 ? new Set(this.#waiting.keys()) : undefined
    let dueIn = sender.dueIn ?? Number.POSITIVE_INFINITY
    for (const key of sender.keys()) {
      finished?.delete(key)
      if (!finished?.size && this.#inFlight.size === sender.width) break
      now ??= this.options.clock.elapsed()
      const ms = this.#inFlight.has(key) ? Number.POSITIVE_INFINITY : this.#waitFor(key, now)
      if (ms > 0) dueIn = Math.min(dueIn, ms)
      else this.#start(key, now)
    }
    for (const key of finished ?? []) this.#waiting.delete(key)
    if (this.#inFlight.size > 0) dueIn = Math.min(dueIn, TYPES[sender.type].awakeMs)
    if (Number.isFinite(dueIn)) this.options.wakeIn(dueIn)
  }

  #waitFor(key: Key, now: number): number {
    const { width = Number.POSITIVE_INFINITY, holdMs = 0 } = this.sender
    if (this.#inFlight.size >= width) return Number.POSITIVE_INFINITY
    const pausedMs = Math.max(this.#pausedUntil - now, holdMs)
    const state = this.#waiting.get(key)
    if (!state || (state.wakes ?? this.#wakes) < this.#wakes) return pausedMs
    const retryAt = state.hurries < this.#hurries ? (state.holdUntil ?? 0) : state.retryAt
    if (state.failingSince === undefined || !this.#sharesSlots) return Math.max(pausedMs, retryAt - now)
    const retries = [...this.#inFlight.values()].filter(({ attempt }) => attempt.failingMs !== undefined)
    if (retries.length >= (this.sender.retryWidth ?? width - 1)) return Number.POSITIVE_INFINITY
    return Math.max(pausedMs, retryAt - now, this.#retriesPausedUntil - now)
  }

  /** Whether keys compete for a limited number of slots. */
  get #sharesSlots(): boolean {
    return (this.sender.width ?? 1) > 1
  }

  #start(key: Key, now: number): void {
    const before = this.#waiting.get(key)
    const since = before?.hurries === this.#hurries ? before.failingSince : undefined
    const abort = new AbortController()
    const attempt = { signal: abort.signal, isStopping: false, failingMs: since === undefined ? since : now - since }
    const ended = this.#attempt(key, attempt, since).then((state) => {
      this.#inFlight.delete(key)
      if (state) this.#waiting.set(key, state)
      this.#run()
    })
    this.#waiting.delete(key)
    this.#inFlight.set(key, { attempt, abort, ended })
  }

  async #attempt(key: Key, attempt: Attempt, since?: number): Promise<RetryState | undefined> {
    const { sender } = this
    await (TYPES[sender.type].urgent ? undefined : this.options.nextTurn())
    const [wakes, hurries] = [this.#wakes, this.#hurries]
    const outcome = attempt.isStopping ? 'done' : await sender.send(key, attempt).catch(afterFailure)
    const now = this.options.clock.elapsed()
    if (outcome === 'done') return undefined
    if (outcome === 'idle') return { retryAt: Number.POSITIVE_INFINITY, wakes, hurries }
    if (outcome === 'sent') return { retryAt: now + retryDelay('awaitingPeer'), hurries }
    if (outcome !== 'retry' && 'downForMs' in outcome) {
      this.#pausedUntil = now + retryDelay(sender.type, outcome.downForMs)
      return since === undefined ? undefined : { retryAt: now, failingSince: since, hurries }
    }
    if (since !== undefined) this.#retriesPausedUntil = now + BETWEEN_RETRIES_MS
    const holdUntil = now + (outcome === 'retry' ? 0 : outcome.retryAfterMs)
    const retryAt = Math.max(holdUntil, now + retryDelay(sender.type, now - (since ?? now)))
    return { retryAt, holdUntil, failingSince: since ?? now, hurries }
  }
}

function afterFailure(failure: unknown): Outcome {
  return { retryAfterMs: Math.min(retryAfterOf(failure), RETRY_MS.envelope.most) }
}
