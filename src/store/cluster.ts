// The state that a gateway's replicas share apart from its shards: the settings in force, the lease and heartbeats.

import type { Revocations } from '../chain/revocations.js'
import type { ErasureNotice, ErasureRequest } from '../evidence/erasure.js'
import type { Operator } from '../evidence/operator.js'
import type { SubjectRequest } from '../evidence/subject-request.js'

/** A replica counts as alive, and keeps the lease, for this long after its last heartbeat. */
export const LEASE_MS = 6000

/** The settings that one replica has put in force for all replicas. */
export interface InForce {
  /** `Setup.hash`. */
  hash: string
  retentionMs: number
  /** Revocations accumulate. One stays in force even if a later replica does not list it. */
  revocations: Revocations
}

export interface Report<Presence> {
  id: string
  presence: Presence
  /** True takes or renews the lease. False gives it up. */
  wantsLease: boolean
  putInForce?: InForce
}

export interface View<Presence> {
  /** The current time on the database's clock. */
  time: number
  /** The same for all replicas. It changes whenever the database may have lost commits, as at a restart or a failover. */
  instance: string
  inForce?: InForce
  /** The replica that holds the lease. */
  leader?: string
  /** Each shard's `ShardState.version`. */
  versions: number[]
  /** A replica that shut down cleanly is not listed. A replica that went silent stays listed for some minutes. */
  replicas: { id: string; heardAt: string; isAlive: boolean; presence: Presence }[]
}

/** An envelope that has been erased on request. */
export interface ErasedLine extends ErasureNotice {
  expires_at: number
  passed_to: string[]
  /** Who asked for the erasure, and a partner's signed request. Lines from release 0.2.0 have neither. */
  by?: string
  operator?: Operator
  request?: ErasureRequest
  subject_request?: SubjectRequest
}

/** A data subject that has been erased. */
interface SubjectLine {
  digest: string
  subject_request: SubjectRequest
  /** The id and the salt, under the store key. */
  encrypted: string
  by: string
  operator?: Operator
  passed_to: string[]
}

/** If the envelope had not arrived yet, the journal records the erasure request instead. */
export type JournalLine = ErasedLine | SubjectLine | ErasureRequest

/** A message between replicas. It may be lost, so it only speeds up work that happens anyway or is optional. */
export type Signal =
  | { type: 'committed'; shard: number; version: number }
  /** The view has changed, so the receiver should read it again. */
  | { type: 'look' }
  | { type: 'retry'; shard: number; peer?: string }
  | { type: 'erased'; shard: number; record: number; line: JournalLine }
  /** A subscription name was taken or deleted at this time. */
  | { type: 'name'; shard: number; peer: string; name: string; at: number; isDeleted: boolean }

export interface ClusterStore {
  /** A heartbeat: stores the report, if there is one, and then reads the view. Heartbeats must not overlap. */
  meet<Presence>(report?: Report<Presence>): Promise<View<Presence>>
  /**
   * Lets one later report put this setup in force. Without this step, a replica can read its folder and not impose it
   * on the others. `folderHash` is the hash of the same setup without the revocations that other replicas recorded.
   */
  allowClaim(hash: string, folderHash: string): void
  /** When another folder's settings replaced those with this hash. Undefined if they were never replaced. */
  replacedAt(folderHash: string): Promise<number | undefined>
  /** Adds to the revocations in force, and changes nothing else. */
  revoke(revocations: Revocations): Promise<void>
  leave(id: string): Promise<void>
  /** Sends a signal to the other replicas. It never fails. */
  send(signal: Signal): void
  onSignal?: (signal: Signal) => void
}
