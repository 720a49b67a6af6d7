// The state that a store keeps for each peer and for the whole shard. It is plain data, which the writer holds in
// memory.

import type { FailureNotice } from '../evidence/call-failure.js'
import type { Tree } from '../evidence/checkpoint.js'
import { type EntryOf, GENESIS, type LedgerPosition } from '../evidence/entry.js'
import type { FeedItem, Stream } from './records.js'
import type { QueueState } from './work.js'

export interface PeerState {
  /** The last position in the peer's feed. */
  tail: number
  queued: number
  /** `parked` counts all parked items by code. `retrying` counts those among them that a link retries automatically. */
  parked: Record<string, number>
  retrying: Record<string, number>
  /** The bytes that are queued or parked for it, by sender. */
  waitingBytes: Record<string, number>
  /** The size of the stored content that came from this peer. */
  storedBytes: number
  /** A file that did not fit in its share of the store. It may be refused long before `storedBytes` nears the limit. */
  refusedFile?: { size: number; at: number }
  received: number
  delivered: number
  expired: number
  /** Of those counted as expired, how many were handed over in time and acknowledged afterwards. */
  late: number
  discarded: number
  dropped: number
  /** True if the peer's broker cannot tell which of the messages that it dropped were for us. */
  isDroppedInexact?: boolean
  /** How many of its consumers have an offset. */
  names?: number
  /**
   * By host, how many ranges of its consumers are open there. `epoch` changes when another host closes them, so that a
   * socket can check its own range without reading the store.
   */
  openRanges?: Record<string, { count: number; epoch: number }>
  /** The peer's feed of erasure notices: its last position, and how many notices are queued and parked. */
  notices?: { tail: number; queued: number; parked: number }
  /** The files that are on their way to a partner, at most one for each topic. The partner may have refused one for now. */
  transfers?: { position: number; topic: string; code: string; queuedAt: number }[]
  /** How many items are set aside behind a file, for each topic. */
  behindFiles?: [topic: string, count: number][]
  /** A hub's work queues. */
  queues?: QueueState[]
  /** The positions of the calls that are queued for it, which `queued` does not count. */
  calls?: number[]
  /** The peer's own calls in flight: the deadline of each, by the id of the request's record. */
  asking?: Record<number, number>
  /** Those of them whose replies are being streamed. */
  streams?: Record<number, Stream>
  /** The failed calls that the peer has yet to be told of. A notice waits while the position `behind` is queued. */
  failures?: (FailureNotice & { until: number; behind?: number })[]
  /** The furthest position in its feed that it has signed for. */
  signedFor?: number
  /** The latest sign that its ledger has lost history. */
  diverged?: { finding: EntryOf<'diverged'>['finding']; at: number }
  /**
   * When the partner last lacked envelopes that it had signed for. `resent` and `lost` count the recent ones that were
   * sent again, and those that could not be.
   */
  lacked?: { at: number; resent: number; lost: number }
  /**
   * Present while the feed is searched backwards for envelopes that the partner lacks. `before` is the position that
   * the search has reached, and `beganAt` is the value of `signedFor` when it began.
   */
  search?: { before: number; urgent: boolean; beganAt?: number }
  /** The store has been restored, and this partner has yet to say which erasures have passed between us. */
  isAwaited?: true
  /** How complete the partner's answer was, if it answered while it was still waiting for its own partners. */
  answer?: { depth: number; doubts_before?: number }
  /** An envelope with a data subject has come from this peer, even if it was refused, or has been queued for it. */
  hasSubjects?: true
  /** For a partner. It is committed before the first envelope with a data subject is sent there. */
  wasSentSubjects?: true
  /** Since the last restore, the partner has said that no envelope with a data subject had ever passed between us. */
  hadNoSubjects?: true
  /**
   * The end of the peer's feed at the last restore. Each item up to here waits for an answer from the partners that
   * have had its envelope.
   */
  restoredThrough?: number
  /** How many items are parked as `recovering`, by their ordering key. */
  recovering?: Record<string, number>
}

