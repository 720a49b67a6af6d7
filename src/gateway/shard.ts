// One store and everything that works on it. A Node process holds all of a gateway's shards; a Durable Object is one.

import type { RefusalJson } from '../base/refusal.js'
import type { Bearer } from '../chain/jwt.js'
import type { BatchAnswer } from '../client/protocol.js'
import type { EntryFields, LedgerPosition } from '../evidence/entry.js'
import type { Head } from '../evidence/export.js'
import { type Greeting, signGreeting } from '../evidence/greeting.js'
import type { Operator } from '../evidence/operator.js'
import type { InheritedPolicy } from '../store/records.js'
import { isAccepted } from '../store/records.js'
import { hasDecided } from '../store/state.js'
import type { Lookup, Snapshot, Store } from '../store/store.js'
import { Admission } from './admission/admission.js'
import type { Submission } from './admission/inspect.js'
import { stillEntitled } from './auth.js'
import type { CallsContext } from './calls/call-sender.js'
import { Claims } from './calls/claims.js'
import type { OpenCallsApi } from './calls/open-calls.js'
import { OpenCalls } from './calls/open-calls.js'
import { SameStore } from './calls/same-store.js'
import { ShardTime } from './clock/shard-time.js'
import type { Timekeeper } from './clock/timekeeper.js'
import type { Outcome } from './commit/outcomes.js'
import type { Transaction } from './commit/transaction.js'
import { Writer, type WriterOptions } from './commit/writer.js'
import type { ShardContext } from './context.js'
import { type Discard, discard, type Redrive, redrive } from './delivery/backlog.js'
import { FetchedNotices } from './delivery/fetched-notices.js'
import { removedPeersSender } from './delivery/notice-sender.js'
import { Outbox } from './delivery/outbox.js'
import { requireNoneAhead } from './delivery/recovering.js'
import { removedMembersSender } from './delivery/removed-members.js'
import { Scheduler } from './delivery/scheduler.js'
import type { DocumentCalls, Documents } from './documents/documents.js'
import { Erasing } from './erasure/erasing.js'
import { JournaledErasures } from './erasure/journal.js'
import { type Inheritance, inheritances } from './erasure/subject-index.js'
import { Marker } from './files/marker.js'
import type { ReleaseCalls } from './files/payload.js'
import { Releases } from './files/releases.js'
import { Sweeper } from './files/sweeper.js'
import { Uploads } from './files/uploads.js'
import { Maintenance } from './maintenance.js'
import { type Activity, activity, type PageQuery } from './operations/activity.js'
import { type ExportPlan, type ExportQuery, planExport } from './operations/export.js'
import { type Incidents, incidents } from './operations/incidents.js'
import { type Latest, latest } from './operations/latest.js'
import type { Source } from './operations/parked.js'
import { prune } from './operations/prune.js'
import { obstaclesOf, shardStatus } from './operations/shard-status.js'
import type { ShardStatus } from './operations/status.js'
import { type Derivative, derivativesOf, type Trace, type TraceQuery, trace } from './operations/trace.js'
import { fillWithNew } from './queues/fill.js'
import { recordKept } from './queues/kept.js'
import { discardWork, redriveWork } from './queues/manage.js'
import { type QueueCalls, Queues } from './queues/queues.js'
import { Recovery, type RecoveryCalls } from './recovery/recovery.js'
import { featuresOf } from './runtime.js'
import { Subscribers } from './sockets/subscribers.js'
import { Witnessing, type WitnessingCalls } from './witnessing/witnessing.js'

/** An export is read in pieces of about this size, so that other requests can run in between. */
const EXPORT_BYTES = 262_144

/** What `Gateway` may call on a shard. Arguments and results are plain data, because they may pass between objects. */
export type ShardCalls = Pick<Shard, MethodsOf<Shard> | 'erasing'> & {
  witnessing: WitnessingCalls
  recovery: RecoveryCalls
  queues: QueueCalls
  calls: OpenCallsApi
  documents: DocumentCalls
  uploads: Pick<Uploads, 'touch' | 'end'>
  releases: ReleaseCalls
}

type MethodsOf<T> = { [Name in keyof T]: T[Name] extends (...args: never) => unknown ? Name : never }[keyof T]

export interface ShardOptions extends Omit<ShardContext, 'index' | 'writer' | 'time'> {
  store: Store
  timekeeper: Timekeeper
  /** The store has lost commits or has been restored, so any feed position held in memory may be wrong. */
  wentBack(): void
  isRunning(): boolean
  seekCosignatures(): Promise<void>
  /** The id of the host's run, which greetings carry. */
  run(): string
  record: WriterOptions['record']
}

