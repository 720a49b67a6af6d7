// Reads single entries of a ledger. A pruned or damaged entry reads as undefined.

import type { Entry } from '../evidence/entry.js'
import type { ShardState } from './state.js'
import type { StoreReader } from './store.js'

export async function entryAt(store: StoreReader, { floor }: ShardState, seq: number): Promise<Entry | undefined> {
  const [line] = seq > floor.seq ? await store.lines(seq, seq, 1) : []
  return line === undefined ? undefined : (JSON.parse(line) as Entry)
}

/** The hash of an entry. The shard's state still has the hash of the last pruned entry. */
export async function hashAt(store: StoreReader, state: ShardState, seq: number): Promise<string | undefined> {
  const known = [state.floor, state.head].find((position) => position.seq === seq)
  return (known ?? (await entryAt(store, state, seq)))?.hash
}

/**
 * The number of the first entry dated `at` or later, or the head's number plus one if there is none. An unreadable
 * entry is taken to have the date of the next readable entry.
 */
export async function seqFrom(store: StoreReader, state: ShardState, at: number): Promise<number> {
  let [low, high] = [state.floor.seq + 1, state.head.seq + 1]
  while (low < high) {
    const middle = Math.floor((low + high) / 2)
    let entry: Entry | undefined
    for (let seq = middle; !entry && seq < high; seq++) entry = await entryAt(store, state, seq)
    if (!entry || timeOf(entry.seq, Date.parse(entry.at), state) >= at) high = middle
    else low = entry.seq + 1
  }
  return low
}

/** An entry's time, capped at the time of each later clock reset. These times never decrease along the ledger. */
export function timeOf(seq: number, at: number, { clockResets }: ShardState): number {
  return Math.min(at, ...clockResets.filter((reset) => reset.seq > seq).map((reset) => reset.at))
}
