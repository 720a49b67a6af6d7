// One store and everything that works on it. A Node process holds all of a gateway's shards; a Durable Object is one.

import { Refusal, reasonOf } from '../base/refusal.js'
import type { Sql } from '../base/sql.js'
import type { Bearer } from '../chain/jwt.js'
import type { BatchAnswer } from '../client/protocol.js'
import type { Entry } from '../evidence/entry.js'
import type { Head, Opening } from '../evidence/export.js'
import type { Policy } from '../sovereignty/policy.js'
import type { Fate } from '../store/feeds.js'
import { ownerOf } from '../store/owner.js'
import { Store } from '../store/store.js'
import { Admission } from './admission/admission.js'
import type { Submission } from './admission/inspect.js'
import { Dispatch } from './delivery/dispatch.js'
import { Links } from './delivery/links.js'
import { type Period, planExport } from './export.js'
import { prune } from './prune.js'
import { type Redrive, redrive } from './redrive.js'
import type { Core, Runtime } from './runtime.js'
import type { Setup } from './setup.js'
import { Subscribers } from './sockets/subscribers.js'
import { type ShardStatus, shardStatus } from './status.js'
import { policyOnRecord, type Trace, type TraceQuery, trace } from './trace.js'
import { eraseDue, nextUpkeep, retryParked } from './upkeep.js'

/** The journal is cleared of erased content at most this often, and at least this soon. */
const SCRUB_MS = 2000
const AFTER_FAULT_MS = 5000

/** What the gateway in front asks of a shard. Arguments and answers are plain data. */
export interface ShardCalls {
  admit(bearer: Bearer, submissions: Submission[]): Promise<BatchAnswer>
  policies(digests: string[]): Promise<(Policy | undefined)[]>
  trace(query: TraceQuery): Promise<Trace[]>
  status(): Promise<ShardStatus>
  activity(): Promise<{ recent: Entry[]; parked: Fate[] }>
  redrive(which: Redrive): Promise<number>
  forgetName(peer: string, name: string): Promise<void>
  planExport(period: Period): Promise<{ opening: Opening; head: Head }>
  ledgerLines(first: number, last: number): Promise<string[]>
  prune(head: Head): Promise<number>
}

export class Shard implements ShardCalls {
  readonly core: Core
  readonly subscribers: Subscribers
  readonly #admission: Admission
  readonly #dispatch: Dispatch
  #running = false
  /** Due at first, since a crash may have come between an erasure and its scrub. */
  #scrubAt = 0
  #restUntil = 0

  constructor(sql: Sql, setup: Setup, runtime: Runtime) {
    const { shard } = ownerOf(sql)
    const store = new Store(sql, {
      defer: runtime.defer,
      committed: () => this.#stir(),
      failed: (error) => {
        runtime.log('error', 'commit-failed', { shard, error })
        // The journal may now hold content that no row owns, and that no erasure would come for.
        this.#scrubAt = Math.min(this.#scrubAt, Date.now() + SCRUB_MS)
      },
    })
    this.core = { setup, shard, store, runtime, links: new Links(store, runtime.log) }
    this.subscribers = new Subscribers(this.core)
    this.#admission = new Admission(this.core)
    this.#dispatch = new Dispatch(this.core)
  }

  /** Puts a setup in force, and with the first starts links and timers. Without that, a shard only answers calls. */
  configure(setup: Setup): void {
    const { store } = this.core
    store.flush()
    this.core.setup = setup
    store.adopt(setup.terms)
    this.#running = true
    this.subscribers.review()
    this.#dispatch.configure()
    this.hurry()
  }

  /** Tries again now on links that are backing off. */
  hurry(): void {
    this.#dispatch.hurry()
    this.#stir()
  }

  /** Does what has fallen due, and asks the runtime for the next call. */
  tick(): void {
    if (!this.#running) return
    const now = Date.now()
    try {
      if (!this.#isResting(now)) this.#upkeep(now)
    } catch (error) {
      this.#restUntil = now + AFTER_FAULT_MS
      this.#scrubAt = 0
      this.core.runtime.log('error', 'upkeep-failed', { shard: this.core.shard, error: reasonOf(error) })
    }
    this.subscribers.tick(now)
    this.#stir()
  }

  /** Closes sockets and links. Calls that are in hand can still commit. */
  async stop(graceMs: number): Promise<void> {
    this.#running = false
    this.subscribers.closeAll(
      new Refusal('stopping', 'The gateway is stopping. Connect again and resume.', { retryAfter: 0 }),
    )
    await this.#dispatch.stop(graceMs)
    this.core.store.flush()
  }

  admit(bearer: Bearer, submissions: Submission[]): Promise<BatchAnswer> {
    return this.#admission.admit(bearer, submissions)
  }

  async policies(digests: string[]): Promise<(Policy | undefined)[]> {
    return digests.map((digest) => policyOnRecord(this.core.store, digest))
  }

  async trace(query: TraceQuery): Promise<Trace[]> {
    return trace(this.core.store, query)
  }

  async status(): Promise<ShardStatus> {
    return shardStatus(this.core, (peer) => this.subscribers.countOf(peer))
  }

  async activity(): Promise<{ recent: Entry[]; parked: Fate[] }> {
    const { store, setup } = this.core
    return {
      recent: store.ledger.recent(60),
      parked: [...setup.peers.keys()].flatMap((peer) => store.feeds.parked(peer, 0, 20)),
    }
  }

  redrive(which: Redrive): Promise<number> {
    return redrive(this.core, which)
  }

  async forgetName(peer: string, name: string): Promise<void> {
    const forgotten = new Refusal(
      'replaced',
      'This subscription name was deleted. Subscribe again if that was not meant.',
    )
    this.subscribers.closeAll(forgotten, (session) => session.bearer?.id === peer && session.name === name)
    await this.core.store.commit(() => this.core.store.names.remove(peer, name))
  }

  async planExport(period: Period): Promise<{ opening: Opening; head: Head }> {
    return planExport(this.core, period)
  }

  async ledgerLines(first: number, last: number): Promise<string[]> {
    return this.core.store.ledger.lines(first, last, 1_048_576)
  }

  prune(head: Head): Promise<number> {
    return prune(this.core, head)
  }

  #upkeep(now: number): void {
    // First, because on a full disk an empty journal may be the room that erasure needs.
    if (this.#scrubAt <= now || (this.#scrubAt > now + SCRUB_MS && this.#scrubAt < Number.POSITIVE_INFINITY)) {
      this.core.store.sql.scrub()
      this.#scrubAt = Number.POSITIVE_INFINITY
    }
    if (eraseDue(this.core)) this.#scrubAt = Math.min(this.#scrubAt, now + SCRUB_MS)
    retryParked(this.core)
  }

  #isResting(now: number): boolean {
    return now < this.#restUntil && this.#restUntil <= now + AFTER_FAULT_MS
  }

  /** Follows every commit, since any may have queued something or set a deadline. */
  #stir(): void {
    if (!this.#running) return
    this.subscribers.pump()
    this.#dispatch.kick()
    const upkeep = this.#isResting(Date.now()) ? this.#restUntil : Math.min(this.#scrubAt, nextUpkeep(this.core))
    this.core.runtime.wakeAt(Math.min(upkeep, this.subscribers.nextDue, this.#dispatch.nextDue))
  }
}