export class Shard {
  readonly context: CallsContext
  readonly store: Store
  readonly writer: Writer
  readonly time: ShardTime
  readonly outbox: Outbox
  readonly subscribers: Subscribers
  readonly maintenance: Maintenance
  readonly calls: OpenCalls
  readonly scheduler: Scheduler
  readonly witnessing: Witnessing
  readonly journaled: JournaledErasures
  readonly recovery: Recovery
  readonly sameStore: SameStore
  readonly erasing: Erasing
  readonly queues: Queues
  readonly documents: Documents
  readonly uploads: Uploads
  readonly releases: Releases
  readonly sweeper: Sweeper
  readonly marker: Marker
  readonly #admission: Admission
  /**
   * Nothing is admitted or sent before the first commit, so a restore found at startup needs no reset of sockets or
   * links.
   */
  #hasCommitted = false

  constructor(
    readonly index: number,
    snapshot: Snapshot,
    private readonly options: ShardOptions,
  ) {
    this.store = options.store
    this.documents = options.documents
    const writer = new Writer(snapshot, {
      ...options,
      time: options.timekeeper,
      begin: (tx, instance) => this.#begin(tx, instance),
      finish: (tx) => this.#finish(tx),
      written: (outcome, known) => this.#written(outcome, known),
    })
    this.writer = writer
    this.time = new ShardTime({ ...options, index, writer })
    const base = { ...options, index, writer, time: this.time }
    const journaled = new JournaledErasures({ ...base, erased: () => this.maintenance.scrubSoon() })
    const recovery = new Recovery({ ...base, journaled })
    const context = { ...base, outbox: new Outbox({ ...base, recovery }), claims: new Claims(base) }
    const scheduler = new Scheduler(base)
    const maySend = (): boolean => !this.time.doubt && !options.cluster.trouble
    const closeSocketOf = (peer: string): void => this.subscribers.releaseNameEverywhere(peer, peer, false)
    const hasSocket = (peer: string): boolean => peer in this.subscribers.countInto({})
    scheduler.add(removedPeersSender(base))
    scheduler.add(removedMembersSender(context))
    // A request to erase a data subject is carried out to the end, even if its requester has gone.
    scheduler.add({
      type: 'upkeep',
      keys: () => writer.shard.sweeps?.slice(0, 1) ?? [],
      send: () => journaled.finishSweeps().then(() => 'idle'),
    })
    scheduler.add({
      type: 'upkeep',
      keys: () => (journaled.isBehind ? ['journal'] : []),
      send: async () => ((await journaled.catchUp()) ? 'done' : 'retry'),
    })
    this.context = context
    this.outbox = context.outbox
    this.scheduler = scheduler
    this.journaled = journaled
    this.recovery = recovery
    this.sameStore = new SameStore(base)
    this.erasing = new Erasing({ ...base, journaled, recovery })
    this.subscribers = new Subscribers({ ...context, scheduler, maySend })
    this.queues = new Queues({ ...context, recovery })
    scheduler.add(this.queues.upkeep)
    this.maintenance = new Maintenance(context)
    this.calls = new OpenCalls(context)
    this.witnessing = new Witnessing({
      ...base,
      recovery,
      closeSocketOf,
      fetchedNotices: new FetchedNotices({ ...base, hasSocket }),
    })
    this.marker = new Marker(base)
    this.uploads = new Uploads(base, this.marker)
    this.releases = new Releases(context, this.marker)
    this.sweeper = new Sweeper(base, this.marker)
    scheduler.add(this.sweeper)
    this.#admission = new Admission({ ...base, recovery, uploads: this.uploads, sameStore: this.sameStore })
  }

  /** `forStore` is the token of the store that the sender meant these submissions for. */
  admit(bearer: Bearer, submissions: Submission[], forStore?: string): Promise<BatchAnswer> {
    // Envelopes that this gateway's own links fetch have no credential, and do not count as contact from the peer.
    if (bearer.keyId ?? bearer.tokenHash) this.options.health.of(bearer.id).called(bearer.signedAt)
    return this.#admission.admit(bearer, submissions, forStore)
  }

  /** `callsEvery` is how soon the peer promises to greet again, in milliseconds. */
  async greet(bearer: Bearer, callsEvery?: number): Promise<Greeting> {
    const { health, setup } = this.options
    health.of(bearer.id).called(bearer.signedAt, callsEvery)
    const now = await this.time.now()
    const { id } = stillEntitled(setup(), bearer, now)
    return signGreeting(setup().signer(now), id, setup().trust, now, {
      features: featuresOf(this.options),
      run: this.options.run(),
      store: this.sameStore.token,
      documents: this.documents.tag,
    })
  }

  async policies(digests: string[]): Promise<Map<string, InheritedPolicy>> {
    return new Map(
      (await this.store.find({ digests })).flatMap(({ digest, policy }) => (policy ? [[digest, policy]] : [])),
    )
  }

  async inheritances(parents: string[], peer: string): Promise<Map<string, Inheritance>> {
    return inheritances(this.store, parents, peer)
  }

