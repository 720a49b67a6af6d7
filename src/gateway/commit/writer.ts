// The one loop that writes a shard's store: gather the waiting jobs, read, decide in memory, commit, answer.

import { wait } from '../../base/clock.js'
import { latest } from '../../base/latest.js'
import { Refusal, reasonOf } from '../../base/refusal.js'
import type { Setup } from '../../config/setup.js'
import type { LedgerPosition } from '../../evidence/entry.js'
import { NEW_PEER, type PeerState, type ShardState } from '../../store/state.js'
import type { Lookup, ShardLock, Snapshot, Store } from '../../store/store.js'
import { hasEntry } from '../../store/tree.js'
import type { Cluster } from '../cluster.js'
import type { Runtime } from '../runtime.js'
import type { TrustedTime } from '../time.js'
import { noteTraffic } from './traffic.js'
import { Transaction } from './transaction.js'

/** Past this many edits a commit takes no further job, so that it does not hold up the process. */
const EDITS_PER_COMMIT = 16_384

const UNHURRIED_MS = 100

/** A job. If it throws a `Refusal` before it has changed anything, the other jobs of the commit are not affected. */
export type Decide<T> = (tx: Transaction) => T | Promise<T>

interface Job {
  decide: Decide<unknown>
  lookup?: Lookup
  /** The value of `Writer.losses` when the job was created. */
  losses: number
  resolve(value: unknown): void
  reject(error: unknown): void
}

export interface WriterOptions extends Pick<Runtime, 'clock' | 'log' | 'nextTurn'> {
  store: Store
  time: Pick<TrustedTime, 'now'>
  setup(): Setup
  cluster: Cluster
  /**
   * Runs first in each commit, before new terms are recorded. The commit waits for a promise that it returns.
   * `instance` is the database instance that the shard lock reported, if there is a lock.
   */
  begin?(tx: Transaction, instance?: string): unknown
  /** Runs in each commit once the terms are on record, before any job. */
  record?(tx: Transaction): Promise<void> | undefined
  /** May add to a commit that is about to be written. */
  finish?(tx: Transaction): Promise<void>
  /**
   * Runs after every commit, including another process's, and after every failed commit that may have landed. `known`
   * is the ledger's head as the writer knew it before.
   */
  written(outcome: 'landed' | 'unknown' | 'went-back', known: LedgerPosition): void
}

/** The commit was sent, and the store did not say how it went. */
export class CommitInDoubt extends Refusal {}

export class Writer {
  #jobs: Job[] = []
  #running?: Promise<void>
  #gathering?: Promise<void>
  /** No entry is dated before this. */
  #closedAt = 0
  #stale = false
  #closed = false
  /** Whether the last commit failed. */
  hasFailed = false
  /** How often the store has rolled back. After a rollback, earlier positions and ids may refer to other things. */
  losses = 0

  /** Learns what other processes have committed until now. */
  readonly catchUp = latest(async () => {
    const { store, cluster } = this.options
    if (!cluster.isShared) return
    const known = this.shard
    const read = await store.snapshot()
    // One of this writer's commits may have landed after the snapshot was read.
    await this.#take(read, () => known === this.shard || read.shard.version > this.shard.version)
  })

  constructor(
    private snapshot: Snapshot,
    private readonly options: WriterOptions,
  ) {}

  /** As it was last committed. */
  get shard(): ShardState {
    return this.snapshot.shard
  }

  get peers(): Snapshot['peers'] {
    return this.snapshot.peers
  }

  peer(id: string): PeerState {
    return this.snapshot.peers.get(id) ?? NEW_PEER
  }

