// Sends one peer's call requests, replies and failure notices over its link. Each goes as soon as it is queued, and
// none waits for another.

import { inRuns } from '../../base/collections.js'
import { latest } from '../../base/latest.js'
import { Refusal, reasonOf } from '../../base/refusal.js'
import type { FailureNotice } from '../../evidence/call-failure.js'
import type { PeerState } from '../../store/state.js'
import type { Claims, Destination } from '../calls/claims.js'
import type { Outgoing } from '../delivery/feed.js'
import type { Outbox } from '../delivery/outbox.js'
import type { Runtime } from '../runtime.js'
import type { CallTransport } from './connector.js'

const RETRY_MS = 250

/** While a call is in flight, a Durable Object is woken this often, so that it is not evicted. */
const KEEP_AWAKE_MS = 5000

/** Failures that a retry before the call's timeout will not fix. */
const PERMANENT_FAILURES =
  /^(unauthenticated|unknown-key|key-revoked|peer-removed|location-mismatch|clock-skew|greeting-invalid)$/

export interface CallSenderOptions extends Pick<Runtime, 'clock' | 'log' | 'wakeIn'> {
  peer: string
  transport: CallTransport
  claims: Claims
  /** `Writer.losses` when the link started. */
  losses: number
  outbox: Pick<Outbox, 'callWindow' | 'forCalls' | 'settleCalls' | 'forgetFailures'>
  state(): Pick<PeerState, 'tail' | 'calls' | 'failures'>
}

export class CallSender {
  /** Feed positions, and digests of failure notices, that are being sent or are waiting for a retry. */
  readonly #inProgress = new Set<number | string>()
  /**
   * Positions that may have reached the peer. An earlier process may also have sent any position up to `#inherited`.
   */
  readonly #sent = new Set<number>()
  readonly #inherited: number
  readonly #inFlight = new Set<Promise<unknown>>()
  readonly #aborts = new Set<AbortController>()
  #isAborted = false
  readonly #dispatch = latest(() => this.#dispatchNew())
  readonly #endClaims: () => void
  #stopping = false

  constructor(private readonly options: CallSenderOptions) {
    this.#inherited = options.state().tail
    this.#endClaims = options.claims.claimOnArrival(options.peer, () => this.#destination)
  }

  get dueIn(): number {
    return this.#inFlight.size > 0 || this.#inProgress.size > 0 ? KEEP_AWAKE_MS : Number.POSITIVE_INFINITY
  }

