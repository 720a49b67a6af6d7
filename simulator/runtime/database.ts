// What PostgreSQL is to replicas: one store behind a slow connection, a lock for each shard, a lease and signals.
import { join } from 'node:path'
import { systemClock } from '../../src/base/clock.js'
import { Refusal } from '../../src/base/refusal.js'
import type { Config } from '../../src/config/schema.js'
import { Folder } from '../../src/node/folder.js'
import { openFiles } from '../../src/node/sqlite-stores.js'
import {
  type ClusterStore,
  type InForce,
  LEASE_MS,
  type Report,
  type Signal,
  type View,
} from '../../src/store/cluster.js'
import type { ShardState } from '../../src/store/state.js'
import type { Changes, ShardLock, Store } from '../../src/store/store.js'
import type { Stores } from '../../src/store/stores.js'
import type { Random } from '../model/random.js'
import { FolderBucket } from '../stand-ins/bucket.js'
import { type Disk, type Files, intercept, readFiles, writeFiles } from './disk.js'
import { EPOCH, never, type Process, type Scheduler } from './scheduler.js'

/** The server ends a transaction whose client has been silent for this long. */
const SILENT_MS = 5000
const LISTED_MS = 600_000

interface Connection {
  process: Process
  cluster: ClusterStore
}

export class Database {
  /** Every query fails. */
  isAway = false
  /** While it is set, reads of a feed come from here. */
  #standby?: Stores
  #primary?: Stores
  #config?: Config
  #instance = 0
  #inForce?: InForce
  #lease?: { holder: string; ends: number }
  readonly #replicas = new Map<string, { heardAt: number; presence: unknown }>()
  readonly #locks = new Map<number, { process: Process; since: number }>()
  readonly #connections = new Set<Connection>()

  constructor(
    private readonly dir: string,
    private readonly disk: Disk,
    private readonly scheduler: Scheduler,
    private readonly random: Random,
  ) {}

  get dataDir(): string {
    return join(this.dir, 'primary', 'data')
  }

  /** The replicas' bucket. A failover leaves it as it is. */
  get filesDir(): string {
    return join(this.dir, 'bucket')
  }

