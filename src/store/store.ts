// What a gateway asks of a store. One store holds one shard.
import { Refusal } from '../base/refusal.js'
import type { EntryOf } from '../evidence/entry.js'
import { byId, type Content, type DecisionRecord, type EnvelopeRecord, type FeedItem, isAccepted } from './records.js'
import type { PeerState, ShardState } from './state.js'

export interface Snapshot {
  shard: ShardState
  peers: Map<string, PeerState>
}

export interface Space {
  used: number
  /** Whether the bytes asked about would still leave room for delivery and erasure. */
  hasRoom: boolean
  /** What the disk has left, where that can be known. */
  free?: number
}

export interface Lookup {
  messageIds?: string[]
  digests?: string[]
  /** Finds the envelopes that are derived from these digests. */
  parents?: string[]
}

/** All that one commit writes. A record or an item replaces the one in its place, and undefined removes. */
export class Changes {
  readonly peers = new Map<string, PeerState>()
  /** The ledger's new entries, which end at the new head, and those of them that record terms. */
  readonly lines: string[] = []
  readonly termsLines = new Map<number, string>()
  /** What those entries add to the list of the trees' hashes, from the place `first` on. */
  readonly hashes = { first: 0, list: [] as string[] }
  readonly records = new Map<number, DecisionRecord | undefined>()
  readonly contents = new Map<number, Content | undefined>()
  /** By peer, then by position. Items go when their envelope's record does. */
  readonly items = new Map<string, Map<number, FeedItem>>()
  /** By peer, then by subscription name. */
  readonly names = new Map<string, Map<string, number | undefined>>()
  readonly aliases: { hub: string; alias: string; id: string }[] = []
  readonly notes = new Map<string, unknown>()
  /** Ledger lines up to here may go. It is never past the floor. */
  dropLinesThrough?: number

  constructor(
    readonly shard: ShardState,
    readonly at: number,
  ) {}
}

/** Reads see only what is committed, and never write. What is not found, or is damaged, is left out of an answer. */
export interface StoreReader {
  /** Random, so that a cursor from another store is known for what it is. */
  readonly id: string
  snapshot(): Promise<Snapshot>

  records(ids: number[]): Promise<DecisionRecord[]>
  /** Those with any of these message ids or digests, oldest first. */
  find(lookup: Lookup): Promise<DecisionRecord[]>
  recordsAfter(after: number, most: number): Promise<DecisionRecord[]>
  contents(ids: number[]): Promise<Map<number, Content>>
  /** Envelopes whose deadline has come, or whose retention has passed. Both leave out the ids up to `after`. */
  dueForErasure(now: number, retentionMs: number, most: number, after?: number): Promise<EnvelopeRecord[]>
  nextErasure(retentionMs: number, after?: number): Promise<number>

  /** In order. Fewer than `most` means that there are no more. */
  feed(peer: string, after: number, most: number, only?: 'queued' | 'parked'): Promise<FeedItem[]>
  itemsAt(peer: string, positions: number[]): Promise<FeedItem[]>
  itemsOf(envelopes: number[]): Promise<FeedItem[]>

  /** Lines from `first` up to `last`, or about `bytes` of them. It stops before any that it does not have. */
  lines(first: number, last: number, bytes: number): Promise<string[]>
  /** The terms in force before this entry. They outlive pruning. */
  termsBefore(seq: number): Promise<EntryOf<'terms'> | undefined>

  /** By their places in the list of the trees' hashes. They outlive pruning too. */
  hashes(places: number[]): Promise<Map<number, string>>

  /** What was acknowledged under a subscription name. */
  namePosition(peer: string, name: string): Promise<number | undefined>
  nameCount(peer: string): Promise<number>
  /** A hub's own ids for those of these aliases that were committed in the last 30 days. */
  aliases(hub: string, aliases: string[]): Promise<Map<string, string>>
  /** A small value that some part of the gateway keeps for itself. It holds no content. */
  note<T>(name: string): Promise<T | undefined>

  space(moreBytes: number): Promise<Space>
  /** Damage that has been found, or whatever else is wrong with the store and needs an operator. */
  trouble(): Promise<Refusal | undefined>
}

export interface Store extends StoreReader {
  /**
   * The one way to write. Durable on resolve. It rejects with `store-conflict`, and writes nothing, unless the stored
   * version is one below that of the changes. After any other rejection the commit may have landed: take a snapshot.
   * A store that is too full for a commit may still delete the contents that the commit erases.
   */
  commit(changes: Changes): Promise<void>
  /** Removes erased content from any journal. */
  scrub(): Promise<void>
  /** Only where a full store cannot commit an erasure: deletes the content that is due, and leaves its records. */
  dropDueContents?(now: number, retentionMs: number): Promise<void>
  /** Only on PostgreSQL: the position of each of a peer's subscription names. */
  namePositions?(peer: string): Promise<number[]>
  /** Only where replicas share the store: waits until no other can commit. `known` is the state that the caller has. */
  lock?(known: ShardState): Promise<ShardLock>
}

/** A shard that nobody else can write. It is taken away from a holder that is silent for some seconds. */
export interface ShardLock extends Pick<Store, 'commit'> {
  /** Absent if the caller's state is still the last. */
  snapshot?: Snapshot
  /** The hash of the setup that is in force. */
  inForce?: string
  /** As `View.instance`, read under the lock. */
  instance: string
  /** Call it once, with or without a commit before. */
  release(): void
}

export function conflict(): Refusal {
  return new Refusal('store-conflict', 'The store was written by someone else meanwhile. Try again.', { retryAfter: 1 })
}

/** The envelopes that these items are of, by id. */
export async function envelopesOf(store: StoreReader, items: FeedItem[]): Promise<Map<number, EnvelopeRecord>> {
  const records = await store.records(items.map(({ envelope }) => envelope))
  return byId(records.filter(isAccepted))
}
