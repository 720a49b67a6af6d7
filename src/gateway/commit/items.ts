// Adds feed items and changes their state, and keeps all the counts that depend on them up to date.

import { shardOf } from '../../envelope/shard.js'
import { BEHIND_FILE, copyItem, type EnvelopeRecord, type FeedItem, isSetAside } from '../../store/records.js'
import { addTo } from '../../store/state.js'
import { forgetDamage } from './files.js'
import type { Transaction } from './transaction.js'

const STEP = { items: 2048, recordsInGroup: 16 }

/** The code of an item that is parked after a restore. */
export const RECOVERING = 'recovering'

export function isRecovering({ state, code }: FeedItem): boolean {
  return state === 'parked' && code === RECOVERING
}

/**
 * An envelope must not overtake an earlier one that shares an ordering key with it. The first key stands for its sender and
 * topic. Topics share keys, so that a peer's counts stay small. All partition keys share one, because they are content.
 */
export function orderingKeysOf(sender: string, { topic, isKeyed }: EnvelopeRecord): [ofTopic: string, ...string[]] {
  const ofTopic = `${sender} ${shardOf(topic, 61)}`
  return isKeyed ? [ofTopic, 'keyed'] : [ofTopic]
}

/** Queues an item at the end of its peer's feed. */
export function appendItem(
  tx: Transaction,
  record: EnvelopeRecord,
  item: Omit<FeedItem, 'position' | 'state'>,
): FeedItem {
  const added = copyItem(item as FeedItem)
  added.position = ++tx.editPeer(item.peer).tail
  added.state = 'queued'
  tx.putItem(added, true)
  count(tx, added, 1, record)
  return added
}

/** `record` is absent only where the store has lost it. */
export function changeItem(
  tx: Transaction,
  record: EnvelopeRecord | undefined,
  item: FeedItem,
  change: Partial<FeedItem>,
): void {
  const changed = Object.assign(copyItem(item), change)
  tx.putItem(changed)
  if (changed.state === item.state && changed.code === item.code && changed.retry === item.retry) return
  count(tx, changed, 1, record)
  count(tx, item, -1, record)
  if (changed.state === 'discarded') forgetDamage(tx, record)
}

/** As many of these records as one commit should touch, with their items. Each may have hundreds of destinations. */
export async function stepOf<Each extends { id: number }>(
  tx: Transaction,
  records: Each[],
): Promise<{ records: Each[]; items: FeedItem[] }> {
  const items: FeedItem[] = []
  const itemsInGroup = STEP.recordsInGroup * tx.knownPeers.length
  let taken = 0
  while (taken < records.length && items.length < STEP.items) {
    // A read may be a round trip to the database. So it takes all the groups that would fit if they went to every peer.
    const groups = Math.max(1, Math.floor((STEP.items - items.length) / itemsInGroup))
    const next = records.slice(taken, taken + groups * STEP.recordsInGroup)
    for (const item of await tx.itemsOf(next.map(({ id }) => id))) items.push(item)
    taken += next.length
  }
  return { records: records.slice(0, taken), items }
}

export function isWaiting({ state }: { state: string }): boolean {
  return state === 'queued' || state === 'parked'
}

function count(tx: Transaction, item: FeedItem, by: 1 | -1, stored?: EnvelopeRecord): void {
  const { peer: id, position, state, code = '', retry, sender, call } = item
  const record = stored && tx.edit(stored)
  if (record && state === 'delivered') record.delivered = true
  if (state !== 'queued' && state !== 'parked') return
  const peer = tx.editPeer(id)
  if (state === 'queued' && call)
    peer.calls = by > 0 ? [...(peer.calls ?? []), position] : peer.calls?.filter((each) => each !== position)
  else if (state === 'queued') peer.queued += by
  // A parked call has failed for good. An operator cannot fix it, so it is not counted.
  else if (!call && !isSetAside(item)) addTo(peer.parked, code, by)
  if (retry && !isSetAside(item)) addTo(peer.retrying, code, by)
  if (retry) countTransfer(tx, item, by, record)
  if (!record) return
  if (code === RECOVERING && state === 'parked') {
    peer.recovering ??= {}
    for (const key of orderingKeysOf(sender, record)) addTo(peer.recovering, key, by)
    if (Object.keys(peer.recovering).length === 0) peer.recovering = undefined
  }
  addTo(peer.waitingBytes, sender, by * (record.size + (record.file?.size ?? 0)))
  record[state] += by
  record.doneAt = record.queued + record.parked === 0 ? tx.now : undefined
}

/** For an item that is retried automatically. If it is a file for a partner, the sender of files retries it. */
function countTransfer(tx: Transaction, item: FeedItem, by: 1 | -1, record?: EnvelopeRecord): void {
  const [peer, { position, code = '', queuedAt }] = [tx.editPeer(item.peer), item]
  if (code === BEHIND_FILE && record) {
    const counts = new Map(peer.behindFiles)
    counts.set(record.topic, (counts.get(record.topic) ?? 0) + by)
    peer.behindFiles = unlessEmpty([...counts].filter(([, count]) => count > 0))
  } else if (by < 0)
    peer.transfers = unlessEmpty(peer.transfers?.filter((each) => each.position !== position || each.code !== code))
  else if (record?.file && tx.setup.peers.get(item.peer)?.gateway)
    peer.transfers = [...(peer.transfers ?? []), { position, topic: record.topic, code, queuedAt }]
}

function unlessEmpty<Member>(list?: Member[]): Member[] | undefined {
  return list?.length ? list : undefined
}
