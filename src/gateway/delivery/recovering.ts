// A restored store may hold envelopes that have been erased since. Those that a partner has had wait for that partner's
// answer, parked as `recovering`. Later envelopes that share an ordering key wait behind them.

import { groupBy } from '../../base/collections.js'
import { Refusal } from '../../base/refusal.js'
import { SKEW_MS } from '../../base/time.js'
import type { Setup } from '../../config/setup.js'
import type { EnvelopeRecord, FeedItem } from '../../store/records.js'
import { byId, shownState } from '../../store/records.js'
import type { PeerState } from '../../store/state.js'
import { isRecovering, orderingKeysOf, RECOVERING } from '../commit/items.js'
import type { Transaction } from '../commit/transaction.js'
import type { Writer } from '../commit/writer.js'
import { ITEMS_PER_STEP } from '../runtime.js'
import { mayMoveAlong, moveAllToEnd } from './backlog.js'
import { type Parked, park, writeParked } from './settle.js'

interface Stored {
  item: FeedItem
  record: EnvelopeRecord
}

interface Source {
  itemsOf(envelopes: number[]): Promise<FeedItem[]>
  setup: Setup
  peer(id: string): Readonly<PeerState>
}

/** The partners that have yet to answer. One that has been removed from the settings is not waited for. */
export function awaitedPartners({ setup, peer }: Omit<Source, 'itemsOf'>): string[] {
  return [...setup.peers.keys()].filter((id) => peer(id).isAwaited)
}

/** The positions of the peer's items that must wait for a partner's answer. */
export async function mustWait(source: Source, peer: string, all: Stored[]): Promise<Set<number>> {
  const { restoredThrough = 0 } = source.peer(peer)
  // An operator who releases one envelope has not released those that moved along with it.
  const isRestored = ({ position, moved }: FeedItem): boolean =>
    position <= restoredThrough || (moved === 'along' && restoredThrough > 0)
  const restored = all.filter(({ item }) => (isRestored(item) || item.wasLost) && !item.call)
  const awaited = new Set(restored.length > 0 ? awaitedPartners(source) : [])
  if (awaited.size === 0) return new Set()
  const releases = await source.itemsOf(restored.map(({ record }) => record.id))
  const byEnvelope = groupBy(releases, ({ envelope }) => envelope)
  const waits = ({ item, record }: Stored): boolean => {
    const partners = [
      // The partner that has just sent it again has not had it erased.
      ...(isRestored(item) ? record.arrivals.map(({ from }) => from) : []),
      ...(byEnvelope.get(record.id) ?? []).map(({ peer }) => peer),
      // Any partner may know that its data subject has been erased.
      ...(record.about ? awaited : []),
    ]
    const doubtsOf = (id: string): number => source.peer(id).answer?.doubts_before ?? Number.POSITIVE_INFINITY
    return partners.some((id) => awaited.has(id) && (item.queuedAt <= doubtsOf(id) + 2 * SKEW_MS || record.mayBeResent))
  }
  return new Set(restored.filter(waits).map(({ item }) => item.position))
}

/** Parks the items in a peer's feed that must wait. The link stops retrying any of them that it was retrying. */
export async function parkRestored(writer: Pick<Writer, 'submit'>, peer: string): Promise<void> {
  for (const state of ['parked', 'queued'] as const)
    await inSteps(writer, peer, state, async (tx, all) => {
      const moving = all.filter(({ item }) => !item.call && (item.state === 'queued' || item.retry))
      const waiting = await mustWait(sourceOf(tx), peer, moving)
      const keys = new Set(Object.keys(tx.peer(peer).recovering ?? {}))
      const chosen = moving.filter((each) => waits(each, waiting, keys))
      await parkAll(tx, peer, chosen)
    })
}

/** Parks the queued items that follow these parked ones and have one of their ordering keys, even if they are set aside for a file. */
export async function parkBehind(
  writer: Pick<Writer, 'submit' | 'peer'>,
  peer: string,
  parked: Parked[],
): Promise<void> {
  const starts = new Map(parked.flatMap(({ item, record }) => (record ? [[item.position, { item, record }]] : [])))
  const keys = new Set<string>()
  const { transfers, behindFiles } = writer.peer(peer)
  await inSteps(writer, peer, transfers || behindFiles ? 'any' : 'queued', (tx, all) => {
    const follows = (each: Stored): boolean => {
      for (const [position, start] of starts)
        if (position < each.item.position && starts.delete(position)) for (const key of keysOf(start)) keys.add(key)
      return !each.item.call && shownState(each.item) === 'queued' && waits(each, new Set(), keys)
    }
    return parkAll(tx, peer, all.filter(follows))
  })
}

/** Throws if a redrive of this envelope alone would take it past an earlier one that is parked as `recovering`. */
export async function requireNoneAhead(
  writer: Pick<Writer, 'submit' | 'peer'>,
  peer: string,
  digest: string,
): Promise<void> {
  if (!writer.peer(peer).recovering) return
  const keys = new Set<string>()
  await inSteps(writer, peer, 'parked', async (_tx, all) => {
    for (const each of all) {
      if (each.record.digest !== digest) {
        if (isRecovering(each.item)) for (const key of keysOf(each)) keys.add(key)
      } else if (keysOf(each).some((key) => keys.has(key)))
        throw new Refusal(
          'out-of-order',
          `Earlier envelopes for ${peer} wait for a partner after a restore, and this one would overtake them. Nothing was changed. Wait for the partner, or redrive all of that peer's envelopes.`,
        )
    }
  })
}

