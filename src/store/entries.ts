// Single entries of a ledger. One that has been pruned, or is damaged, is undefined.

import type { Entry } from '../evidence/entry.js'
import type { ShardState } from './state.js'
import type { StoreReader } from './store.js'

export async function entryAt(store: StoreReader, { floor }: ShardState, seq: number): Promise<Entry | undefined> {
  const [line] = seq > floor.seq ? await store.lines(seq, seq, 1) : []
  return line === undefined ? undefined : (JSON.parse(line) as Entry)
}

/** That of the last entry to be pruned is still known. */
export async function hashAt(store: StoreReader, state: ShardState, seq: number): Promise<string | undefined> {
  const known = [state.floor, state.head].find((position) => position.seq === seq)
  return (known ?? (await entryAt(store, state, seq)))?.hash
}

/** The first entry dated `at` or later, or one past the head. An entry that cannot be read counts as the next that can. */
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

/** An entry that is dated after a later reset of the clock counts as dated at that reset, so time never runs back. */
export function timeOf(seq: number, at: number, { clockResets }: ShardState): number {
  return Math.min(at, ...clockResets.filter((reset) => reset.seq > seq).map((reset) => reset.at))
}
