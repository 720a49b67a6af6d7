// The shards that live in one process or one Durable Object, with the clock, the links and the timers that they share.

import { type Refusal, reasonOf } from '../base/refusal.js'
import type { Setup } from '../config/setup.js'
import type { Signal } from '../store/cluster.js'
import type { Snapshot, Store } from '../store/store.js'
import { AgreedClock } from './clock/agreed-clock.js'
import { lastKnownTime, Timekeeper } from './clock/timekeeper.js'
import { ALONE, type Presence } from './cluster.js'
import type { Transaction } from './commit/transaction.js'
import { stopping, wentBack } from './commit/writer.js'
import { Documents } from './documents/documents.js'
import { readStored, type Stored } from './documents/stored.js'
import { COMPACT_EVERY_MS } from './erasure/journal.js'
import type { Gateway } from './gateway.js'
import { Health, type Seen } from './health.js'
import { type LinkPlan, Links, type PeerTransports, planLinks } from './links/links.js'
import { Replica, type Replication } from './replica/replica.js'
import type { Runtime } from './runtime.js'
import { Shard } from './shard.js'

export interface HostOptions {
  /** The stores by shard number. */
  stores: Map<number, Store>
  runtime: Runtime
  reach: PeerTransports
  /** The whole gateway, wherever its other shards are. */
  gateway(): Gateway
  /** Present if other processes share the stores. */
  replication?: Replication
}

export class Host {
  readonly shards: Shard[]
  readonly timekeeper: Timekeeper
  readonly replica?: Replica
  /** The setup in force: the folder's setup, with the changes that signed documents have made since. */
  setup: Setup
  /** The folder's own setup, which is what replicas must agree on. */
  base: Setup
  readonly #documents: Documents
  readonly #health: Health
  readonly #links: Links
  #plans: LinkPlan[] = []
  /** A random id for this run. A new id tells partners that the store may have changed since they last spoke to it. */
  #runId = crypto.randomUUID()
  #running = false
  /** When the journal is next compacted, by `Clock.elapsed`. */
  #compactAt = 0
  #runsLinks = false

  /** The shards serve requests at once. Links and timers start with `configure`. */
  static async open(setup: Setup, options: HostOptions): Promise<Host> {
    const stores = [...options.stores.values()]
    const snapshots = await Promise.all(stores.map((store) => store.snapshot()))
    const first = stores[0] as Store
    const seen = (await first.note<Record<string, Seen>>('health')) ?? {}
    return new Host(setup, options, snapshots, seen, await readStored(first))
  }

  private constructor(
    setup: Setup,
    private readonly options: HostOptions,
    snapshots: Snapshot[],
    seen: Record<string, Seen>,
    stored: Stored,
  ) {
    const { stores, reach, gateway, replication } = options
    const agreedClock = replication && new AgreedClock(options.runtime.clock, replication.clock)
    const runtime: Runtime = {
      ...options.runtime,
      clock: agreedClock ?? options.runtime.clock,
      wakeIn: (ms) => this.#running && options.runtime.wakeIn(ms),
    }
    const { clock, log, hibernates } = runtime
    const documents = new Documents(setup, [...stores.values()][0] as Store, stored, {
      ...runtime,
      changed: (followed) => this.#useSetup(followed),
      commit: async () => this.shards[0]?.writer.submit(() => undefined),
    })
    this.#documents = documents
    this.base = setup
    this.setup = documents.setup
    const timekeeper = new Timekeeper(
      setup.id,
      clock,
      log,
      !hibernates,
      lastKnownTime(snapshots, replication?.view.time),
    )
    if (![...setup.peers.values()].some((peer) => peer.gateway)) timekeeper.takeGapAsStop()
    const replica =
      replication &&
      new Replica({
        ...replication,
        log,
        agreedClock,
        setup: () => this.base,
        presence: () => this.#presence(),
        obstacle: () => gateway().obstacle(),
        met: () => this.#afterHeartbeat(),
        heard: (signal) => this.#onSignal(signal),
      })
    const retentionMs = (): number => replica?.view.inForce?.retentionMs ?? this.setup.config.retention * 1000
    const shared = {
      ...runtime,
      timekeeper,
      documents,
      cluster: replica ?? ALONE,
      retentionMs,
      setup: () => this.setup,
      problems: () => this.#problems(),
    }
    const health = new Health(seen, {
      ...shared,
      sawTime: (...sighting) => timekeeper.compare(...sighting),
      save: (all) => this.#saveHealth(all),
    })
    this.timekeeper = timekeeper
    this.replica = replica
    this.#health = health
    this.shards = [...stores].map(([index, store], place) => {
      const events = {
        changed: () => this.#afterChange(shard),
        wentBack: () => this.#afterRollback(shard),
        seekCosignatures: async () => this.#links.rounds?.now(),
        run: () => this.#runId,
        record: (tx: Transaction) => (place === 0 ? documents.record(tx) : undefined),
        isRunning: () => this.#running,
      }
      const shard: Shard = new Shard(index, snapshots[place] as Snapshot, { ...shared, ...events, store, health })
      return shard
    })
    this.#links = new Links({ ...shared, runtime, networkFor: reach.networkFor, shards: this.shards, health, gateway })
    if (replica) this.#learnFromReplicas(replica)
  }