  /**
   * Runs `decide` in the next commit, and resolves once that commit is durable. Jobs that change nothing make no
   * commit. The job is refused if the store has rolled back since `losses` was read.
   */
  submit<T>(decide: Decide<T>, lookup?: Lookup, losses: number = this.losses): Promise<T> {
    if (this.#closed) return Promise.reject(stopping())
    return new Promise((resolve, reject) => {
      this.#jobs.push({ decide, lookup, losses, resolve: resolve as Job['resolve'], reject })
      this.#running ??= this.#run()
    })
  }

  /** Like `submit`, for work that nobody waits for. Such jobs are delayed briefly, so that they share a commit. */
  async submitUnhurried<T>(decide: Decide<T>, losses: number = this.losses): Promise<T> {
    this.#gathering ??= wait(this.options.clock, UNHURRIED_MS).then(() => {
      this.#gathering = undefined
    })
    await this.#gathering
    return this.submit(decide, undefined, losses)
  }

  /** Call inside a job. Guarantees that no later entry is dated before the transaction's time. */
  closePeriod(tx: Transaction): void {
    this.#closedAt = tx.now
    if (this.options.cluster.isShared) tx.change().shard.sealedAt = tx.now
  }

  /** Commits the waiting jobs, and then refuses new ones. */
  async close(): Promise<void> {
    await this.#gathering
    while (this.#running) await this.#running
    this.#closed = true
  }

  async #run(): Promise<void> {
    do {
      await this.options.nextTurn()
      await this.#commitNext()
    } while (this.#jobs.length > 0)
    this.#running = undefined
  }

  async #commitNext(): Promise<void> {
    const { store, time, written } = this.options
    let jobs = this.#jobs.splice(0)
    let lock: ShardLock | undefined
    let isSent = false
    try {
      if (this.#stale) await this.#reload()
      await time.now()
      const locked = await this.#lock()
      lock = locked.lock
      jobs.push(...this.#jobs.splice(0))
      const tx = new Transaction(store, this.snapshot, locked.setup, await time.now(), this.#closedAt, locked.outdated)
      await this.options.begin?.(tx, lock?.instance)
      recordTerms(tx)
      await this.options.record?.(tx)
      await tx.lookUp(jobs.flatMap(({ lookup }) => lookup ?? []))
      const answers = await decideAll(jobs, tx, this.losses)
      this.#jobs = [...jobs.slice(answers.length), ...this.#jobs]
      jobs = jobs.slice(0, answers.length)

      if (tx.edits > 0) {
        await this.options.finish?.(tx)
        noteTraffic(tx.shard, this.snapshot, tx.clockTime)
        const known = this.shard.head
        this.#stale = isSent = true
        await (lock ?? store).commit(tx.changes)
        this.#stale = this.hasFailed = false
        if (this.shard.version < tx.shard.version) {
          this.snapshot.shard = tx.shard
          for (const [id, peer] of tx.changes.peers) this.snapshot.peers.set(id, peer)
        }
        written('landed', known)
      }
      // Committed: a crash from here on loses answers, never envelopes.
      for (const answer of answers) answer()
    } catch (error) {
      const cause = await this.#recover(error)
      const refusal = isSent ? new CommitInDoubt(cause.code, cause.message, cause) : cause
      for (const { reject } of jobs) reject(refusal)
    } finally {
      lock?.release()
    }
  }

  /**
   * Takes the shard lock, if the store has one. Under the lock it catches up with the store and checks that its setup is in
   * force.
   */
  async #lock(): Promise<{ setup: Setup; lock?: ShardLock; outdated?: Refusal }> {
    const { store, cluster } = this.options
    for (;;) {
      await cluster.settled()
      const setup = this.options.setup()
      const lock = await store.lock?.(this.shard)
      try {
        if (lock?.snapshot) await this.#take(lock.snapshot)
      } catch (error) {
        lock?.release()
        throw error
      }
      if (setup === this.options.setup()) return { setup, lock, outdated: cluster.judge(lock?.inForce) }
      lock?.release()
    }
  }

  /**
   * Adopts a snapshot, and detects a rollback. A store that lost commits may have grown again since, so a later version
   * alone does not prove that nothing was lost.
   */
  async #take(snapshot: Snapshot, isWanted = (): boolean => true): Promise<void> {
    const { store, written } = this.options
    const { version } = snapshot.shard
    while (isWanted()) {
      const known = this.shard
      const isKept = version >= known.version && (await hasEntry(store, snapshot.shard, known.head))
      if (known !== this.shard) continue
      this.snapshot = snapshot
      if (!isKept) this.losses++
      if (!isKept) written('went-back', known.head)
      else if (version > known.version) written('landed', known.head)
      return
    }
  }

  /**
   * A failed commit may have landed, so the state is reloaded. If the reload fails, the next commit retries it first.
   */
  async #recover(error: unknown): Promise<Refusal> {
    if (this.#stale || !(error instanceof Refusal))
      this.options.log('error', 'commit-failed', { error: reasonOf(error) })
    this.hasFailed ||= this.#stale || !(error instanceof Refusal) || error.code === 'store-unavailable'
    if (this.#stale) {
      const known = this.shard.head
      await this.#reload().catch(() => undefined)
      this.options.written('unknown', known)
    }
    if (error instanceof Refusal) return error
    return new Refusal('store-unavailable', 'The store cannot be written just now; its disk may be full. Try again.', {
      retryAfter: 5,
    })
  }

  async #reload(): Promise<void> {
    await this.#take(await this.options.store.snapshot())
    this.#stale = false
  }
}

/** Records new terms in the ledger before any decision that uses them. */
function recordTerms(tx: Transaction): void {
  const { terms, termsHash } = tx.setup
  if (tx.outdated || tx.shard.terms?.content === termsHash) return
  tx.shard.terms = { entry: tx.append('terms', { terms }).hash, content: termsHash }
}

/** Returns how to answer each job that fitted into the commit. */
async function decideAll(jobs: Job[], tx: Transaction, current: number): Promise<(() => void)[]> {
  const answers: (() => void)[] = []
  for (const { decide, losses, resolve, reject } of jobs) {
    const { edits } = tx
    if (edits >= EDITS_PER_COMMIT) break
    try {
      if (losses !== current) throw wentBack()
      const value = await decide(tx)
      answers.push(() => resolve(value))
    } catch (error) {
      if (tx.edits > edits || !(error instanceof Refusal)) throw error
      answers.push(() => reject(error))
    }
  }
  return answers
}

export function wentBack(): Refusal {
  const advice = "The gateway's store has gone back to an earlier state. Try again, and resume where you were."
  return new Refusal('store-unavailable', advice, { retryAfter: 1 })
}

export function stopping(): Refusal {
  return new Refusal('stopping', 'The gateway is stopping. Try again, and resume where you were.', { retryAfter: 0 })
}
