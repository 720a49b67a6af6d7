// Lists parked envelopes by cause, a page at a time. The totals come from the peer's state.
import type { Clock } from '../../base/clock.js'
import { entryAt } from '../../store/entries.js'
import { deadlineOf, type FeedItem } from '../../store/records.js'
import type { PeerState, ShardState } from '../../store/state.js'
import { envelopesOf, type ItemRun, type StoreReader } from '../../store/store.js'
import type { WorkItem } from '../../store/work.js'
import { RECOVERING } from '../commit/items.js'
import { type Cause, hasCause } from '../delivery/backlog.js'
import { ITEMS_PER_STEP } from '../runtime.js'

export const PAGE_ROWS = 50

/** The result of a long search is cached for this long per item that it read. */
const REST_MS_PER_ITEM = 1

/** A cause in the peer's feed or, with `queue`, in the work queue of that name. */
export type Listed = Cause & { queue?: string }

export type Counted = Listed & { count: number }

/** `queueId` is the id that the queue has in this shard. */
type Sought = Counted & { queueId?: string }

type Item = FeedItem | WorkItem

export interface ParkedEnvelope {
  position: number
  messageId: string
  topic: string
  digest: string
  queuedAt: number
  /** When it is erased, if it is still parked. */
  keptUntil: number
  /** Unknown once the ledger has been pruned, and in a work queue. */
  stoppedBy?: 'peer' | 'gateway'
}

export interface ParkedPage extends Listed {
  /** Oldest first. One beyond `PAGE_ROWS` shows that there are more. */
  envelopes: ParkedEnvelope[]
}

export interface Source {
  store: StoreReader
  state: ShardState
  clock: Clock
  nextTurn(): Promise<void>
}

interface Search {
  positions: number[]
  /** How many items had this cause at the time of the search. */
  count: number
  validUntil: number
}

/**
 * Caches long searches. The cause is not indexed, and the console polls for items that may lie behind 50,000 others.
 */
const longSearches = new WeakMap<StoreReader, Map<string, Search>>()

export function causesOf(peer: string, { parked, retrying }: Pick<PeerState, 'parked' | 'retrying'>): Counted[] {
  return Object.entries(parked)
    .flatMap(([code, all]) => {
      const retried = Object.hasOwn(retrying, code) ? (retrying[code] as number) : 0
      return [
        { peer, code, retries: false, count: all - retried },
        { peer, code, retries: true, count: retried },
      ]
    })
    .filter(({ count }) => count > 0)
}

export function causesInQueue(hub: string, queue: string, parked: Record<string, number>): Counted[] {
  return causesOf(hub, { parked, retrying: {} }).map((cause) => ({ ...cause, queue }))
}

export function isSameCause(one: Listed, other: Listed): boolean {
  return (
    one.peer === other.peer && one.queue === other.queue && one.code === other.code && one.retries === other.retries
  )
}

export async function parkedPage(source: Source, cause: Sought, after: number): Promise<ParkedPage> {
  const { store, state } = source
  const items = await itemsOf(source, cause, after)
  const records = await envelopesOf(store, items)
  const stoppers = new Map<number | undefined, ParkedEnvelope['stoppedBy']>()
  for (const seq of new Set(cause.retries || cause.queue ? [] : items.map(({ evidence = 0 }) => evidence))) {
    const entry = await entryAt(store, state, seq)
    // A recovery writes `parked` entries, as a peer's refusal does.
    stoppers.set(seq, entry && (entry.type === 'withheld' || cause.code === RECOVERING ? 'gateway' : 'peer'))
  }
  const envelopes = items.flatMap(({ position, envelope, queuedAt, evidence }): ParkedEnvelope[] => {
    const record = records.get(envelope)
    if (!record) return []
    const { messageId, topic, digest } = record
    const stoppedBy = cause.retries ? 'peer' : stoppers.get(evidence)
    return [{ position, messageId, topic, digest, queuedAt, keptUntil: deadlineOf(record), stoppedBy }]
  })
  return { ...cause, envelopes }
}

async function itemsOf(source: Source, cause: Sought, after: number): Promise<Item[]> {
  const { store, clock } = source
  const searches = longSearches.get(store) ?? new Map<string, Search>()
  longSearches.set(store, searches)
  for (const [key, { validUntil }] of searches) if (validUntil <= clock.elapsed()) searches.delete(key)

  const key = `${cause.peer} ${cause.queueId} ${cause.code} ${cause.retries} ${after}`
  const known = searches.get(key)
  if (known && (known.count === cause.count || known.positions.length > PAGE_ROWS)) {
    const items = (await readItems(store, cause, known.positions)).filter((item) => hasCause(item, cause))
    if (items.length === known.positions.length) return items
  }

  const { items, read } = await search(source, cause, after, Math.min(cause.count, PAGE_ROWS + 1))
  const positions = items.map(({ position }) => position)
  if (read > ITEMS_PER_STEP)
    searches.set(key, { positions, count: cause.count, validUntil: clock.elapsed() + read * REST_MS_PER_ITEM })
  return items
}

async function search(
  { store, nextTurn }: Source,
  cause: Sought,
  after: number,
  wanted: number,
): Promise<{ items: Item[]; read: number }> {
  const items: Item[] = []
  for (let read = 0, from = after, most = wanted; ; most = ITEMS_PER_STEP) {
    const step = await readItems(store, cause, { after: from, most, state: 'parked' })
    items.push(...step.filter((item) => hasCause(item, cause)))
    read += step.length
    if (items.length >= wanted || step.length < most) return { items: items.slice(0, wanted), read }
    from = (step.at(-1) as Item).position
    await nextTurn()
  }
}

function readItems(store: StoreReader, { peer, queueId }: Sought, which: number[] | ItemRun): Promise<Item[]> {
  return store.items(peer, which, queueId ? 'work' : 'envelope', queueId)
}
