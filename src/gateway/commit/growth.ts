// How fast a store is growing, and so how long it has left.
import { sum } from '../../base/collections.js'
import type { ShardState } from '../../store/state.js'
import type { Space } from '../../store/store.js'
import type { Transaction } from './transaction.js'

/** The rate is that of the last one to two spans of this length, so that a burst and its erasure even out. */
const SPAN_MS = 15 * 60_000

export interface Growth {
  used: number
  bytesPerSecond: number
  limit: number
  /** On the disk, which all shards share. */
  free?: number
}

/** Samples the store's size as part of an admission's commit. It never causes a commit of its own. */
export function noteSize({ shard, clockTime: at }: Transaction, { used }: Space): void {
  const recent = recentOf(shard.sizes, at)
  if (at - (recent.at(-1)?.at ?? 0) >= SPAN_MS) shard.sizes = [...recent.slice(-1), { at, used }]
}

export function growthOf(
  sizes: ShardState['sizes'],
  used: number,
  now: number,
): Pick<Growth, 'used' | 'bytesPerSecond'> {
  const [then] = recentOf(sizes, now)
  return { used, bytesPerSecond: then ? (Math.max(used - then.used, 0) * 1000) / Math.max(now - then.at, 1000) : 0 }
}

export function secondsLeft(shards: Growth[]): number | undefined {
  const rate = sum(shards.map(({ bytesPerSecond }) => bytesPerSecond))
  if (rate === 0) return undefined
  const times = shards.flatMap(({ used, limit, free, bytesPerSecond }) => [
    ...(bytesPerSecond > 0 ? [(limit - used) / bytesPerSecond] : []),
    ...(free === undefined ? [] : [free / rate]),
  ])
  return Math.max(Math.round(Math.min(...times)), 0)
}

function recentOf(sizes: ShardState['sizes'] = [], now: number): { at: number; used: number }[] {
  return sizes.filter(({ at }) => at <= now && now - at <= 2 * SPAN_MS)
}