/** Parks a new item if an earlier one with one of its ordering keys is parked as `recovering`. */
export function keepInOrder(tx: Transaction, record: EnvelopeRecord, item: FeedItem): void {
  const { recovering } = tx.peer(item.peer)
  if (recovering && !item.call && keysOf({ item, record }).some((key) => recovering[key]))
    writeParked(tx, item.peer, 'parked', [{ item, record, code: RECOVERING, isNews: true }], false)
}

/**
 * Requeues, in order, the parked items that no longer need to wait. The items of the same topic that a work queue has
 * finished with move along. While one of those must still wait, nothing moves.
 */
export async function release(writer: Pick<Writer, 'submit' | 'peer'>, peer: string): Promise<void> {
  const { queues, recovering } = writer.peer(peer)
  const state = queues?.length && recovering ? 'any' : 'parked'
  let isBlocked = false
  if (state === 'any')
    await divideMoving(writer, peer, state, (_tx, _free, held) => {
      isBlocked ||= held.some(({ item }) => !isRecovering(item))
    })
  if (isBlocked) return
  await divideMoving(writer, peer, state, (tx, free) => {
    const [items, records] = [free.map(({ item }) => item), byId(free.map(({ record }) => record))]
    moveAllToEnd(tx, peer, items, records, { along: new Set(items.filter((item) => !isRecovering(item))) })
  })
}

/** Goes through the items that `release` moves, and divides them into those that are free and those that still wait. */
function divideMoving(
  writer: Pick<Writer, 'submit' | 'peer'>,
  peer: string,
  state: 'parked' | 'any',
  visit: (tx: Transaction, free: Stored[], held: Stored[]) => void,
): Promise<void> {
  const { tail } = writer.peer(peer)
  const [keys, topics] = [new Set<string>(), new Set<string>()]
  const mustMove = (each: Stored): boolean => {
    const [{ item }, [ofTopic]] = [each, keysOf(each)]
    if (!isRecovering(item))
      return topics.has(ofTopic) && item.position <= tail && mayMoveAlong(writer.peer(peer), item)
    topics.add(ofTopic)
    return true
  }
  return inSteps(writer, peer, state, async (tx, all) => {
    const moving = all.filter(mustMove)
    const waiting = await mustWait(sourceOf(tx), peer, moving)
    const divided = groupBy(moving, (each) => waits(each, waiting, keys))
    visit(tx, divided.get(false) ?? [], divided.get(true) ?? [])
  })
}

/** Whether a subscriber must not read this item yet, because `release` may move it. */
export function mayMove(peer: Readonly<PeerState>, each: Stored): boolean {
  return Boolean(peer.recovering?.[keysOf(each)[0]]) && mayMoveAlong(peer, each.item)
}

/** Call it for the items in feed order. `keys` collects the ordering keys of the items that wait. */
function waits(each: Stored, waiting: Set<number>, keys: Set<string>): boolean {
  const own = keysOf(each)
  const isWaiting = waiting.has(each.item.position) || own.some((key) => keys.has(key))
  if (isWaiting) for (const key of own) keys.add(key)
  return isWaiting
}

function keysOf({ item, record }: Stored): ReturnType<typeof orderingKeysOf> {
  return orderingKeysOf(item.sender, record)
}

async function parkAll(tx: Transaction, peer: string, all: Stored[]): Promise<void> {
  const refused = all.map(({ item }): [number, string] => [item.position, RECOVERING])
  await park(tx, peer, 'parked', refused)
}

function sourceOf(tx: Transaction): Source {
  return { setup: tx.setup, peer: (id) => tx.peer(id), itemsOf: (ids) => tx.itemsOf(ids) }
}

/**
 * The last step also takes the items that its own commit has added, so that it catches up with a busy feed. With `any`,
 * the steps begin at the first parked item.
 */
async function inSteps(
  writer: Pick<Writer, 'submit'>,
  peer: string,
  state: 'queued' | 'parked' | 'any',
  visit: (tx: Transaction, items: Stored[]) => Promise<void>,
): Promise<void> {
  const { last: first = 1 } = state === 'any' ? await writer.submit((tx) => tx.feed(peer, 0, 1, 'parked')) : {}
  for (let after: number | undefined = first - 1; after !== undefined; ) {
    const from: number = after
    after = await writer.submit(async (tx) => {
      const { items, last = from, isEnd } = await tx.feed(peer, from, ITEMS_PER_STEP, state)
      const changed = isEnd ? [...(tx.changes.items.get(peer)?.values() ?? [])] : []
      const added = changed.filter((item) => item.position > last && [item.state, 'any'].includes(state))
      const all = [...items, ...added.sort((a, b) => a.position - b.position)]
      const records = await tx.envelopes(all.map(({ envelope }) => envelope))
      await visit(
        tx,
        all.flatMap((item) => {
          const record = records.get(item.envelope)
          return record ? { item, record } : []
        }),
      )
      return isEnd ? undefined : last
    })
  }
}
