// Creates and deletes work queues, and applies an operator's redrive or discard to them.

import { Refusal } from '../../base/refusal.js'
import { PULL } from '../../client/queue-protocol.js'
import type { Operator } from '../../evidence/operator.js'
import type { EnvelopeRecord } from '../../store/records.js'
import type { PeerState } from '../../store/state.js'
import type { QueueState, WorkItem } from '../../store/work.js'
import type { Transaction } from '../commit/transaction.js'
import { editQueue, endWork, queueWithId } from '../commit/work-items.js'
import type { Writer } from '../commit/writer.js'
import { consumerOfQueue } from '../consumers/consumers.js'
import { type Discard, noteOperated, type Redrive } from '../delivery/backlog.js'
import { digestsOf } from '../delivery/settle.js'
import { adoptAfterRestore, deleteConsumer } from '../erasure/consumers.js'
import { ITEMS_PER_STEP } from '../runtime.js'
import { requeueWork } from './fill.js'
import { WorkQueue } from './work-queue.js'

/** The settings that a queue's first pull decides. A later pull may omit them, but may not change them. */
export interface Definition {
  topics?: string[]
  maxAttempts?: number
}

type Records = Map<number, EnvelopeRecord>

export function queueNamed({ queues }: Readonly<PeerState>, name: string): QueueState | undefined {
  return queues?.find((queue) => queue.name === name)
}

export function noSuchQueue(name: string): Refusal {
  return new Refusal('not-found', `There is no queue ${name}, or it has been deleted. A pull creates it.`)
}

/** Returns the queue, and creates it if it is new. Throws if it exists with another definition. */
export async function define(tx: Transaction, hub: string, name: string, wanted: Definition): Promise<QueueState> {
  const known = queueNamed(tx.peer(hub), name)
  if (known) return requireSameDefinition(known, wanted)
  const { queues = [] } = tx.peer(hub)
  const most = tx.setup.limits(tx.setup.peer(hub)).queues
  if (queues.filter((queue) => queue.name !== undefined).length >= most)
    throw new Refusal(
      'too-many-queues',
      `${hub} has reached its limit of ${most} queues. Free one with DELETE /v1/queues/NAME.`,
    )
  const { topics = ['>'], maxAttempts = PULL.max_attempts.usual } = wanted
  const id = crypto.randomUUID().replaceAll('-', '').slice(-12)
  const counts = { filledTo: 0, tail: 0, queued: 0, parked: {}, waitingBytes: {}, leases: 0, alerts: 0, version: 0 }
  const queue: QueueState = { id, name, topics, maxAttempts, pulledAt: tx.clockTime, ...counts }
  const peer = tx.editPeer(hub)
  peer.queues = [...(peer.queues ?? []), queue]
  // After a restore, only a queue with a consumer record is told of erasures. So it has one before its first lease.
  const opened = await WorkQueue.open(tx, hub, queue)
  opened.update({})
  opened.save()
  await adoptAfterRestore(tx, hub, consumerOfQueue(name), topics)
  return queue
}

function requireSameDefinition(queue: QueueState, { topics, maxAttempts }: Definition): QueueState {
  const conflict = (path: string, value: unknown): Refusal =>
    new Refusal(
      'queue-conflict',
      `The queue ${queue.name} was created with ${path}=${value}. Give that or leave ${path} out, or use another queue.`,
      { path },
    )
  const sorted = (patterns: string[]): string => String([...new Set(patterns)].sort())
  if (topics && sorted(topics) !== sorted(queue.topics)) throw conflict('topics', queue.topics)
  if ((maxAttempts ?? queue.maxAttempts) !== queue.maxAttempts) throw conflict('max_attempts', queue.maxAttempts)
  return queue
}

/** Frees the name at once. `clearDeleted` then ends the queue's items. Returns whether there was such a queue. */
export async function deleteQueue(tx: Transaction, hub: string, name: string, operator?: Operator): Promise<boolean> {
  const queue = queueNamed(tx.peer(hub), name)
  if (!queue) return false
  if (operator) tx.append('queue-deleted', { operator, hub, queue: name })
  Object.assign(editQueue(tx, hub, queue.id), { name: undefined, leases: 0, dueAt: undefined })
  await deleteConsumer(tx, hub, consumerOfQueue(name))
  return true
}

