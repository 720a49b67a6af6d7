// Drains one peer's queue into an outlet, in order, and tries again without end.

import { Refusal, reasonOf } from '../../base/refusal.js'
import { backoff, CALL_TIMEOUT_MS, MAX_BACKOFF_MS } from '../../client/http.js'
import { breathe, type Core } from '../runtime.js'
import { type Outgoing, readFeed } from './feed.js'
import type { Via } from './links.js'
import { type Settlement, settle } from './settle.js'

/** What a batch came to. Whatever no settlement covers is sent again: at once, or with `failure` after a wait. */
export interface Report {
  settlements: Settlement[]
  failure?: unknown
}

/** A way to hand envelopes to a peer. */
export interface Outlet {
  via: Via
  /** The largest batch, and how many may be in flight at once without losing their order. */
  capacity: { count: number; bytes: number; depth: number }
  /** The longest `Retry-After` that is honoured. */
  patienceMs: number
  /** `follows` says that the previous batch is still unsettled, and must land first. A throw settles nothing. */
  send(items: Outgoing[], follows: boolean, signal: AbortSignal): Promise<Report>
}

export class Courier {
  readonly #abort = new AbortController()
  #running?: Promise<void>
  #drainedTo = -1
  #retryAt = 0
  #stopping = false

  constructor(
    private readonly core: Core,
    private readonly peer: string,
    private readonly outlet: Outlet,
  ) {
    this.hurry()
  }

  /** When `kick` must be called again. While it runs, that is a guard against being evicted in mid-call. */
  get nextDue(): number {
    if (this.#running) return Date.now() + CALL_TIMEOUT_MS
    return this.#drainedTo === this.core.store.feeds.tail(this.peer) ? Number.POSITIVE_INFINITY : this.#retryAt
  }

  /** Cuts short our own backoff, but not a wait that the peer asked for. */
  hurry(): void {
    this.#retryAt = this.core.links.state(this.peer, this.outlet.via)?.holdUntil ?? 0
  }

  kick(): void {
    const wait = this.nextDue - Date.now()
    // No wait that we set is this long, so the clock has stepped back.
    const overlong = wait > Math.max(this.outlet.patienceMs, MAX_BACKOFF_MS) && wait < Number.POSITIVE_INFINITY
    if (this.#running || this.#stopping || (wait > 0 && !overlong)) return
    this.#running = breathe(this.core)
      .then(() => this.#drain())
      .catch((failure: unknown) => this.#fail(failure))
      .finally(() => {
        this.#running = undefined
        this.kick()
        this.core.runtime.wakeAt(this.nextDue)
      })
  }

  /** Gives calls in flight `graceMs` to finish, so that their answers are not lost. */
  async stop(graceMs: number): Promise<void> {
    this.#stopping = true
    const timer = setTimeout(() => this.#abort.abort(), graceMs)
    await this.#running
    clearTimeout(timer)
  }

  async #drain(): Promise<void> {
    const { core, outlet } = this
    const flying: Promise<Report>[] = []
    let after = 0
    let failure: unknown
    for (;;) {
      const peer = core.setup.peers.get(this.peer)
      if (peer && !failure && !this.#stopping && flying.length < outlet.capacity.depth) {
        const page = readFeed(core, peer, { ...outlet.capacity, after, queuedOnly: true })
        after = page.position
        if (page.items.length > 0) flying.push(this.#send(page.items, flying.length > 0))
        if (!page.exhausted) {
          await breathe(core)
          continue
        }
      }
      const report = await flying.shift()
      if (!report) break
      failure ??= report.failure
      if (report.settlements.length === 0) continue
      await core.store.commit((now) => {
        for (const settlement of report.settlements) settle(core, this.peer, settlement, now)
      })
      if (!failure) core.links.up(this.peer, outlet.via)
      // With nothing in flight, whatever is still queued is next.
      if (flying.length === 0) after = 0
    }
    if (failure) throw failure
    this.#drainedTo = after
  }

  #send(items: Outgoing[], follows: boolean): Promise<Report> {
    return this.outlet
      .send(items, follows, this.#abort.signal)
      .catch((failure: unknown) => ({ settlements: [], failure }))
  }

  #fail(failure: unknown): void {
    if (this.#stopping) return
    const asked = Math.min((failure instanceof Refusal ? (failure.retryAfter ?? 0) : 0) * 1000, this.outlet.patienceMs)
    const error = failure instanceof Refusal ? `${failure.code}: ${failure.message}` : reasonOf(failure)
    const failures = this.core.links.down(this.peer, this.outlet.via, error, asked > 0 ? Date.now() + asked : undefined)
    this.#retryAt = Date.now() + Math.max(asked, backoff(failures))
  }
}
