// A cursor is `store.position.tag`. The tag tells an entry from another that took its place after a restore.
import { Refusal } from '../../base/refusal.js'
import type { Store } from '../../store/store.js'

export function cursorAt(
  store: Store,
  peer: string,
  position: number,
  tag = store.feeds.tagAt(peer, position),
): string {
  return `${store.id}.${position}.${tag ?? 0}`
}

export function positionOf(store: Store, peer: string, cursor: string): number {
  const [, id, digits, tag] = /^(\w+)\.(\d{1,15})\.(\w+)$/.exec(cursor) ?? []
  const position = Number(digits)
  if (id === store.id && position <= store.feeds.tail(peer) && (store.feeds.tagAt(peer, position) ?? tag) === tag)
    return position
  throw unknownCursor()
}

export function unknownCursor(): Refusal {
  return new Refusal(
    'unknown-cursor',
    'The cursor names no entry of this feed: it is from another store, or from after the backup that was restored. Read again with after=start.',
  )
}