/**
 * Ends one batch of a deleted queue's items, and removes the queue once it is empty. An envelope that no consumer has
 * taken stays in the hub's feed.
 */
export async function clearDeleted(tx: Transaction, hub: string, { id }: QueueState): Promise<void> {
  let isEmpty = true
  for (const state of ['queued', 'parked'] as const) {
    const { items, last } = await tx.feed(hub, 0, ITEMS_PER_STEP, state, 'work', id)
    const records = await tx.envelopes(items.map(({ envelope }) => envelope))
    for (const item of items) endWork(tx, records.get(item.envelope), item, 'discarded')
    isEmpty &&= last === undefined
  }
  if (!isEmpty) return
  const others = tx.peer(hub).queues?.filter((queue) => queue.id !== id)
  tx.editPeer(hub).queues = others?.length ? others : undefined
}

/** Call this after the hub's feed has been redriven, which also requeues the items whose envelopes were parked there. */
export function redriveWork(writer: Writer, hub: string, { digest, cause, operator }: Redrive): Promise<number> {
  return forEachWorkBatch(writer, hub, ['parked'], (tx, all, records) => {
    const items = all.filter((item) => isSelected(item, records, { digest, cause }) && records.has(item.envelope))
    if (items.length === 0) return 0
    const { seq } = tx.append('redriven', { to: hub, digests: digestsOf(items, records), in_queue: true, operator })
    if (operator) noteOperated(tx, items, records, seq)
    for (const item of items) requeueWork(tx, records.get(item.envelope) as EnvelopeRecord, item)
    return items.length
  })
}

/**
 * Call this after the discard in the hub's feed, which began after the entry `since`. Envelopes that were discarded
 * there are not counted again.
 */
export function discardWork(writer: Writer, which: Discard, since: number): Promise<number> {
  const { peer: hub, state, operator, asOf = Number.POSITIVE_INFINITY } = which
  const counted = new Set<number>()
  return forEachWorkBatch(writer, hub, state ? [state] : ['queued', 'parked'], async (tx, all, records) => {
    const items = all.filter((item) => isSelected(item, records, which) && (item.evidence ?? item.envelope) <= asOf)
    const positions = items.map(({ release }) => release)
    const releases = await tx.itemsAt(hub, positions)
    const unrecorded = releases.filter(
      ({ state, evidence = 0, position }) => (state !== 'discarded' || evidence <= since) && !counted.has(position),
    )
    for (const { position } of unrecorded) counted.add(position)
    if (unrecorded.length > 0) {
      const { seq } = tx.append('discarded', {
        to: hub,
        digests: digestsOf(unrecorded, records),
        in_queue: true,
        operator,
      })
      noteOperated(tx, unrecorded, records, seq)
    }
    for (const item of items) endWork(tx, records.get(item.envelope), item, 'discarded')
    return unrecorded.length
  })
}

function isSelected(item: WorkItem, records: Records, { digest, cause }: Pick<Redrive, 'digest' | 'cause'>): boolean {
  const hasCause = !cause || (item.state === 'parked' && item.code === cause.code && !cause.retries)
  return hasCause && (digest === undefined || digest === records.get(item.envelope)?.digest)
}

/**
 * Visits the items of all the hub's queues that are in these states, one batch per commit. Returns the sum of the
 * results.
 */
async function forEachWorkBatch(
  writer: Writer,
  hub: string,
  states: ('queued' | 'parked')[],
  visit: (tx: Transaction, items: WorkItem[], records: Records) => number | Promise<number>,
): Promise<number> {
  let count = 0
  for (const { id, tail } of writer.peer(hub).queues ?? [])
    for (const state of states)
      for (let after = 0; after < tail; )
        after = await writer.submit(async (tx) => {
          if (queueWithId(tx.peer(hub), id)?.name === undefined) return tail
          const { items, last = tail } = await tx.feed(hub, after, ITEMS_PER_STEP, state, 'work', id)
          const chosen = items.filter(({ position }) => position <= tail)
          count += await visit(tx, chosen, await tx.envelopes(chosen.map(({ envelope }) => envelope)))
          return last
        })
  return count
}
