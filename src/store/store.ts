import { attempt, Refusal, reasonOf } from '../base/refusal.js'
import type { Sql } from '../base/sql.js'
import type { Link } from '../evidence/entry.js'
import type { Terms } from '../terms/terms.js'
import { Aliases } from './aliases.js'
import { Counters } from './counters.js'
import { Envelopes } from './envelopes.js'
import { Feeds } from './feeds.js'
import { Ledger } from './ledger.js'
import { Names } from './names.js'
import { ownerOf } from './owner.js'

export interface Committed<T> {
  value: T
  /** The commit's time, and the ledger's head after it. */
  at: number
  head: Link
}

export interface StoreHooks {
  /** Runs `step` after whatever else is ready, which is what lets work gather into one commit. */
  defer(step: () => void): void
  committed(): void
  failed(reason: string): void
}

interface Job {
  work(now: number): unknown
  resolve(committed: Committed<unknown>): void
  reject(error: unknown): void
}

/** One shard's tables, with one writer and one commit point. The store must have been claimed. */
export class Store {
  /** Random, so that a cursor from another store is known for what it is. */
  readonly id: string
  readonly counters: Counters
  readonly ledger: Ledger
  readonly envelopes: Envelopes
  readonly feeds: Feeds
  readonly names: Names
  readonly aliases: Aliases
  #jobs: Job[] = []
  #newTerms?: Terms
  #latest = 0
  #stale = true

  constructor(
    readonly sql: Sql,
    private readonly hooks: StoreHooks,
  ) {
    this.id = ownerOf(sql).id
    this.counters = new Counters(sql)
    this.ledger = new Ledger(sql)
    this.envelopes = new Envelopes(sql, this.counters)
    this.feeds = new Feeds(sql, this.counters)
    this.names = new Names(sql)
    this.aliases = new Aliases(sql)
    this.#load()
  }

  /** The ledger's time: the clock's, but never earlier than a time already recorded or signed. */
  now(): number {
    return Math.max(Date.now(), this.ledger.head.at, this.#latest)
  }

  /** Promises that no entry will be dated before the time returned. */
  seal(): number {
    this.#latest = this.now()
    return this.#latest
  }

  /**
   * Runs `work` in the next shared commit, and resolves once that is durable. `work` may refuse by throwing a Refusal
   * before it has written anything, which leaves the rest of the commit alone.
   */
  commit<T>(work: (now: number) => T): Promise<Committed<T>> {
    return new Promise((resolve, reject) => {
      if (this.#jobs.push({ work, resolve, reject } as Job) === 1) this.hooks.defer(() => this.flush())
    })
  }

  /** Records new terms, and never fails: if the store cannot be written, they go first into the next commit that lands. */
  adopt(terms: Terms): void {
    this.#newTerms = terms
    attempt(() => this.transact(() => undefined))
  }

  /** Commits what is waiting, now. */
  flush(): void {
    const jobs = this.#jobs
    if (jobs.length === 0) return
    this.#jobs = []
    try {
      const [at, values] = this.transact((now) => [now, jobs.map(({ work }) => attempt(() => work(now)))] as const)
      // Committed: a crash from here on loses answers, never envelopes.
      for (const [index, job] of jobs.entries()) {
        const value = values[index]
        if (value instanceof Refusal) job.reject(value)
        else job.resolve({ value, at, head: this.ledger.head })
      }
    } catch (error) {
      for (const job of jobs) job.reject(error)
    }
  }

  /** A commit of its own, at once. */
  transact<T>(work: (now: number) => T): T {
    let value: T
    try {
      this.#load()
      value = this.sql.transaction(() => {
        const now = this.now()
        if (this.#newTerms) this.ledger.adopt(now, this.#newTerms)
        const result = work(now)
        this.counters.save()
        return result
      })
    } catch (error) {
      // The commit may have landed or not, so what memory holds is read again from the store.
      this.#stale = true
      try {
        this.#load()
      } catch {
        // The next commit tries again before it writes.
      }
      if (error instanceof Refusal) throw error
      this.hooks.failed(reasonOf(error))
      throw new Refusal('store-unavailable', 'The store cannot be written just now; its disk may be full. Try again.', {
        retryAfter: 5,
      })
    }
    this.#newTerms = undefined
    this.hooks.committed()
    return value
  }

  #load(): void {
    if (!this.#stale) return
    this.counters.load()
    this.ledger.load()
    this.#stale = false
  }
}
