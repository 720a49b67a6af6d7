// What the replicas of one gateway share beside its shards: the settings in force, the lease, and word of each other.
import type { Revocations } from '../chain/revocations.js'
import type { ErasureNotice, ErasureRequest } from '../evidence/erasure.js'

/** A replica counts as alive, and keeps the lease, for this long after it was last heard from. */
export const LEASE_MS = 6000

/** What one replica has put in force for all. */
export interface InForce {
  /** `Setup.hash`. */
  hash: string
  retentionMs: number
  /** Those that a later replica does not list stay. */
  revocations: Revocations
}

export interface Report<Presence> {
  id: string
  presence: Presence
  /** Whether to take or renew the lease. Otherwise it is given up. */
  wantsLease: boolean
  putInForce?: InForce
}

export interface View<Presence> {
  /** By the database's clock. */
  time: number
  /** The same for all replicas. It changes whenever the database may have lost commits, as at a restart or a failover. */
  instance: string
  inForce?: InForce
  /** The replica that holds the lease. */
  leader?: string
  /** Each shard's `ShardState.version`. */
  versions: number[]
  /** One that has left in good order is not listed. One that went silent is, for some minutes. */
  replicas: { id: string; heardAt: string; isAlive: boolean; presence: Presence }[]
}

/** An envelope that has been erased on request. */
export interface ErasedLine extends ErasureNotice {
  expires_at: number
  passed_to: string[]
  /** Who asked, and a partner's signed request. Lines from release 0.2.0 have neither. */
  by?: string
  request?: ErasureRequest
}

/** For an envelope that had not come, the request stands in. */
export type JournalLine = ErasedLine | ErasureRequest

/** A signal may be lost, so each only hastens what would happen anyway or can be done without. */
export type Signal =
  | { type: 'committed'; shard: number; version: number }
  /** The view has changed. */
  | { type: 'look' }
  | { type: 'retry'; shard: number; peer?: string }
  | { type: 'erased'; shard: number; line: JournalLine }
  /** A subscription name was taken or deleted at this time. */
  | { type: 'name'; shard: number; peer: string; name: string; at: number; isDeleted: boolean }

export interface ClusterStore {
  /** Hands in the report, if there is one, and then looks. Calls must not overlap. */
  meet<Presence>(report?: Report<Presence>): Promise<View<Presence>>
  /**
   * A report puts a setup in force only after this, and once. So a replica can read its folder without imposing it.
   * `folderHash` is that of the same setup without the revocations that others have recorded.
   */
  allowClaim(hash: string, folderHash: string): void
  /** When a folder that was in force gave way to another, if it has. */
  replacedAt(folderHash: string): Promise<number | undefined>
  /** Adds to the revocations in force, and changes nothing else. */
  revoke(revocations: Revocations): Promise<void>
  leave(id: string): Promise<void>
  /** To the other replicas. It never fails. */
  send(signal: Signal): void
  onSignal?: (signal: Signal) => void
}
