// What a store keeps of each peer and of the shard as a whole. It is plain data, which the writer holds in memory.
import type { FailureNotice } from '../evidence/call-failure.js'
import type { Tree } from '../evidence/checkpoint.js'
import { type EntryOf, GENESIS, type LedgerPosition } from '../evidence/entry.js'
import type { FeedItem } from './records.js'

/** The part of a feed after `from`, up to `to`, that a socket with these topic patterns was sent. */
export interface SentRange {
  topics?: string[]
  from: number
  to: number
}

export interface OpenRange extends Omit<SentRange, 'to'> {
  /** Where the socket is, if the gateway has replicas. */
  replica?: string
}

export interface PeerState {
  /** The last position in its feed. */
  tail: number
  queued: number
  /** Counts by code: of all that are parked, and of those among them that a link tries again unasked. */
  parked: Record<string, number>
  retrying: Record<string, number>
  /** The bytes that are queued or parked for it, by sender. */
  waitingBytes: Record<string, number>
  /** The bytes held that came from it. */
  storedBytes: number
  received: number
  delivered: number
  expired: number
  /** Of those counted as expired, how many were handed over in time and acknowledged afterwards. */
  late: number
  discarded: number
  dropped: number
  /** Whether its broker cannot tell which of the messages that it lost were for us. */
  isDroppedInexact?: boolean
  /** What closed sockets were sent, and where the open ones began. */
  sent: SentRange[]
  reading: OpenRange[]
  /** Its feed of notices of erasure: the last position, and how many are in these states. */
  notices?: { tail: number; queued: number; parked: number }
  /** The positions of the calls that are queued for it, which `queued` does not count. */
  calls?: number[]
  /** Its own calls in flight: when each expires, by the request's id. */
  asking?: Record<number, number>
  /** What it has yet to be told of its calls. */
  failures?: (FailureNotice & { until: number })[]
  /** The furthest position in its feed that it has signed for. */
  signedFor?: number
  /** The latest sign that its ledger has lost history. */
  diverged?: { finding: EntryOf<'diverged'>['finding']; at: number }
  /** When it last lacked envelopes that it had signed for, and how many of late were sent again, or could not be. */
  lacked?: { at: number; resent: number; lost: number }
  /** While its feed is searched backwards for those: the position that the search has come down to. */
  search?: { before: number; urgent: boolean }
  /** The store has been restored, and this partner has yet to say which erasures have passed between us. */
  isAwaited?: true
  /** If it has answered while it was waiting for others itself: how complete that answer was. */
  answer?: { depth: number; doubts_before?: number }
  /** The end of its feed at the last restore. Items up to here wait for the partners that have had their envelopes. */
  restoredThrough?: number
  /** How many items are parked as `recovering`, by their ordering key. */
  recovering?: Record<string, number>
}

export interface ShardState {
  /** Counts commits. */
  version: number
  head: LedgerPosition
  /** The last entry that was pruned. */
  floor: LedgerPosition
  /** Oldest first. Only the last still grows. */
  trees: Tree[]
  /** The last entry that witnesses should see. Without it, that is the head. */
  news?: number
  /** The entries that set the ledger's time back. */
  clockResets: LedgerPosition[]
  /** The hashes of the last terms entry, and of the terms in it. */
  terms?: { entry: string; content: string }
  /** What the clock read at the last commit. */
  aliveAt?: number
  /** An export has been signed up to this time, so no entry may be dated earlier. Only replicas need it stored. */
  sealedAt?: number
  /** When the store was last put back to an earlier state. */
  restoredAt?: number
  recovery?: {
    /** History may be lost from this time on. */
    since: number
    /** The hash of the last entry that is known to be lost. */
    lost?: string
    /** Whether the envelopes that must wait for a partner have been parked. */
    isParked?: boolean
  }
  /** The latest processes that have worked on the store since it was last restored. */
  runs?: string[]
  /** The database's instance at the last commit. */
  instance?: string
  /** Counts the notices of erasure that have been made, for all peers. */
  notices?: number
  /** Once an envelope is barred, admission looks up digests too, since a request's message id is only the asker's word. */
  hasBars: boolean
  /** The store's size at two recent times, oldest first. */
  sizes?: { at: number; used: number }[]
  /** For recent five-minute slots: the slot's number, and some counts at its start. */
  traffic?: number[][]
  /** A step of the clock that nobody has borne out. Records up to `through` are erased `lagMs` later for it. */
  unproven?: { at: number; lagMs: number; through: number }
  /** Counts by `accepted`, `duplicate`, `refused CODE` and `withheld CODE`. */
  decisions: Record<string, number>
}

export const NEW_PEER: PeerState = {
  tail: 0,
  queued: 0,
  parked: {},
  retrying: {},
  waitingBytes: {},
  storedBytes: 0,
  received: 0,
  delivered: 0,
  expired: 0,
  late: 0,
  discarded: 0,
  dropped: 0,
  sent: [],
  reading: [],
}

const BEFORE_FIRST_ENTRY: LedgerPosition = { seq: 0, at: 0, hash: GENESIS }

export const NEW_SHARD: ShardState = {
  version: 0,
  head: BEFORE_FIRST_ENTRY,
  floor: BEFORE_FIRST_ENTRY,
  trees: [],
  hasBars: false,
  clockResets: [],
  decisions: {},
}

export function noteSignedFor(peer: PeerState, { position, call }: FeedItem): void {
  if (!call) peer.signedFor = Math.max(peer.signedFor ?? 0, position)
}

/** The tree that the last `restored` entry began. */
export function lastRestoreOf({ restoredAt, trees }: ShardState): Tree | undefined {
  return restoredAt === undefined ? undefined : trees.at(-1)
}

export function hasDecided({ decisions }: ShardState): boolean {
  return Object.keys(decisions).length > 0
}

/** Adds to a count, and drops one that comes to nothing. */
export function addTo(counts: Record<string, number>, name: string, amount: number): void {
  const sum = (Object.hasOwn(counts, name) ? (counts[name] as number) : 0) + amount
  if (sum === 0) delete counts[name]
  else counts[name] = sum
}
