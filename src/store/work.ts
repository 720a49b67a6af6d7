// What a store keeps for a hub's work queue: its items, its counts in the hub's state, and its consumer's progress.

/** One envelope in one work queue. Each queue has its own positions, which count from 1. */
export interface WorkItem {
  type: 'work'
  peer: string
  /** The queue's id. */
  queue: string
  position: number
  envelope: number
  size: number
  /** The position of the envelope in the hub's feed, and the tag that it first had there. */
  release: number
  tag: string
  /** It is `queued` while it is leased too. `moved` means that a redrive has made a new item for the envelope. */
  state: 'queued' | 'parked' | 'delivered' | 'expired' | 'discarded' | 'moved'
  queuedAt: number
  settledAt?: number
  /** Why it is parked, and the ledger entry that says so. */
  code?: string
  evidence?: number
  /** Set when the item is acknowledged or parked. Until then `Head.attempts` has the count. */
  attempts?: number
  /** Whether the envelope has a partition key. The key itself is content, and is not copied. */
  isKeyed?: true
  /** Whether an operator has replayed the envelope. The item then stands for every replay that waits in the hub's feed. */
  isReplay?: boolean
  /** The position of the next item with the same key. */
  next?: number
}

export interface QueueState {
  /** Random, so that a queue which is deleted and created again shares nothing with the old one. */
  id: string
  /** Absent once the queue has been deleted, while its items are being ended. */
  name?: string
  topics: string[]
  maxAttempts: number
  /** How far the hub's feed has been copied into the queue, and the queue's own last position. */
  filledTo: number
  tail: number
  queued: number
  /** By code. */
  parked: Record<string, number>
  /** The bytes that are queued or parked, by sender. */
  waitingBytes: Record<string, number>
  /** How many envelopes are leased, and when the first lease runs out. */
  leases: number
  dueAt?: number
  /** Goes up when an item expires, is erased or discarded, or moves in the feed. The heads must then be updated. */
  alerts: number
  /** Counts the changes of the queue's progress. */
  version: number
  pulledAt: number
}

/** The part of a queue's consumer record that tracks its leases. */
export interface Progress {
  /** Each queued item up to this position is a head, or is linked behind one. */
  cursor: number
  heads: Head[]
  /** `QueueState.alerts` when the heads were last compared with their items. */
  alerts: number
  /** Each of the hub's erasure notices up to this position that the queue must answer is in `notices`. */
  noticeCursor: number
  notices: NoticeLease[]
  /** The clock's time when this was written. */
  savedAt?: number
}

/** An item that is leased, or that may be leased from the time `until`. */
export interface Head {
  position: number
  attempts: number
  /** While it is leased, `seconds` is the length of the lease and `until` is its deadline. */
  until: number
  seconds?: number
  /** For an item with a partition key: a name for the group of items with that key, and the group's last position. */
  group?: string
  last?: number
  /** The position in the hub's feed at which the envelope could not be sent. It is tried again at once if that changes. */
  heldAt?: number
  /** The envelope has been erased or discarded, but its worker has yet to answer. */
  isCancelled?: true
}

export interface NoticeLease extends Pick<Head, 'position' | 'until' | 'seconds'> {
  /** The number of its latest lease. An ack counts only from `first` on, because a notice may have to be acted on twice. */
  attempt: number
  first: number
}
