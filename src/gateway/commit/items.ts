// Adding feed items and changing their state, with every count that follows from them.
import { addTo, copyItem, type EnvelopeRecord, type FeedItem } from '../../store/records.js'
import type { Draft } from './draft.js'

/** Queues an item at the end of its peer's feed. */
export function appendItem(draft: Draft, record: EnvelopeRecord, item: Omit<FeedItem, 'position' | 'state'>): void {
  const added = copyItem(item as FeedItem)
  added.position = ++draft.editPeer(item.peer).tail
  added.state = 'queued'
  draft.putItem(added, true)
  count(draft, added, 1, record)
}

/** `record` is absent only where the store has lost it. */
export function changeItem(
  draft: Draft,
  record: EnvelopeRecord | undefined,
  item: FeedItem,
  change: Partial<FeedItem>,
): void {
  const changed = Object.assign(copyItem(item), change)
  draft.putItem(changed)
  if (changed.state === item.state && changed.code === item.code) return
  count(draft, changed, 1, record)
  count(draft, item, -1, record)
}

export function isWaiting({ state }: FeedItem): boolean {
  return state === 'queued' || state === 'parked'
}

function count(
  draft: Draft,
  { peer: id, state, code = '', sender }: FeedItem,
  by: 1 | -1,
  stored?: EnvelopeRecord,
): void {
  const record = stored && draft.edit(stored)
  if (record && state === 'delivered') record.delivered = true
  if (state !== 'queued' && state !== 'parked') return
  const peer = draft.editPeer(id)
  if (state === 'queued') peer.queued += by
  else addTo(peer.parked, code, by)
  if (!record) return
  addTo(peer.waitingBytes, sender, by * record.size)
  record[state] += by
  record.doneAt = record.queued + record.parked === 0 ? draft.now : undefined
}
