// The erasures that peers have not confirmed. Each shard keeps its own record of a request to erase a person, so
// whatever counts or lists erasures across shards goes through `oncePerErasure`.

import { groupBy, sum } from '../../base/collections.js'
import { byId, isErasable, originOf } from '../../store/records.js'
import type { PeerState } from '../../store/state.js'
import { type Named, nameOf } from './latest.js'
import type { Source } from './parked.js'

export interface OpenErasure extends Named {
  digest: string
  origin?: string
  /** Whether the peer cannot confirm the erasure. Otherwise it has yet to answer. */
  isUnable: boolean
  code?: string
  askedAt: number
}

/** What one shard knows of one peer. */
export interface ShardErasures extends Pick<PeerState, 'notices'> {
  /** The oldest of each kind. Absent if the store cannot be read. */
  erasures?: OpenErasure[]
}

/** Keeps the first of the items that are about one erasure, and that say the same of it. */
export function oncePerErasure<Item extends { digest: string; origin?: string }>(
  items: Item[],
  says: (item: Item) => unknown,
): Item[] {
  const groups = groupBy(items, (item) => `${item.digest} ${item.origin} ${says(item)}`)
  return [...groups.values()].map(([first]) => first as Item)
}

/** One peer's open erasures of one kind, over all shards. Those that a shard has not read are counted, but not listed. */
export function erasuresIn(parts: ShardErasures[], isUnable: boolean): { count: number; oldest: OpenErasure[] } {
  const read = parts.flatMap(({ erasures = [] }) => erasures.filter((each) => each.isUnable === isUnable))
  const oldest = oncePerErasure(
    read.sort((a, b) => a.askedAt - b.askedAt),
    (each) => each.isUnable,
  )
  const notices = sum(parts.map(({ notices }) => notices?.[isUnable ? 'parked' : 'queued'] ?? 0))
  return { count: notices - read.length + oldest.length, oldest }
}

/** The peer's oldest open erasures in one shard, up to `most` of each kind. */
export async function openErasures(
  store: Source['store'],
  peer: string,
  counts: PeerState,
  most: number,
): Promise<OpenErasure[]> {
  const erasures: OpenErasure[] = []
  for (const state of (['parked', 'queued'] as const).filter((each) => counts.notices?.[each])) {
    const notices = await store.items(peer, { after: 0, most, state }, 'notice')
    const records = byId(await store.records(notices.map(({ envelope }) => envelope)))
    for (const { envelope, code, queuedAt: askedAt } of notices) {
      const record = records.get(envelope)
      if (!record || !isErasable(record)) continue
      const [{ digest }, origin] = [record, originOf(record)]
      erasures.push({ ...nameOf(record), digest, origin, isUnable: state === 'parked', code, askedAt })
    }
  }
  return erasures
}
