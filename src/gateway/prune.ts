import { Refusal } from '../base/refusal.js'
import type { Head } from '../evidence/export.js'
import { checkStatement } from '../evidence/statement.js'
import { breathe, type Core, ROWS_PER_STEP } from './runtime.js'

/** Drops the entries that an export holds, given its signed head. Returns how many. */
export async function prune(core: Core, head: Head): Promise<number> {
  const { store, setup } = core
  const { ledger } = store
  checkStatement('head', head, setup.trust)
  const count = head.last_seq - ledger.floor.seq
  if (
    head.by !== setup.id ||
    head.last_seq > ledger.head.seq ||
    (count > 0 && ledger.hashAt(head.last_seq) !== head.hash)
  )
    throw new Refusal('export-mismatch', 'The export is not of this ledger. Export again, and prune with that file.')
  if (head.first_seq > ledger.floor.seq + 1)
    throw new Refusal(
      'export-mismatch',
      `The export starts at entry ${head.first_seq}, and the ledger at ${ledger.floor.seq + 1}. Export without --since, so that nothing is lost.`,
    )
  if (count > 0) store.transact((now) => ledger.prune(now, head.last_seq))
  while (store.transact(() => ledger.sweep(ROWS_PER_STEP))) await breathe(core)
  for (let after: number | undefined = 0; after !== undefined; await breathe(core)) {
    const from: number = after
    after = store.transact((now) => store.envelopes.forget(from, ledger.floor.seq, now, ROWS_PER_STEP))
  }
  return Math.max(count, 0)
}