  /** A partner's store is unknown until it has answered a greeting. */
  get #destination(): Destination | undefined {
    const { isFinal, store } = this.options.transport
    return isFinal ? 'hub' : store
  }

  kick(): void {
    const { calls = [], failures = [] } = this.options.state()
    if (this.#stopping || this.#inProgress.size + calls.length + failures.length === 0) return
    const live = new Set([...calls, ...failures.map(({ digest }) => digest)])
    for (const set of [this.#inProgress, this.#sent] as Set<number | string>[])
      for (const each of set) if (!live.has(each)) set.delete(each)
    if (calls.some((position) => !this.#inProgress.has(position))) this.#run([], this.#dispatch())
    const untold = failures.filter(({ digest }) => !this.#inProgress.has(digest))
    if (untold.length > 0)
      this.#run(
        untold.map(({ digest }) => digest),
        this.#tell(untold),
      )
  }

  /** Gives the sends in flight `graceMs` to finish, and then aborts them. */
  async stop(graceMs: number): Promise<void> {
    this.#stopping = true
    this.#endClaims()
    const cancel = this.options.clock.after(graceMs, () => {
      this.#isAborted = true
      for (const each of this.#aborts) each.abort()
    })
    while (this.#inFlight.size > 0) await Promise.all(this.#inFlight)
    cancel()
  }

  /** Marks `keys` as in progress. If `work` fails, they are retried after a short wait. */
  #run(keys: (number | string)[], work: Promise<unknown>): void {
    for (const each of keys) this.#inProgress.add(each)
    const done = work.catch(() => this.#retry(keys)).finally(() => this.#inFlight.delete(done))
    this.#inFlight.add(done)
  }

  /** Gives each send its own signal, because a shared signal would have hundreds of listeners. */
  #abortable<T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> {
    const abort = new AbortController()
    if (this.#isAborted) abort.abort()
    this.#aborts.add(abort)
    return work(abort.signal).finally(() => this.#aborts.delete(abort))
  }

  #retry(keys: (number | string)[], afterMs = RETRY_MS): void {
    this.options.clock.after(afterMs, () => {
      for (const each of keys) this.#inProgress.delete(each)
      this.kick()
    })
  }

  async #dispatchNew(): Promise<void> {
    const { transport, outbox, claims, peer } = this.options
    const positions = (await outbox.callWindow(peer)).filter((position) => !this.#inProgress.has(position))
    if (positions.length === 0 || this.#stopping) return
    for (const position of positions) this.#inProgress.add(position)
    try {
      await this.#abortable(async (signal) => transport.greet?.(signal))
      const items = await outbox.forCalls(peer, positions)
      const to = this.#destination ?? 'hub'
      const { fresh, repeats, inDoubt } = await claims.take(peer, items, to)
      if (inDoubt.length > 0) this.#run(positionsOf(inDoubt), this.#refuse(positionsOf(inDoubt), 'outcome-unknown'))
      for (const [store, calls] of [[to === 'hub' ? undefined : to.token, fresh] as const, ...repeats])
        for (const batch of batchesOf(calls, transport.capacity))
          this.#run(positionsOf(batch), this.#send(batch, store))
    } catch (failure) {
      this.#run(positions, this.#giveUp(positions, failure))
    }
  }

  async #send(items: Outgoing[], store?: string): Promise<void> {
    const { transport, outbox, peer } = this.options
    const positions = positionsOf(items)
    for (const position of positions) this.#sent.add(position)
    const { settlements, failure, cutOff } = await this.#abortable((signal) =>
      transport.send(items, false, signal, store),
    )
    await outbox.settleCalls(peer, settlements, this.options.losses)
    if (failure) throw failure
    if (cutOff) this.#retry(positions, 0)
  }

  /** After a permanent failure, fails the calls that were never sent. Rejects if any calls are left to retry. */
  async #giveUp(positions: number[], failure: unknown): Promise<void> {
    const { peer, log } = this.options
    if (!(failure instanceof Refusal && PERMANENT_FAILURES.test(failure.code))) throw failure
    const unsent = positions.filter((position) => position > this.#inherited && !this.#sent.has(position))
    if (unsent.length > 0) log('warn', 'call-not-sent', { peer, error: reasonOf(failure) })
    await this.#refuse(unsent, failure.code)
    if (unsent.length < positions.length) throw failure
  }

  #refuse(positions: number[], code: string): Promise<void> {
    const { outbox, peer } = this.options
    return outbox.settleCalls(
      peer,
      [{ delivered: [], refused: positions.map((position) => [position, code]) }],
      this.options.losses,
    )
  }

  async #tell(failures: (FailureNotice & { until: number })[]): Promise<void> {
    const { transport, outbox, peer, clock } = this.options
    const awaited = failures.filter(({ until }) => until > clock.now()).map(({ until: _, ...notice }) => notice)
    if (awaited.length > 0) await this.#abortable(async (signal) => transport.tell?.(awaited, signal))
    await outbox.forgetFailures(peer, failures)
  }
}

function positionsOf(items: Outgoing[]): number[] {
  return items.map(({ position }) => position)
}

function batchesOf(items: Outgoing[], { count, bytes }: CallTransport['capacity']): Outgoing[][] {
  return inRuns(items, bytes, ({ size }) => Math.max(size, bytes / count))
}
