// The leases that a worker holds. It extends each one until the gateway has its answer, and sends answers in batches.
import { systemClock } from '../base/clock.js'
import { foreignCode } from '../base/codes.js'
import { groupBy } from '../base/collections.js'
import { Refusal } from '../base/refusal.js'
import { backoff } from './http.js'
import type { QueueApi } from './queue-api.js'
import { PULL } from './queue-protocol.js'

type Answer = 'ack' | 'retry' | 'park'

export interface Lease {
  id: string
  /** Aborts when the envelope is no longer ours to work on. */
  lost: AbortController
  /** When it runs out, on the monotonic clock. */
  endsAt: number
  answer?: Answer
  code?: string
}

/** Even a long lease is extended this often, so that its handler soon learns of an erasure. */
const LONGEST_ROUND_MS = 10_000
const SHORTEST_TIMEOUT_MS = 2000

export class Leases {
  readonly #held = new Set<Lease>()
  readonly #closing = new AbortController()
  readonly #roundMs: number
  #unsent: Lease[] = []
  #isSending = false
  #failures = 0
  #extending?: Promise<void>
  #roundAt = 0
  #cancelRound?: () => void
  #cancelSend?: () => void

  /** `onChange` is called when answers have reached the gateway. A failure without `retryAfter` is permanent. */
  constructor(
    private readonly api: QueueApi,
    private readonly leaseMs: number,
    private readonly onChange: () => void,
    private readonly onFailure: (failure: Refusal) => void,
  ) {
    this.#roundMs = Math.min(leaseMs / 3, LONGEST_ROUND_MS)
  }

  /** How many leases are being worked on, or have an answer that the gateway lacks. */
  get size(): number {
    return this.#held.size
  }

  add(id: string): Lease {
    const lease = { id, lost: new AbortController(), endsAt: systemClock.elapsed() + this.leaseMs }
    this.#held.add(lease)
    if (!this.#cancelRound) this.#scheduleRound()
    return lease
  }

  /**
   * Whether the lease is still valid, so that work may begin. A handler that never yields keeps timers from firing, so
   * this first extends the leases if that is overdue.
   */
  async isLive(lease: Lease): Promise<boolean> {
    if (systemClock.elapsed() >= this.#roundAt) await this.#round()
    else if (lease.endsAt - systemClock.elapsed() < this.leaseMs / 2) await this.#extending
    return !lease.lost.signal.aborted && systemClock.elapsed() < lease.endsAt
  }

  /** Answers that are given in one turn of the event loop, or while a request is under way, share one request. */
  answer(lease: Lease, answer: Answer, code?: string): void {
    if (!this.#held.has(lease)) return
    this.#unsent.push(Object.assign(lease, { answer, code }))
    if (!this.#isSending) this.#sendIn(0)
  }

  /** Stops extending a lease, and lets it run out. */
  abandon(lease: Lease, reason: Refusal): void {
    if (lease.answer) return
    this.#held.delete(lease)
    lease.lost.abort(reason)
  }

  close(): void {
    this.#held.clear()
    this.#cancelRound?.()
    this.#cancelSend?.()
    this.#closing.abort()
  }

  #sendIn(ms: number): void {
    this.#isSending = true
    this.#cancelSend = systemClock.after(ms, () => void this.#send())
  }

  async #send(): Promise<void> {
    const groups = groupBy(this.#unsent.splice(0, PULL.max.most), ({ answer, code }) => `${answer} ${code}`)
    const failures = await Promise.all([...groups.values()].map((group) => this.#sendGroup(group)))
    if (this.#closing.signal.aborted) return
    const failure = failures.find(Boolean)
    this.#failures = failure ? this.#failures + 1 : 0
    this.#isSending = false
    // A long wait would let the lease run out, although the gateway may be back.
    if (this.#unsent.length > 0) this.#sendIn(failure ? Math.min(backoff(this.#failures), this.#roundMs) : 0)
    if (failure) this.onFailure(failure)
    this.onChange()
  }

  async #sendGroup(group: Lease[]): Promise<Refusal | undefined> {
    const { answer, code } = group[0] as Required<Lease>
    const failure = await this.api.answer(answer, { leases: idsOf(group), code }, this.#closing.signal).then(
      () => undefined,
      (error: Refusal) => error,
    )
    if (failure?.retryAfter !== undefined) this.#unsent = [...group, ...this.#unsent]
    else for (const lease of group) this.#held.delete(lease)
    return failure
  }

  #scheduleRound(): void {
    this.#cancelRound?.()
    this.#roundAt = systemClock.elapsed() + this.#roundMs
    this.#cancelRound = this.#held.size > 0 ? systemClock.after(this.#roundMs, () => void this.#round()) : undefined
  }

  #round(): Promise<void> {
    this.#scheduleRound()
    this.#extending ??= this.#extendAll().finally(() => {
      this.#extending = undefined
    })
    return this.#extending
  }

  async #extendAll(): Promise<void> {
    const held = [...this.#held]
    while (held.length > 0) await this.#extend(held.splice(0, PULL.max.most))
  }

  async #extend(leases: Lease[]): Promise<void> {
    const [sentAt, { signal }] = [systemClock.elapsed(), this.#closing]
    try {
      const timeoutMs = Math.max(this.#roundMs, SHORTEST_TIMEOUT_MS)
      const ended = new Set(await this.api.answer('extend', { leases: idsOf(leases) }, signal, timeoutMs))
      for (const lease of leases) lease.endsAt = ended.has(lease.id) ? 0 : sentAt + this.leaseMs
    } catch (error) {
      if (!signal.aborted) this.onFailure(error as Refusal)
    }
    for (const { endsAt, answer, lost } of leases)
      if (!answer && endsAt <= systemClock.elapsed())
        lost.abort(
          new Refusal(foreignCode('lease-ended'), 'The lease has ended. Another worker may have the envelope.'),
        )
  }
}

function idsOf(leases: Lease[]): string[] {
  return leases.map(({ id }) => id)
}
