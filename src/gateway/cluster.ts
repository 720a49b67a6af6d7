// What a shard may ask about the other processes that use its store. On PostgreSQL, `replica/` answers. Everywhere
// else there are none, and `ALONE` answers.
import type { Refusal } from '../base/refusal.js'
import type { Signal } from '../store/cluster.js'
import type { Seen } from './health.js'

export interface Cluster {
  /** Whether other processes may write to the store. */
  readonly isShared: boolean
  /** This process's name among them. Stored records use it, so `ALONE` must keep the empty name. */
  readonly id: string
  /** Whether this process runs the links and erases what is due. */
  readonly leads: boolean
  /** Why this process may neither admit nor send, as far as it knows. */
  readonly trouble?: Refusal
  /** The database instance that holds the store. It changes at a failover. */
  readonly instance?: string
  /** Whether another process is still running. */
  isAlive(id: string): boolean
  /** Resolves once `trouble` is up to date. Throws if the database cannot be reached. */
  settled(): Promise<void> | void
  /** Throws unless this process may admit and send now. */
  confirm(): Promise<void> | void
  /** Checks this process's setup against the hash of the setup in force, which a commit has read under its lock. */
  judge(inForce: string | undefined): Refusal | undefined
  /** Tells the other processes. The signal may be lost. */
  send(signal: Signal): void
  status(): Promise<ClusterStatus>
}

export const ALONE: Cluster = {
  isShared: false,
  id: '',
  leads: true,
  isAlive: () => false,
  settled() {},
  confirm() {},
  judge: () => undefined,
  send() {},
  status: async () => ({ others: [] }),
}

export interface ClusterStatus {
  /** The database cannot be reached, so nothing else is known. */
  isCutOff?: boolean
  problem?: { code: string; message: string }
  /** The `faults` of the other live processes. Each message names its process. */
  faults?: Presence['faults']
  /** What the other live processes report. */
  others: Presence[]
  replicas?: ReplicaStatus[]
}

/** What a replica reports about itself to the others. */
export interface Presence {
  /** Open sockets, by peer. */
  sockets: Record<string, number>
  seen: Record<string, Seen>
  /** Why this replica admits nothing, if the cause is its clock or its settings. It then gives up the lease. */
  problem?: { code: string; message: string }
  /**
   * Why its `/readyz` failed at the last check. This does not move the lease. The leader commits most, so it would be
   * the first to see a fault of the database, and each replica in turn would step aside.
   */
  obstacle?: { code: string; message: string }
  /** What needs an operator at this replica, although the replica stays ready. */
  faults?: { code: string; message: string }[]
  /** `AgreedClock.aheadMs`. */
  clockAheadMs?: number
}

export interface ReplicaStatus {
  id: string
  /** A `lost` replica has gone silent without shutting down. */
  state: 'ready' | 'not-ready' | 'lost'
  /** Whether it runs the links and the maintenance. */
  leads: boolean
  /** Whether it is the one that gives this status. */
  answering: boolean
  sockets: number
  problem?: { code: string; message: string }
}
