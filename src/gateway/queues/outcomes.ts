// How a lease ends: by a worker's answer, at its deadline, or with its envelope.

import { groupBy } from '../../base/collections.js'
import type { LeaseAnswer, LeaseResults } from '../../client/queue-protocol.js'
import { hasDeliveryLink } from '../../config/setup.js'
import type { Head, WorkItem } from '../../store/work.js'
import { isWaiting } from '../commit/items.js'
import type { Transaction } from '../commit/transaction.js'
import { changeWork } from '../commit/work-items.js'
import { delayAfterAttempts } from '../delivery/retry.js'
import { digestsOf, keepParked, settle } from '../delivery/settle.js'
import type { Leased } from './lease.js'
import type { LeaseId } from './lease-ids.js'
import type { WorkQueue } from './work-queue.js'

/** An envelope that may not be sent just now is tried again after this long, or as soon as it moves in the hub's feed. */
const HELD_RETRY_MS = 60_000

export interface Answer {
  type: LeaseAnswer
  /** For `park`. */
  code?: string
  /** For `extend`. */
  seconds?: number
}

/** Why an answer was ignored, or undefined if it was not. */
export type Ignored = LeaseResults['ignored'][number]['code'] | undefined

type Parking = { item: WorkItem; attempts: number; code: string }[]

/** Ends the leases that have run out, and those whose envelopes have expired, been erased or been discarded. */
export async function endOldLeases(queue: WorkQueue): Promise<void> {
  const { state, progress } = queue
  const isDue = (head: Head): boolean => queue.isDue(head)
  const isAlerted = state.alerts !== progress.alerts
  if (isAlerted) queue.update({ alerts: state.alerts })
  const heads = [...queue.heads.values()].filter((head) => isAlerted || (head.seconds && isDue(head)))
  const items = await queue.itemsAt(heads.map(({ position }) => position))
  const parking: Parking = []
  for (const { position } of heads) {
    const [head, item] = [queue.heads.get(position) as Head, items.get(position)]
    if (head.seconds && isDue(head)) fail(queue, head, item, head.until, parking)
    else if (item?.state === 'queued') {
      if (isDue(head) || (head.heldAt ?? item.release) !== item.release) queue.put({ ...head, until: 0 })
    } else if (!head.seconds) queue.finish(head, item)
    else if (item?.state !== 'delivered' && !head.isCancelled) {
      // The key is free at once. The lease is remembered, because its worker may still be storing the envelope.
      queue.finish(head, item)
      queue.put({ position, attempts: head.attempts, until: head.until, seconds: head.seconds, isCancelled: true })
    }
  }
  await park(queue, parking)
}

/** Applies a worker's answer to each lease. */
export async function answerLeases(queue: WorkQueue, leases: LeaseId[], answer: Answer): Promise<Ignored[]> {
  const items = await queue.itemsAt(leases.map(({ position }) => position))
  const [acknowledged, parking] = [new Map<number, WorkItem>(), [] as Parking]
  const ignored = leases.map(({ position, tag, attempt }): Ignored => {
    const [head, item] = [queue.heads.get(position), items.get(position)]
    if (item?.tag !== tag) return 'unknown-lease'
    const held = head?.seconds && head.attempts === attempt ? head : undefined
    const isLive = held !== undefined && !held.isCancelled && item.state === 'queued'
    if (answer.type === 'extend') {
      if (held) queue.put({ ...held, until: queue.now + (answer.seconds ?? (held.seconds as number)) * 1000 })
      return isLive ? undefined : 'lease-ended'
    }
    queue.finishedWith.add(item.envelope)
    if (answer.type === 'ack') {
      acknowledged.set(position, Object.assign({}, item, { attempts: head?.attempts ?? item.attempts }))
      // After a late ack, the key stays taken for as long as another worker has a lease on the envelope.
      if (head && (held || !head.seconds)) queue.finish(head, item)
      return undefined
    }
    if (held && isLive && answer.type === 'park') {
      queue.finish(held, item)
      parking.push({ item, attempts: attempt, code: answer.code ?? 'worker-parked' })
    } else if (held) fail(queue, held, item, queue.now, parking)
    return isLive ? undefined : 'lease-ended'
  })
  await deliver(queue, [...acknowledged.values()])
  await park(queue, parking)
  return ignored
}

/**
 * Takes back leases whose envelopes were not sent, so that they do not count as attempts. `barred` has the code for each
 * position in the hub's feed that the release decision has refused. It is absent if the read failed.
 */
