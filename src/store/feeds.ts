// How both stores key the items of a peer. Each type of item has its own feed with its own positions, and so has each
// work queue.
import type { FeedItem, ItemsByType, ItemType, Notice } from './records.js'
import type { WorkItem } from './work.js'

/** These feed names cannot clash with an identity, which has no spaces. */
const NOTICES = ' notices'
const QUEUE = ' queue '

/** An item as it is stored. `peer` is the name of its feed, which also gives its type. */
export type StoredItem = FeedItem | Omit<Notice, 'type'> | Omit<WorkItem, 'type' | 'queue'>

/** `queue` is the id of a work queue. */
export function feedName(peer: string, type?: ItemType, queue?: string): string {
  return type === 'notice' ? peer + NOTICES : type === 'work' ? peer + QUEUE + queue : peer
}

interface Changed {
  items: Map<string, Map<number, FeedItem>>
  notices: Map<string, Map<number, Notice>>
  work: Map<string, Map<number, WorkItem>>
}

/** The items that a commit writes. */
export function storedItems({ items, notices, work }: Changed): StoredItem[] {
  const stored: StoredItem[] = []
  for (const feed of items.values()) for (const item of feed.values()) stored.push(item)
  for (const [id, feed] of notices)
    for (const { type, ...notice } of feed.values()) stored.push({ ...notice, peer: feedName(id, type) })
  for (const [peer, feed] of work) for (const item of feed.values()) stored.push(copyWork(item, peer))
  return stored
}

/** Picks the stored items of one type. */
export function ofType<Type extends ItemType>(stored: StoredItem[], type?: Type): ItemsByType[Type][] {
  if (type === 'notice') return stored.filter(({ peer }) => peer.endsWith(NOTICES)).map(noticeOf) as ItemsByType[Type][]
  if (type === 'work') return stored.filter(({ peer }) => peer.includes(QUEUE)).map(workOf) as ItemsByType[Type][]
  return stored.filter(({ peer }) => !peer.includes(' ')) as ItemsByType[Type][]
}

/** A notice of release 0.2.0 also has empty members, which are dropped here. */
function noticeOf({ peer: feed, position, envelope, state, queuedAt, settledAt, code }: StoredItem): Notice {
  const peer = feed.slice(0, -NOTICES.length)
  return { type: 'notice', peer, position, envelope, state: state as Notice['state'], queuedAt, settledAt, code }
}

function workOf(stored: StoredItem): WorkItem {
  const at = stored.peer.indexOf(QUEUE)
  return copyWork(
    stored as WorkItem,
    stored.peer.slice(0, at),
    'work',
    stored.peer.slice(at + QUEUE.length),
  ) as WorkItem
}

/** Without a spread, for the reason that `copyItem` gives. */
function copyWork(item: WorkItem, peer: string, type?: 'work', queue?: string): Omit<WorkItem, 'type' | 'queue'> {
  const { position, envelope, size, release, tag, state, queuedAt } = item
  const { settledAt, code, evidence, attempts, isKeyed, isReplay, next } = item
  // biome-ignore format: a list of names
  const copy = {
    type, peer, queue, position, envelope, size, release, tag, state,
    queuedAt, settledAt, code, evidence, attempts, isKeyed, isReplay, next,
  } satisfies Record<keyof WorkItem, unknown>
  return copy
}
