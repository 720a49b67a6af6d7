// How both stores key the items of a peer's queue. Each type of item has its own feed, with its own positions.
import type { FeedItem, ItemsByType, ItemType, Notice } from './records.js'
import type { Changes } from './store.js'

/** A notice's feed name cannot clash with an identity, which has no spaces. */
const NOTICES = ' notices'

/** An item as it is stored. `peer` is the name of its feed, which also gives its type. */
export type StoredItem = FeedItem | Omit<Notice, 'type'>

export function feedName(peer: string, type?: ItemType): string {
  return type === 'notice' ? peer + NOTICES : peer
}

/** The items that a commit writes, by feed name and then by position. */
export function storedFeeds({ items, notices }: Changes): Map<string, Map<number, StoredItem>> {
  if (notices.size === 0) return items
  const feeds = new Map<string, Map<number, StoredItem>>(items)
  for (const [id, own] of notices) {
    const peer = feedName(id, 'notice')
    feeds.set(peer, new Map([...own].map(([position, { type: _, ...notice }]) => [position, { ...notice, peer }])))
  }
  return feeds
}

/** Picks the stored items of one type. A notice of release 0.2.0 also has empty members, which are dropped here. */
export function ofType<Type extends ItemType>(stored: StoredItem[], type?: Type): ItemsByType[Type][] {
  const items = stored.filter(({ peer }) => peer.endsWith(NOTICES) === (type === 'notice'))
  return (type === 'notice' ? items.map(noticeOf) : items) as ItemsByType[Type][]
}

function noticeOf({ peer: feed, position, envelope, state, queuedAt, settledAt, code }: StoredItem): Notice {
  const peer = feed.slice(0, -NOTICES.length)
  return { type: 'notice', peer, position, envelope, state: state as Notice['state'], queuedAt, settledAt, code }
}