  async trace(query: TraceQuery): Promise<Trace[]> {
    await this.writer.catchUp()
    const inclusionOf = query.isProven ? this.witnessing.log.inclusion.bind(this.witnessing.log) : undefined
    const { store, setup, clock } = this.options
    return trace(
      { store, setup: setup(), state: this.writer.shard, peers: this.writer.peers, now: clock.now(), inclusionOf },
      query,
    )
  }

  derivatives(parents: string[]): Promise<Derivative[]> {
    return derivativesOf(this.store, parents)
  }

  async admitted(lookup: Lookup): Promise<{ digest: string; origin: string }[]> {
    return (await this.store.find(lookup)).filter(isAccepted).map(({ digest, origin }) => ({ digest, origin }))
  }

  status(): Promise<ShardStatus> {
    return shardStatus(this, this.context)
  }

  /** Why admission would answer 503 now, if it would. */
  async obstacle(): Promise<RefusalJson | undefined> {
    return ((await obstaclesOf(this, this.context))[0] ?? this.#admission.busy)?.toJSON()
  }

  async activity(only?: PageQuery): Promise<Activity> {
    return activity({ ...(await this.#source()), shard: this.index, peers: this.writer.peers }, only)
  }

  async latest(outcome?: Outcome): Promise<Latest> {
    return latest(await this.#source(), outcome)
  }

  async incidents(): Promise<Incidents> {
    return incidents(await this.#source())
  }

  async redrive(which: Redrive): Promise<number> {
    await this.writer.catchUp()
    // Wait for recovery, or a restored store could park the envelopes after the redrive.
    await this.recovery.ready()
    const peers = which.peer === undefined ? [...this.options.setup().peers.keys()] : [which.peer]
    if (which.digest) for (const peer of peers) await requireNoneAhead(this.writer, peer, which.digest)
    let count = 0
    for (const peer of peers)
      count += (await redrive(this.writer, peer, which)) + (await redriveWork(this.writer, peer, which))
    this.#retryNow(which.peer)
    return count
  }

  async discard(which: Discard): Promise<number> {
    await this.writer.catchUp()
    const since = this.writer.shard.head.seq
    const count = (await discard(this.writer, which)) + (await discardWork(this.writer, which, since))
    this.#retryNow(which.peer)
    return count
  }

  forgetName(peer: string, name: string): Promise<void> {
    return this.subscribers.deleteName(peer, name)
  }

  async planExport(query: ExportQuery): Promise<ExportPlan> {
    return planExport(this.store, this.writer, this.index, query, this.index === 0 ? await this.documents.held() : [])
  }

  async ledgerLines(first: number, last: number): Promise<string[]> {
    await this.options.nextTurn()
    return first > this.writer.shard.floor.seq ? this.store.lines(first, last, EXPORT_BYTES) : []
  }

  async recordExport(fields: EntryFields<'exported'>): Promise<void> {
    await this.writer.submit((tx) => tx.append('exported', fields))
  }

  prune(head: Head, operator: Operator): Promise<number> {
    return prune(this.store, this.writer, head, operator)
  }

  /** Returns the time that the ledger was set back from, if it was. */
  confirmClock(operator: Operator): Promise<string | undefined> {
    return this.time.confirm(operator)
  }

  async #source(): Promise<Source> {
    await this.writer.catchUp()
    return { ...this.options, state: this.writer.shard }
  }

  #retryNow(peer?: string): void {
    this.outbox.retryNow(peer)
    this.options.cluster.send({ type: 'retry', shard: this.index, peer })
  }

  async #begin(tx: Transaction, instance?: string): Promise<void> {
    this.time.begin(tx)
    tx.shard.subjectsSince ??= hasDecided(tx.shard) ? tx.shard.head.at : 0
    const isRestored = await this.recovery.begin(tx)
    // If this process has worked on the lost history, its run id is not recorded. It gets a new one after the restore.
    await this.sameStore.begin(tx, instance, this.options.isRunning() && !(isRestored && this.#hasCommitted))
  }

  async #finish(tx: Transaction): Promise<void> {
    this.context.claims.claimNew(tx)
    await fillWithNew(tx, this.context)
    recordKept(tx)
    this.journaled.write(tx)
  }

  #written(outcome: Parameters<WriterOptions['written']>[0], known: LedgerPosition): void {
    if (outcome !== 'landed') {
      this.outbox.forgetRetryGroups()
      this.maintenance.scrubSoon()
    }
    if (outcome === 'went-back')
      this.options.log('error', 'store-went-back', { shard: this.index, entries: this.writer.shard.head.seq })
    const isRestored = this.recovery.written(outcome === 'went-back' ? known : undefined)
    if (isRestored) this.outbox.forgetRetryGroups()
    if (outcome === 'went-back' || (isRestored && this.#hasCommitted)) this.options.wentBack()
    this.#hasCommitted = true
    this.calls.look()
    this.queues.waiters.look()
    this.options.changed()
  }
}
