// Formats counts, durations and ranges of ledger entries.

import { number } from '../base/text.js'

const SHARDS_NAMED = 4
const UNITS: [ms: number, name: string][] = [
  [86_400_000, 'days'],
  [3_600_000, 'hours'],
  [60_000, 'minutes'],
]

/** Joins counts with their labels, and omits zeros. */
export function listed(...counts: [count: number, words: string][]): string {
  return counts.flatMap(([count, words]) => (count > 0 ? [`${number(count)} ${words}`] : [])).join(', ')
}

/** Joins a phrase for each shard. It adds the shard's number if the ledger has several shards. */
export function byShard<Item extends { shard: number; shards: number }>(
  items: Item[],
  inWords: (item: Item) => string,
): string {
  const named = items
    .slice(0, SHARDS_NAMED)
    .map((item) => inWords(item) + (item.shards > 1 ? ` of shard ${item.shard}` : ''))
  return [...named, ...(items.length > SHARDS_NAMED ? [`and ${items.length - SHARDS_NAMED} more`] : [])].join(', ')
}

export function durationInWords(ms: number): string {
  const [size, unit] = UNITS.find(([size]) => ms >= 2 * size) ?? [1000, 'seconds']
  return `${number(Math.floor(ms / size))} ${unit}`
}

export function entriesInWords(first: number, last: number): string {
  return first === last ? `entry ${first}` : `entries ${first} to ${last}`
}