export async function takeBack(queue: WorkQueue, unsent: Leased[], barred?: Map<number, string>): Promise<void> {
  const holdMs = barred ? HELD_RETRY_MS : 0
  const items = await queue.itemsAt(unsent.map(({ item }) => item.position))
  const parking: Parking = []
  for (const { item: leased, attempt } of unsent) {
    const [head, item] = [queue.heads.get(leased.position), items.get(leased.position)]
    if (!head?.seconds || head.attempts !== attempt) continue
    const code = barred?.get(leased.release)
    const { position, group, last } = head
    if (item?.state !== 'queued') queue.finish(head, item)
    else if (code === undefined || code === 'expired' || item.release !== leased.release) {
      const until = item.release === leased.release ? queue.now + holdMs : 0
      queue.put({ position, attempts: attempt - 1, until, group, last, heldAt: item.release })
    } else {
      queue.finish(head, item)
      parking.push({ item, attempts: attempt - 1, code })
    }
  }
  await park(queue, parking)
}

/** Ends an attempt that did not succeed. The item is tried again later, unless it has had all its attempts. */
function fail(queue: WorkQueue, head: Head, item: WorkItem | undefined, at: number, parking: Parking): void {
  const { position, attempts, group, last } = head
  if (item) queue.finishedWith.add(item.envelope)
  if (item?.state === 'queued' && attempts < queue.state.maxAttempts) {
    queue.put({ position, attempts, until: at + delayAfterAttempts(attempts), group, last })
    return
  }
  queue.finish(head, item)
  if (item?.state === 'queued') parking.push({ item, attempts, code: 'attempts-exhausted' })
}

async function deliver({ tx, hub, id }: WorkQueue, acknowledged: WorkItem[]): Promise<void> {
  if (acknowledged.length === 0) return
  // An ack that comes after a redrive counts for the item that the redrive has made.
  const moved = acknowledged.flatMap(({ state, envelope }) => (state === 'moved' ? envelope : []))
  const successors = moved.length > 0 ? await tx.itemsOf([...new Set(moved)], 'work') : []
  const items = [
    ...acknowledged.filter(({ state }) => state !== 'moved' && state !== 'delivered'),
    ...successors.filter(
      (item) =>
        item.queue === id && isWaiting(item) && !acknowledged.some(({ position }) => position === item.position),
    ),
  ]
  const records = await tx.envelopes(items.map(({ envelope }) => envelope))
  for (const item of items)
    changeWork(tx, records.get(item.envelope), item, { state: 'delivered', code: undefined, settledAt: tx.now })
  const replayed = items.flatMap(({ isReplay, envelope }) => (isReplay ? envelope : []))
  const replays = replayed.length > 0 ? await tx.itemsOf(replayed) : []
  const delivered = [
    ...items.map(({ release }) => release),
    ...replays.flatMap((item) => (item.peer === hub && isWaiting(item) ? item.position : [])),
  ]
  if (!hasLink(tx, hub)) await settle(tx, hub, { proof: 'queue', delivered, refused: [] })
  if (!hasLink(tx, hub) && !tx.peer(hub).recovering) return
  const first = (await tx.itemsAt(hub, delivered)).filter(({ state }) => state !== 'delivered')
  if (first.length > 0)
    tx.append('delivered', { to: hub, via: 'queue', digests: digestsOf(first, records), in_queue: true })
}

/** The envelope is also parked in the hub's feed, unless another consumer has taken it or still awaits it. */
async function park({ tx, hub }: WorkQueue, parking: Parking): Promise<void> {
  if (parking.length === 0) return
  const ids = parking.map(({ item }) => item.envelope)
  const records = await tx.envelopes(ids)
  for (const { item, attempts, code } of parking) {
    const record = records.get(item.envelope)
    changeWork(tx, record, item, {
      state: 'parked',
      code,
      attempts,
      settledAt: tx.now,
      evidence: tx.shard.head.seq + 1,
    })
    if (record) keepParked(tx, record, code)
  }
  const others = (await tx.itemsOf(ids, 'work')).filter(({ peer, state }) => peer === hub && state === 'queued')
  const awaited = new Set(others.map(({ release }) => release))
  const refused = parking.flatMap(({ item, code }): [number, string][] =>
    awaited.has(item.release) ? [] : [[item.release, code]],
  )
  if (!hasLink(tx, hub)) await settle(tx, hub, { proof: 'queue', delivered: [], refused })

  const positions = parking.map(({ item }) => item.release)
  const releases = await tx.itemsAt(hub, positions)
  const codes = new Map(releases.map(({ position, state, code }) => [position, state === 'parked' && code]))
  const unrecorded = parking.filter(({ item, code }) => codes.get(item.release) !== code)
  for (const [code, group] of groupBy(unrecorded, (each) => each.code)) {
    const items = group.map(({ item }) => item)
    tx.append('parked', { to: hub, code, in_queue: true, digests: digestsOf(items, records) })
  }
}

/** A link, such as a webhook, sends only what is still queued in the hub's feed. So a queue must leave the feed to it. */
export function hasLink({ setup }: Transaction, hub: string): boolean {
  return hasDeliveryLink(setup.peers.get(hub))
}
