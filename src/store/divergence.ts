import { hashAt } from './entries.js'
import type { StoreReader } from './store.js'

/** Counts the entries at the end of `store` that `other` lacks. An entry that cannot be compared counts as missing. */
export async function entriesNotIn(other: StoreReader, store: StoreReader): Promise<number> {
  const [{ shard: ours }, { shard: theirs }] = [await store.snapshot(), await other.snapshot()]
  const agreeAt = async (seq: number): Promise<boolean> => {
    const hash = await hashAt(store, ours, seq)
    return hash !== undefined && hash === (await hashAt(other, theirs, seq))
  }
  let [shared, most] = [Math.max(ours.floor.seq, theirs.floor.seq), Math.min(ours.head.seq, theirs.head.seq)]
  if (shared > most || !(await agreeAt(shared))) return ours.head.seq
  // Each hash covers all earlier entries, so the two ledgers agree up to some entry and never after it.
  while (shared < most) {
    const middle = Math.ceil((shared + most) / 2)
    if (await agreeAt(middle)) shared = middle
    else most = middle - 1
  }
  return ours.head.seq - shared
}
