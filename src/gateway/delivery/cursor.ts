// A cursor is `store.position.tag`. The tag tells an item from another that took its place after a restore.
import { Refusal } from '../../base/refusal.js'
import type { FeedItem } from '../../store/records.js'
import type { StoreReader } from '../../store/store.js'

type Feeds = Pick<StoreReader, 'id' | 'items'>

export function cursorOf(storeId: string, { position, tag }: Pick<FeedItem, 'position' | 'tag'>): string {
  return `${storeId}.${position}.${tag}`
}

export async function cursorAt(store: Feeds, peer: string, position: number): Promise<string> {
  const [item = { position, tag: '0' }] = await store.items(peer, [position])
  return cursorOf(store.id, item)
}

/** `tail` is the feed's last position. The tag is not checked if the item has been pruned. */
export async function positionsOf(store: Feeds, peer: string, tail: number, cursors: string[]): Promise<number[]> {
  const named = cursors.map((cursor) => {
    const [, id, digits, tag] = /^(\w+)\.(\d{1,15})\.(\w+)$/.exec(cursor) ?? []
    if (id !== store.id || Number(digits) > tail) throw unknownCursor()
    return { position: Number(digits), tag }
  })
  const positions = named.map(({ position }) => position)
  const tags = new Map((await store.items(peer, positions)).map(({ position, tag }) => [position, tag]))
  if (named.some(({ position, tag }) => (tags.get(position) ?? tag) !== tag)) throw unknownCursor()
  return positions
}

export function unknownCursor(): Refusal {
  return new Refusal(
    'unknown-cursor',
    'This gateway does not know the cursor. It comes from another store, or is newer than the backup that was restored. Read again with after=start.',
  )
}