export interface ShardState {
  /** The number of commits so far. */
  version: number
  head: LedgerPosition
  /** The last entry that was pruned. */
  floor: LedgerPosition
  /** The Merkle trees of the ledger, oldest first. Only the last tree still grows. */
  trees: Tree[]
  /** The last entry that witnesses need to see. If absent, that entry is the head. */
  news?: number
  /** The entries that set the ledger's time back. */
  clockResets: LedgerPosition[]
  /** The hashes of the last terms entry, and of the terms in it. */
  terms?: { entry: string; content: string }
  /** Changes whenever the stored signed documents do. */
  documents?: string
  /** The clock's time at the last commit. */
  aliveAt?: number
  /** The latest time of any commit that was made before the clock went back. */
  postdatedTo?: number
  /** An export has been signed up to this time, so no entry may be dated earlier. Only replicas need it stored. */
  sealedAt?: number
  /** When the store was last put back to an earlier state. */
  restoredAt?: number
  /** By the number of each `restored` entry: the time from which history may be lost. */
  lostSince?: Record<number, number>
  recovery?: {
    /** History may be lost from this time on. */
    since: number
    /** The hash of the last entry that is known to be lost. */
    lost?: string
    /** Whether the envelopes that must wait for a partner have been parked. */
    isParked?: boolean
  }
  /** The most recent processes that have used the store since it was last restored. */
  runs?: string[]
  /** When the store was last found in a copy of the gateway's folder, and by which process. */
  copied?: { at: number; run: string }
  /** The database's `View.instance` at the last commit. */
  instance?: string
  /**
   * Whether any envelope has been barred. Admission then looks up digests too, because the message id in an erasure
   * request is only the requester's claim.
   */
  hasBars: boolean
  /** The latest publication time that any request to erase a data subject covers. */
  subjectsErasedUntil?: number
  /** The `check` of the store key under which data subjects are hashed. Absent until the store has met one. */
  subjectKey?: string
  /** An earlier release, which recorded no data subjects, wrote the store until this time. It is 0 if none did. */
  subjectsSince?: number
  /** The store has lost history, and perhaps with it the record of who has had data about a person. */
  mayLackSubjects?: true
  /** The records of the requests to erase a data subject that are not yet carried out, oldest first. */
  sweeps?: number[]
  /** Erasures that a journal could not take, and when a write last failed. */
  journalGap?: JournalGap & { at: number }
  /** The store's size at two recent times, oldest first. */
  sizes?: { at: number; used: number }[]
  /** For each outcome, the numbers of its latest ledger entries, oldest first. */
  latest?: Record<string, number[]>
  /** For recent five-minute slots: the slot's number, and some counts at its start. */
  traffic?: number[][]
  /**
   * A clock jump that nothing has confirmed. Because of it, records up to the id `through` are erased `lagMs` later.
   */
  unproven?: { at: number; lagMs: number; through: number }
  /** Present once a file has been offered, or a keep list written. */
  files?: FilesState
  /** Counts by `accepted`, `duplicate`, `refused CODE` and `withheld CODE`. */
  decisions: Record<string, number>
}

/** The ids of the first and the last record whose erasure a journal may lack. */
export interface JournalGap {
  first: number
  last: number
}

export interface FilesState {
  /** The size of all stored files and uploads. */
  bytes: number
  uploads: Upload[]
  /** The folders that are still to be deleted. */
  ended: string[]
  /** The marker in the bucket that has the files. */
  marker?: string
  /** When the bucket was last searched for folders that no record names. */
  searchedAt?: number
  /** The last few files that were found damaged, and when. */
  damaged?: { digest: string; at: number }[]
}

/** A file whose envelope may be admitted once all its parts have arrived. */
export interface Upload {
  /** Its folder in the bucket. */
  id: string
  /** The file's key is derived from this and from the manifest. */
  nonce: string
  peer: string
  topic: string
  digest: string
  messageId: string
  size: number
  expiresAt: number
  activeAt: number
  /** It arrives in one request, and cannot be resumed. */
  isStream?: true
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

/** Adds to a count, and removes the count if it reaches zero. */
export function addTo(counts: Record<string, number>, name: string, amount: number): void {
  const sum = (Object.hasOwn(counts, name) ? (counts[name] as number) : 0) + amount
  if (sum === 0) delete counts[name]
  else counts[name] = sum
}

/** The latest date that these shards may have signed, if that date is still to come. */
export function postdatedToOf(shards: ShardState[], now: number): number | undefined {
  const latest = Math.max(
    ...shards.map(({ head, aliveAt = 0, postdatedTo = 0 }) => Math.max(head.at, aliveAt, postdatedTo)),
  )
  return latest > now ? latest : undefined
}
