// Release 0.2.0 could read a feed from a PostgreSQL standby that lagged. Its readers then passed over envelopes that the
// standby lacked, or withheld them as damaged. This queues those envelopes again.

import { hasDeliveryLink, type Peer } from '../../config/setup.js'
import type { EnvelopeRecord, FeedItem } from '../../store/records.js'
import { envelopesOf, type Store } from '../../store/store.js'
import type { Writer } from '../commit/writer.js'
import { isExact, mayHaveBeenSent } from '../consumers/ranges.js'
import { ITEMS_PER_STEP } from '../runtime.js'
import { redrive, requeue } from './backlog.js'

/** Returns how many envelopes it queued again. */
export async function requeueSkipped(store: Store, writer: Writer, peer: Peer, now: number): Promise<number> {
  const { parked, queued } = writer.peer(peer.id)
  let count = 0
  // A link that pushes reads its queue from the start each time, so only a socket can have left anything behind.
  if (queued > 0 && !hasDeliveryLink(peer)) {
    const { upTo, ids } = await leftBehind(store, peer, now)
    if (ids.size > 0) await requeue(writer, peer.id, upTo, ({ id }) => ids.has(id))
    count += ids.size
  }
  for await (const [item, { id, digest }] of parked['content-damaged'] ? itemsIn(store, peer.id, 'parked') : [])
    if (item.code === 'content-damaged' && (await store.contents([id])).has(id))
      count += await redrive(writer, peer.id, { digest })
  return count
}

/**
 * Finds the queued envelopes that a socket has read past and that no subscription will return to. Either every named
 * subscription is past the envelope, or some are and a later envelope of the same topic was delivered.
 */
async function leftBehind(
  store: Store,
  { id, gateway }: Peer,
  now: number,
): Promise<{ upTo: number; ids: Set<number> }> {
  const consumers = await store.consumers(id)
  const places = consumers.flatMap(({ offset }) => offset ?? [])
  const [first, upTo] = [Math.min(...places), Math.max(0, ...places)]
  const ranges = consumers.flatMap(({ sent }) => sent.filter(isExact))
  const wasSent = (position: number, topic: string): boolean => mayHaveBeenSent(ranges, { position }, topic)
  const ids = new Set<number>()
  const unsure = new Map<string, number[]>()
  let from = upTo
  for await (const [{ position, call }, record] of itemsIn(store, id, 'queued', 0, upTo)) {
    if (call || record.policy.expires_at <= now || !(gateway || wasSent(position, record.topic))) continue
    if (position <= first) ids.add(record.id)
    else from = Math.min(from, position - 1)
  }
  for await (const [{ position, state }, record] of itemsIn(store, id, undefined, from, upTo)) {
    const earlier = unsure.get(record.topic) ?? []
    unsure.set(record.topic, earlier)
    if (state === 'delivered') for (const each of earlier.splice(0)) ids.add(each)
    else if (state === 'queued' && !record.call && record.policy.expires_at > now)
      if (wasSent(position, record.topic)) earlier.push(record.id)
  }
  return { upTo, ids }
}

async function* itemsIn(
  store: Store,
  peer: string,
  only?: 'queued' | 'parked',
  from = 0,
  upTo = Number.POSITIVE_INFINITY,
): AsyncGenerator<[FeedItem, EnvelopeRecord]> {
  for (let after = from; after < upTo; ) {
    const items = await store.items(peer, { after, most: ITEMS_PER_STEP, state: only })
    const records = await envelopesOf(store, items)
    for (const item of items) {
      const record = records.get(item.envelope)
      if (record && item.position <= upTo) yield [item, record]
    }
    after = items.at(-1)?.position ?? upTo
  }
}
