// Adds the items of work queues and changes their state, and keeps the counts that depend on them up to date.

import type { EnvelopeRecord, FeedItem } from '../../store/records.js'
import { addTo, type PeerState } from '../../store/state.js'
import type { QueueState, WorkItem } from '../../store/work.js'
import { forgetDamage } from './files.js'
import type { Transaction } from './transaction.js'

type NewWork = Pick<WorkItem, 'peer' | 'queue' | 'release' | 'tag' | 'isKeyed' | 'isReplay'>

export function queueWithId({ queues }: Readonly<PeerState>, id: string): QueueState | undefined {
  return queues?.find((queue) => queue.id === id)
}

/** The copy of a queue's state that this commit will write. */
export function editQueue(tx: Transaction, hub: string, id: string): QueueState {
  return queueWithId(tx.editPeer(hub), id) as QueueState
}

/** The work items of the envelopes that these feed items are for. It reads nothing unless their peers have queues. */
export async function workOf(tx: Transaction, items: FeedItem[]): Promise<WorkItem[]> {
  const envelopes = new Set(items.flatMap(({ peer, envelope }) => (tx.peer(peer).queues ? envelope : [])))
  return envelopes.size > 0 ? tx.itemsOf([...envelopes], 'work') : []
}

/** Queues an envelope at the end of a work queue. */
export function appendWork(
  tx: Transaction,
  record: EnvelopeRecord,
  { peer, queue, release, tag, isKeyed, isReplay }: NewWork,
  queuedAt: number = tx.now,
): void {
  const position = ++editQueue(tx, peer, queue).tail
  const { id: envelope, size } = record
  const item: WorkItem = {
    type: 'work',
    peer,
    queue,
    position,
    envelope,
    release,
    tag,
    size,
    isKeyed,
    isReplay,
    state: 'queued',
    queuedAt,
  }
  tx.putItem(item, true)
  count(tx, item, 1, record)
}

/** `record` is absent only where the store has lost it. */
export function changeWork(
  tx: Transaction,
  record: EnvelopeRecord | undefined,
  item: WorkItem,
  change: Partial<WorkItem>,
): void {
  const changed = Object.assign({}, item, change)
  tx.putItem(changed)
  if (changed.state === item.state) return
  count(tx, changed, 1, record)
  count(tx, item, -1, record)
}

/** Ends a queued or parked item that no worker has answered for. */
export function endWork(
  tx: Transaction,
  record: EnvelopeRecord | undefined,
  item: WorkItem,
  state: 'expired' | 'discarded',
): void {
  changeWork(tx, record, item, { state, settledAt: tx.now })
  alertHeads(tx, item)
  if (state === 'discarded') forgetDamage(tx, record)
}

/** Has the item's queue compare its heads with their items. If it has leases, that happens even if no worker pulls. */
export function alertHeads(tx: Transaction, { peer, queue: id }: WorkItem): void {
  const queue = editQueue(tx, peer, id)
  queue.alerts++
  if (queue.leases > 0) queue.dueAt = 0
}

/** A waiting item counts at its envelope too, so the content is kept even if another consumer has taken it. */
function count(tx: Transaction, item: WorkItem, by: 1 | -1, stored?: EnvelopeRecord): void {
  const { state, code = '' } = item
  if (state !== 'queued' && state !== 'parked') return
  const queue = editQueue(tx, item.peer, item.queue)
  if (state === 'queued') queue.queued += by
  else addTo(queue.parked, code, by)
  if (!stored) return
  const record = tx.edit(stored)
  addTo(queue.waitingBytes, record.arrivals[0].from, by * item.size)
  record[state] += by
  record.inQueues = (record.inQueues ?? 0) + by || undefined
  record.doneAt = record.queued + record.parked === 0 ? tx.now : undefined
}