  /** Puts a setup in force. It throws, and changes nothing, if a file that a link needs cannot be read. */
  configure(setup: Setup): void {
    this.#plans = planLinks(setup, this.options.reach)
    const isFirst = !this.#running
    this.base = setup
    this.#running = true
    this.replica?.putInForce(setup)
    this.#useSetup(this.#documents.configure(setup))
    if (isFirst) for (const { subscribers } of this.shards) subscribers.endLostRanges()
  }

  /** Does the work that is due, and asks the runtime for the next tick. It never rejects. */
  async tick(): Promise<void> {
    if (!this.#running) return
    if (this.timekeeper.takeTurn()) {
      this.#health.dateNoLaterThanNow()
      this.#links.compareClocks()
    }
    this.#links.tick()
    for (const { subscribers, scheduler, recovery } of this.shards) {
      subscribers.tick()
      scheduler.wake()
      // The error is ignored here, because the next attempt to admit or send reports it.
      recovery.ready().catch(() => undefined)
    }
    this.#compactJournal()
    await Promise.all(this.shards.map(({ maintenance }) => maintenance.tick()))
    for (const shard of this.shards) this.#afterChange(shard)
  }

  /**
   * The time for an envelope that the gateway creates. Admission uses the ledger's time, which may be ahead of the
   * clock.
   */
  async now(): Promise<number> {
    const now = await this.timekeeper.now()
    return Math.max(now, ...this.shards.map(({ time }) => time.ledgerTime(now)))
  }

  /** A JWT was refused because of its date. If a partner signed it, this gateway's clock may be the wrong one. */
  sawUntimelyJwt(signer: string, signedAt: number): void {
    if (this.setup.peers.get(signer)?.gateway) this.timekeeper.compare(signer, signedAt, false)
  }

  /** Erases due content in a gateway that a command has opened briefly. Erases nothing while the clock is in doubt. */
  async eraseDue(): Promise<void> {
    for (const { journaled } of this.shards) await journaled.catchUp()
    if (this.timekeeper.doubt || this.replica?.view.leader) return
    this.timekeeper.takeGapAsStop()
    await Promise.all(
      this.shards.map(async ({ recovery, maintenance, sweeper }) => {
        await recovery.ready()
        await maintenance.eraseAll()
        // The keys are erased, so the parts can wait for the next start if the bucket cannot be reached now.
        await sweeper.send('sweep')
      }),
    )
  }

  /** Closes sockets and links. Requests in progress can still commit. */
  async stop(graceMs: number): Promise<void> {
    if (!this.#running) return
    this.#running = false
    for (const { subscribers, queues } of this.shards) {
      subscribers.closeAll(stopping())
      queues.waiters.stop()
    }
    this.#health.save()
    // Callers that wait for a reply get an answer before their connections are closed.
    await Promise.all([this.#links.stop(graceMs), ...this.shards.map(({ calls }) => calls.stop(graceMs * 0.8))])
    await this.replica?.leave()
  }

  /** Commits what is waiting. The stores can then be closed. */
  async close(): Promise<void> {
    await Promise.all(this.shards.map(({ writer }) => writer.close()))
  }

  #useSetup(setup: Setup): void {
    this.setup = setup
    if (!this.#running) return
    this.#runLinks()
    for (const shard of this.shards) {
      // Every commit first records any new terms. If this commit fails, the next one records them.
      shard.writer.submit(() => undefined).catch(() => undefined)
      shard.subscribers.review()
      shard.subscribers.hurry()
      shard.outbox.retryNow()
    }
  }

  #runLinks(): void {
    this.#runsLinks = this.replica?.leads ?? true
    const plans = this.#plans.filter(({ peer }) => !this.setup.peers.get(peer)?.removed)
    this.#links.run(this.#runsLinks ? plans : undefined)
  }

  #afterChange(shard: Shard): void {
    if (shard === this.shards[0]) this.#documents.look(shard.writer.shard.documents)
    if (!this.#running) return
    shard.scheduler.wake()
    shard.recovery.kick()
    shard.maintenance.changed()
    this.options.runtime.wakeIn(Math.min(shard.subscribers.dueIn, this.#links.dueIn))
  }

  /** Journal lines are dropped by age, so compaction waits until the clock is trusted. */
  #compactJournal(): void {
    const { journal, clock, log } = this.options.runtime
    const isClockSure = this.shards.every(({ time }) => time.isSure)
    if (!journal || !isClockSure || clock.elapsed() < this.#compactAt) return
    this.#compactAt = clock.elapsed() + COMPACT_EVERY_MS
    const compact = async (): Promise<void> => {
      await Promise.all(this.shards.map(({ recovery }) => recovery.ready()))
      await this.shards[0]?.journaled.compact()
      // Replaying now leaves no lines for the next start to read.
      for (const { journaled } of this.shards) if (this.#running) await journaled.replay()
    }
    compact().catch(
      (error: unknown) => this.#running && log('warn', 'journal-not-compacted', { error: reasonOf(error) }),
    )
  }

  #afterRollback({ subscribers }: Shard): void {
    this.#runId = crypto.randomUUID()
    subscribers.closeAll(wentBack())
    if (!this.#running) return
    // Records the loss, and the new run in every shard.
    for (const { writer } of this.shards) writer.submit(() => undefined).catch(() => undefined)
    this.#links.run()
    this.#runLinks()
  }

  #saveHealth(seen: Record<string, Seen>): void {
    this.shards[0]?.writer.submit((tx) => tx.change().notes.set('health', seen)).catch(() => undefined)
    if (this.#running) void this.replica?.meet()
  }

  /** The problems of this process, which no store knows of. */
  #problems(): Refusal[] {
    const unjournaled = this.shards.flatMap(({ journaled }) => journaled.problem ?? []).slice(0, 1)
    return [this.options.runtime.problems?.() ?? [], unjournaled, this.#links.problem ?? []].flat()
  }

  #presence(): Presence {
    const problem = this.timekeeper.doubt ?? this.replica?.ownTrouble
    for (const { subscribers } of this.shards) subscribers.noteContacts()
    const seen = this.#health.all
    if (!this.#runsLinks) for (const each of Object.values(seen)) each.links = {}
    const faults = [
      ...this.#problems(),
      ...this.shards.flatMap(({ marker }) => marker.problem ?? []),
      ...[...this.options.stores.values()].flatMap(({ damage }) => damage ?? []),
    ]
    return {
      sockets: this.shards.reduce((counts, { subscribers }) => subscribers.countInto(counts), {}),
      seen,
      problem: problem && { code: problem.code, message: problem.message },
      faults: faults.map(({ code, message }) => ({ code, message })),
    }
  }

  #afterHeartbeat(): void {
    const { replica } = this
    if (!this.#running || !replica) return
    if (!replica.isCutOff) this.#learnFromReplicas(replica)
    if (replica.leads !== this.#runsLinks) {
      this.options.runtime.log('info', replica.leads ? 'lease-taken' : 'lease-ended', { replica: replica.id })
      for (const { outbox } of this.shards) outbox.forgetRetryGroups()
      this.#runLinks()
    }
    const { reasonToStepAside } = replica
    for (const shard of this.shards) {
      if (reasonToStepAside) shard.subscribers.closeAll(reasonToStepAside)
      if (replica.isCutOff) continue
      if (replica.leads) shard.subscribers.endLostRanges()
      if (replica.view.versions[shard.index] !== shard.writer.shard.version) this.#catchUp(shard)
      this.#afterChange(shard)
    }
  }

  #learnFromReplicas({ others, view, viewAge }: Replica): void {
    this.timekeeper.compare('the database', view.time + viewAge, false)
    for (const { presence } of others) this.#health.learn(presence.seen)
  }

  #onSignal(signal: Exclude<Signal, { type: 'look' }>): void {
    const shard = this.shards[signal.shard]
    if (!shard) return
    if (signal.type === 'committed') this.#catchUp(shard)
    else if (signal.type === 'retry') shard.outbox.retryNow(signal.peer)
    else if (signal.type === 'erased') shard.journaled.heard(signal.record, signal.line)
    else if (signal.type === 'name') shard.subscribers.releaseName(signal)
  }

  #catchUp({ writer }: Shard): void {
    writer.catchUp().then(
      // A replica commits only when it trusts its clock, so another replica's recent commit confirms this one's clock.
      () => this.timekeeper.doubt && this.timekeeper.compare(this.setup.id, writer.shard.aliveAt ?? 0, true),
      () => undefined,
    )
  }
}