  async connect(process: Process, config: Config): Promise<Stores> {
    this.#config = config
    this.#primary ??= await this.#open('primary')
    const connection = { process, cluster: this.#clusterFor(process) }
    this.#connections.add(connection)
    const byShard = [...this.#primary.byShard].map(([shard, store]): [number, Store] => {
      const call = async (method: string, args: unknown[]): Promise<unknown> => {
        await this.#roundTrip()
        const server = (method === 'items' && !Array.isArray(args[1]) && this.#standby) || this.#primary
        return structuredClone(await this.disk.call(process, server?.byShard.get(shard) as Store, method, args))
      }
      return [shard, { ...intercept(store, call), lock: (known) => this.#lock(process, shard, known) }]
    })
    const close = (): void => void this.#connections.delete(connection)
    return { byShard: new Map(byShard), bucket: new FolderBucket(this.filesDir), cluster: connection.cluster, close }
  }

  /** What a standby has received so far. */
  copy(): Files {
    return readFiles(this.dataDir)
  }

  /** Promotes a standby that has only these files. Open transactions end, and later commits are lost. */
  async failOver(files: Files): Promise<void> {
    this.close()
    writeFiles(this.dataDir, files)
    this.#instance++
    this.#locks.clear()
    this.#primary = await this.#open('primary')
  }

  /** For a while, reads of feeds come from a standby that has stopped following. */
  async readStale(ms: number): Promise<void> {
    if (this.#standby) return
    writeFiles(join(this.dir, 'standby', 'data'), this.copy())
    this.#standby = await this.#open('standby')
    await this.scheduler.sleep(ms)
    await this.#standby?.close()
    this.#standby = undefined
  }

  close(): void {
    for (const server of [this.#primary, this.#standby]) void server?.close()
    this.#primary = this.#standby = undefined
  }

  #open(name: string): Promise<Stores> {
    return openFiles(new Folder(join(this.dir, name)), this.#config as Config, systemClock, () => undefined)
  }

  async #roundTrip(): Promise<void> {
    await this.scheduler.sleep(this.random.between(0, 3))
    if (this.isAway) throw unavailable()
  }

  async #lock(process: Process, shard: number, known: ShardState): Promise<ShardLock> {
    const { scheduler } = this
    const isFree = (): boolean => {
      const held = this.#locks.get(shard)
      return !held?.process.isAlive || scheduler.now - held.since > SILENT_MS
    }
    for (await this.#roundTrip(); !isFree(); await this.#roundTrip()) await scheduler.sleep(5)
    if (!process.isAlive) return never()
    const mine = { process, since: scheduler.now }
    this.#locks.set(shard, mine)
    const store = this.#primary?.byShard.get(shard) as Store
    const snapshot = await store.snapshot()
    const lock = {
      snapshot: JSON.stringify(snapshot.shard) === JSON.stringify(known) ? undefined : snapshot,
      inForce: this.#inForce?.hash,
      instance: String(this.#instance),
      commit: async (changes: Changes): Promise<void> => {
        await this.#roundTrip()
        if (this.#locks.get(shard) !== mine) throw unavailable()
        await this.disk.call(process, store, 'commit', [changes])
        this.#signal(process, { type: 'committed', shard, version: changes.shard.version })
        await this.#roundTrip()
      },
      release: () => void (this.#locks.get(shard) === mine && this.#locks.delete(shard)),
    }
    return lock
  }

  #clusterFor(process: Process): ClusterStore {
    const allowed = new Set<string>()
    return {
      meet: async <Presence>(report?: Report<Presence>) => {
        await this.#roundTrip()
        if (report?.putInForce && allowed.delete(report.putInForce.hash)) this.#putInForce(process, report.putInForce)
        if (report) this.#take(report)
        return (await this.#view()) as View<Presence>
      },
      allowClaim: (hash) => void allowed.add(hash),
      replacedAt: async () => undefined,
      revoke: async (revocations) => this.#putInForce(process, { ...(this.#inForce as InForce), revocations }),
      leave: async (id) => {
        this.#replicas.delete(id)
        if (this.#lease?.holder === id) this.#lease = undefined
        this.#signal(process, { type: 'look' })
      },
      send: (signal) => this.#signal(process, signal),
    }
  }

  #putInForce(by: Process, claim: InForce): void {
    this.#inForce = { ...claim, revocations: { ...this.#inForce?.revocations, ...claim.revocations } }
    this.#signal(by, { type: 'look' })
  }

  #take({ id, presence, wantsLease }: Report<unknown>): void {
    const { now } = this.scheduler
    this.#replicas.set(id, { heardAt: now, presence: JSON.parse(JSON.stringify(presence)) })
    if (this.#lease && this.#lease.holder !== id && this.#lease.ends > now) return
    this.#lease = wantsLease ? { holder: id, ends: now + LEASE_MS } : undefined
  }

  async #view(): Promise<View<unknown>> {
    const { now } = this.scheduler
    const snapshots = await Promise.all([...(this.#primary?.byShard.values() ?? [])].map((store) => store.snapshot()))
    const view = {
      time: EPOCH + now,
      instance: String(this.#instance),
      inForce: this.#inForce,
      leader: this.#lease && this.#lease.ends > now ? this.#lease.holder : undefined,
      versions: snapshots.map(({ shard }) => shard.version),
      replicas: [...this.#replicas]
        .filter(([, { heardAt }]) => now - heardAt < LISTED_MS)
        .map(([id, { heardAt, presence }]) => {
          return { id, heardAt: new Date(EPOCH + heardAt).toISOString(), isAlive: now - heardAt <= LEASE_MS, presence }
        }),
    }
    return view
  }

  /** The interface allows a signal to be lost, so one in twenty is. */
  #signal(from: Process, signal: Signal): void {
    if (this.isAway || !from.isAlive) return
    for (const { process, cluster } of this.#connections)
      if (process !== from && this.random.chance(0.95))
        this.scheduler.after(2, () => cluster.onSignal?.(signal), process)
  }
}

function unavailable(): Refusal {
  return new Refusal('store-unavailable', 'The database cannot be reached. Try again.', { retryAfter: 1 })
}
