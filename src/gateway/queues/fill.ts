// Copies the envelopes in a hub's feed into its work queues. A queue that has caught up gets each new envelope in the
// commit that releases it. A new queue first works through the feed in steps.

import { groupBy } from '../../base/collections.js'
import { partitionKeyIn } from '../../envelope/stored-attributes.js'
import { matchesTopic } from '../../envelope/topic.js'
import type { EnvelopeRecord, FeedItem } from '../../store/records.js'
import type { QueueState, WorkItem } from '../../store/work.js'
import { isWaiting, RECOVERING } from '../commit/items.js'
import type { Transaction } from '../commit/transaction.js'
import { alertHeads, appendWork, changeWork, editQueue } from '../commit/work-items.js'
import type { ShardContext } from '../context.js'
import { requireFeed, storeBehind } from '../delivery/feed.js'
import { settle, writeParked } from '../delivery/settle.js'
import { ITEMS_PER_STEP } from '../runtime.js'
import { hasLink } from './outcomes.js'

/** Runs at the end of every commit. */
export async function fillWithNew(tx: Transaction, { writer }: ShardContext): Promise<void> {
  for (const [hub, items] of tx.changes.items) {
    const [{ queues = [], tail }, committed] = [tx.peer(hub), writer.peer(hub).tail]
    const current = queues.filter(({ name, filledTo }) => name !== undefined && filledTo >= committed)
    if (current.length === 0 || tail === committed) continue
    const added = [...items.values()].filter(({ position }) => position > committed)
    await fill(tx, hub, current, added, tail)
  }
}

/** Takes the next step through the committed part of the feed. */
export async function fillWithStored(
  tx: Transaction,
  context: ShardContext,
  hub: string,
  queue: QueueState,
): Promise<void> {
  const { tail } = context.writer.peer(hub)
  if (queue.filledTo >= tail) return
  const stored = await context.store.items(hub, { after: queue.filledTo, most: ITEMS_PER_STEP })
  const last = stored.length < ITEMS_PER_STEP ? tail : (stored.at(-1) as FeedItem).position
  // Items that are missing at the end have been pruned, unless the read reached a store that lags.
  if ((stored.at(-1)?.position ?? 0) < last) {
    await requireFeed(context.store, hub, tail)
    if ((await context.store.items(hub, [tail])).length > 0) throw storeBehind()
  }
  await fill(tx, hub, [queue], tx.current(stored), last)
}

/** Moves a parked item to the end of its queue, where its attempts start again. */
export function requeueWork(tx: Transaction, record: EnvelopeRecord, item: WorkItem): void {
  appendWork(tx, record, item)
  changeWork(tx, record, item, { state: 'moved' })
}

async function fill(
  tx: Transaction,
  hub: string,
  queues: QueueState[],
  all: FeedItem[],
  through: number,
): Promise<void> {
  const sendable = (await inPlacesBeforeRecovery(tx, hub, all)).filter(isSendable)
  const records = await tx.envelopes(sendable.map(({ envelope }) => envelope))
  const isFor = ({ topics = ['>'] }: QueueState, { envelope }: FeedItem): boolean => {
    const record = records.get(envelope)
    return record !== undefined && record.size > 0 && matchesTopic(topics, record.topic)
  }
  const matching = sendable.filter((item) => queues.some((queue) => isFor(queue, item)))
  // An envelope and its replays become one item, in the place of the first and with the release of the last.
  const items = [...new Map(matching.map((item) => [item.envelope, item])).values()]
  const contents = await tx.contents(items.map(({ envelope }) => envelope))
  // Only moved or replayed items can already be in a queue. They have `evidence` set.
  const repeated = items.flatMap(({ envelope, evidence }) => (evidence === undefined ? [] : envelope))
  const known = groupBy(repeated.length > 0 ? await tx.itemsOf(repeated, 'work') : [], ({ envelope }) => envelope)

  for (const item of items) {
    const { envelope, position: release, tag, replay: isReplay } = item
    const record = records.get(envelope) as EnvelopeRecord
    const isKeyed = partitionKeyIn(contents.get(envelope)?.body ?? '') !== undefined || undefined
    let parkedAs: string | undefined
    let isAcknowledged = false
    for (const { id: queue } of queues.filter((each) => isFor(each, item))) {
      const earlier = tx.current(known.get(envelope)?.filter((each) => each.queue === queue) ?? [])
      // The queue has taken this item already, in the place that it had before a recovery.
      if (earlier.some((each) => each.release >= release)) continue
      const waiting = earlier.find(isWaiting)
      if (waiting?.state === 'queued') {
        changeWork(tx, record, waiting, { release, isReplay })
        alertHeads(tx, waiting)
      } else if (waiting && (await wasRecovering(tx, waiting))) {
        changeWork(tx, record, waiting, { release, isReplay })
        parkedAs = waiting.code
      } else if (waiting) requeueWork(tx, record, { ...waiting, release, isReplay })
      else if (earlier.length === 0 || (isReplay && item.moved !== 'along'))
        appendWork(tx, record, { peer: hub, queue, release, tag, isKeyed, isReplay }, item.queuedAt)
      else isAcknowledged ||= item.moved !== 'along' && earlier.some(({ state }) => state === 'delivered')
    }
    // A worker has acknowledged it during the wait after a restore, when it had to stay parked in the feed.
    if (isAcknowledged && !hasLink(tx, hub))
      await settle(tx, hub, { proof: 'queue', delivered: [release], refused: [] })
    else if (parkedAs) await parkUnlessAwaited(tx, record, item, parkedAs)
  }
  for (const { id } of queues) editQueue(tx, hub, id).filledTo = through
}

function isSendable({ call, stamp, state }: FeedItem): boolean {
  return !call && stamp !== undefined && state !== 'discarded'
}

/**
 * Puts each item that a recovery has moved back into its old place. A recovery may move only some envelopes of a
 * partition key, so a queue that took them in their new places would lease them out of order.
 */
async function inPlacesBeforeRecovery(tx: Transaction, hub: string, all: FeedItem[]): Promise<FeedItem[]> {
  const hasMoved = ({ state, code }: FeedItem): boolean => state === 'moved' && code === RECOVERING
  const envelopes = new Set(all.filter(hasMoved).map(({ envelope }) => envelope))
  if (envelopes.size === 0) return all
  const current = (await tx.itemsOf([...envelopes])).filter((item) => item.peer === hub && isSendable(item))
  const latest = new Map(current.sort((a, b) => a.position - b.position).map((item) => [item.envelope, item]))
  return all.map((item) => (envelopes.has(item.envelope) && latest.get(item.envelope)) || item)
}

/**
 * When the wait after a restore ends, an envelope moves in the feed as if it were redriven. Its parked work items must
 * stay parked.
 */
async function wasRecovering(tx: Transaction, { peer, release }: WorkItem): Promise<boolean> {
  const [before] = await tx.itemsAt(peer, [release])
  return before?.code === RECOVERING
}

/** Parks a moved envelope in the hub's feed, as the queue would have done if the envelope had not been waiting. */
async function parkUnlessAwaited(tx: Transaction, record: EnvelopeRecord, item: FeedItem, code: string): Promise<void> {
  const work = await tx.itemsOf([record.id], 'work')
  if (item.state === 'queued' && !work.some(({ peer, state }) => peer === item.peer && state === 'queued'))
    writeParked(tx, item.peer, 'parked', [{ item, record, code, isNews: true }], false)
}
