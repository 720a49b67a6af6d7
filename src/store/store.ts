// The interface between a gateway and its storage. One store holds one shard.

import { ensure } from '../base/collections.js'
import { Refusal } from '../base/refusal.js'
import type { EntryOf } from '../evidence/entry.js'
import { feedName } from './feeds.js'
import {
  byId,
  type Consumer,
  type Content,
  type DecisionRecord,
  type EnvelopeRecord,
  type FeedItem,
  type ItemsByType,
  type ItemType,
  isAccepted,
  type Notice,
  type QueueItem,
} from './records.js'
import type { PeerState, ShardState } from './state.js'
import type { WorkItem } from './work.js'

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
  /** Damage that has been found, and needs an operator. */
  damage?: Refusal
}

/** Up to `most` values in order, from the first id or position past `after`. Fewer than `most` means no more follow. */
export interface Run {
  after: number
  most: number
}

export interface ItemRun extends Run {
  state?: 'queued' | 'parked'
}

export interface Lookup {
  messageIds?: string[]
  digests?: string[]
  /** Finds the envelopes that are derived from these digests. */
  parents?: string[]
}

/**
 * Everything that one commit writes. A record or an item replaces the stored one with its key. Undefined deletes it.
 */
export class Changes {
  readonly peers = new Map<string, PeerState>()
  /** The ledger's new entries, which end at the new head, and those of them that record terms. */
  readonly lines: string[] = []
  readonly termsLines = new Map<number, string>()
  /** The hashes that those entries append to the list of tree hashes, starting at the index `first`. */
  readonly hashes = { first: 0, list: [] as string[] }
  readonly records = new Map<number, DecisionRecord | undefined>()
  readonly contents = new Map<number, Content | undefined>()
  /** By peer, then by position. Items are deleted together with their envelope's record. */
  readonly items = new Map<string, Map<number, FeedItem>>()
  readonly notices = new Map<string, Map<number, Notice>>()
  /** By the name of the queue's feed, then by position. */
  readonly work = new Map<string, Map<number, WorkItem>>()
  /** By peer, then by name. */
  readonly consumers = new Map<string, Map<string, Consumer | undefined>>()
  readonly aliases: { hub: string; alias: string; id: string }[] = []
  readonly notes = new Map<string, unknown>()
  /** The store may delete ledger lines up to this entry. It is never past the floor. */
  dropLinesThrough?: number

  constructor(
    readonly shard: ShardState,
    readonly at: number,
  ) {}

  putConsumer(peer: string, name: string, consumer: Consumer | undefined): void {
    ensure(this.consumers, peer, () => new Map()).set(name, consumer)
  }

  putItem(item: QueueItem): void {
    ensure(this.#feedsOf(item), keyOf(item), () => new Map()).set(item.position, item)
  }

  /** The item that this commit writes in place of this one, if there is one. */
  replacementOf<Item extends QueueItem>(item: Item): Item | undefined {
    const feeds = this.#feedsOf(item)
    return feeds.size > 0 ? (feeds.get(keyOf(item))?.get(item.position) as Item | undefined) : undefined
  }

  #feedsOf({ type }: QueueItem): Map<string, Map<number, QueueItem>> {
    return type === 'notice' ? this.notices : type === 'work' ? this.work : this.items
  }
}

function keyOf(item: QueueItem): string {
  return item.type === 'work' ? feedName(item.peer, item.type, item.queue) : item.peer
}

/** Reads see only committed data, and never write. A result leaves out whatever is missing or damaged. */
export interface StoreReader {
  /** A random id, which lets the gateway recognise a cursor from another store. */
  readonly id: string
  snapshot(): Promise<Snapshot>

  /** The records with these ids, in the order given, or a run of records. */
  records(which: number[] | Run): Promise<DecisionRecord[]>
  /** The records that match any part of the lookup, oldest first. */
  find(lookup: Lookup): Promise<DecisionRecord[]>
  /** A run of the records that have this hash of a data subject. */
  recordsAbout(subject: string, run: Run): Promise<DecisionRecord[]>
  contents(ids: number[]): Promise<Map<number, Content>>
  /** The envelopes whose deadline or retention has passed. This method and `nextErasure` skip ids up to `after`. */
  dueForErasure(now: number, retentionMs: number, most: number, after?: number): Promise<EnvelopeRecord[]>
  nextErasure(retentionMs: number, after?: number): Promise<number>

  /** A peer's items of one type: those at these positions, in the order given, or a run of them. `queue` is the id of a work queue. */
  items<Type extends ItemType = 'envelope'>(
    peer: string,
    which: number[] | ItemRun,
    type?: Type,
    queue?: string,
  ): Promise<ItemsByType[Type][]>
  /** The items of these envelopes, for all peers, in any order. */
  itemsOf<Type extends ItemType = 'envelope'>(envelopes: number[], type?: Type): Promise<ItemsByType[Type][]>

  /**
   * The ledger lines from `first` to `last`, limited to about `bytes`. The result ends before the first missing line.
   */
  lines(first: number, last: number, bytes: number): Promise<string[]>
  /** The terms in force before this entry. They outlive pruning. */
  termsBefore(seq: number): Promise<EntryOf<'terms'> | undefined>

  /** Tree hashes by their indexes in the list. They outlive pruning too. */
  hashes(places: number[]): Promise<Map<number, string>>

  /** All of a peer's consumers in any order, or only the one with this name. */
  consumers(peer: string, name?: string): Promise<Consumer[]>
  /** A hub's own ids for those of these aliases that were committed in the last 30 days. */
  aliases(hub: string, aliases: string[]): Promise<Map<string, string>>
  /** A small value that some part of the gateway keeps for itself. It holds no content. */
  note<T>(name: string): Promise<T | undefined>

  space(moreBytes: number): Promise<Space>
}

export interface Store extends StoreReader {
  /** For stores that replicas share: `Space.damage`. Only this process knows of it, and must tell the others. */
  readonly damage?: Refusal
  /**
   * The only way to write. The changes are durable when the promise resolves. Unless the stored version is one below
   * the version of the changes, it rejects with `store-conflict` and writes nothing. After any other rejection the
   * commit may have succeeded, so take a snapshot. A store that is too full to commit may still delete the contents
   * that the commit erases.
   */
  commit(changes: Changes): Promise<void>
  /**
   * Removes content that commits have left behind, as far as the store can. That is erased content in a write-ahead log
   * or, in a store that is too full to commit an erasure, the content that is `due`. Its records stay as they are.
   */
  scrub(due?: { now: number; retentionMs: number }): Promise<void>
  /** For stores that replicas share: waits until no other replica can commit. `known` is the caller's current state. */
  lock?(known: ShardState): Promise<ShardLock>
}

/** Exclusive write access to a shard. A holder that is silent for some seconds loses the lock. */
export interface ShardLock extends Pick<Store, 'commit'> {
  /** Absent if the caller's state is still current. */
  snapshot?: Snapshot
  /** The hash of the setup that is in force. */
  inForce?: string
  /** As `View.instance`, read under the lock. */
  instance: string
  /** Call this once, whether or not there was a commit. */
  release(): void
}

export function conflict(): Refusal {
  return new Refusal('store-conflict', 'The store was written by someone else meanwhile. Try again.', { retryAfter: 1 })
}

/** The envelope records of these items, by id. */
export async function envelopesOf(
  store: StoreReader,
  items: { envelope: number }[],
): Promise<Map<number, EnvelopeRecord>> {
  const records = await store.records(items.map(({ envelope }) => envelope))
  return byId(records.filter(isAccepted))
}
