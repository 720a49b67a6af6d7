import { groupBy } from '../../base/collections.js'
import { Refusal } from '../../base/refusal.js'
import type { Head } from '../../evidence/export.js'
import type { Operator } from '../../evidence/operator.js'
import { checkStatement } from '../../evidence/statement.js'
import { entryAt } from '../../store/entries.js'
import { type DecisionRecord, REPEAT_WINDOW_MS } from '../../store/records.js'
import type { StoreReader } from '../../store/store.js'
import { stepOf } from '../commit/items.js'
import type { Transaction } from '../commit/transaction.js'
import type { Writer } from '../commit/writer.js'
import { countNotice, isAwaited } from '../erasure/notices.js'
import { noteExchanges } from '../erasure/subject-index.js'
import { ITEMS_PER_STEP } from '../runtime.js'
import { unreadable } from './export.js'

const LINES_PER_STEP = 4096

/** Drops the entries that an export holds, given its signed head. Returns how many. */
export async function prune(store: StoreReader, writer: Writer, head: Head, operator: Operator): Promise<number> {
  const count = await writer.submit((tx) => raiseFloor(tx, store, head, operator))
  const floor = writer.shard.floor.seq
  for (let through = floor - count, isLast = false; !isLast; ) {
    through = Math.min(through + LINES_PER_STEP, floor)
    isLast = through === floor
    await writer.submit((tx) => Object.assign(tx.change(), { dropLinesThrough: through }))
  }
  for (let after: number | undefined = 0; after !== undefined && after < floor; ) {
    const from: number = after
    after = await writer.submit((tx) => forgetSpent(tx, store, from))
  }
  return count
}

async function raiseFloor(tx: Transaction, store: StoreReader, head: Head, operator: Operator): Promise<number> {
  const { setup, shard } = tx
  checkStatement('head', head, setup.trust)
  const count = head.last_seq - shard.floor.seq
  const last = await entryAt(store, shard, head.last_seq)
  if (head.by !== setup.id || head.last_seq > shard.head.seq || (last && last.hash !== head.hash))
    throw new Refusal('export-mismatch', 'The export is not of this ledger. Export again, and prune with that file.')
  if (head.first_seq > shard.floor.seq + 1)
    throw new Refusal(
      'export-mismatch',
      `The export starts at entry ${head.first_seq}, and the ledger at ${shard.floor.seq + 1}. Export without --since, so that nothing is lost.`,
    )
  if (count <= 0) return 0
  if (!last) throw unreadable(head.last_seq)
  const { seq, at, hash } = last
  shard.floor = { seq, at: Date.parse(at), hash }
  tx.append('pruned', { through_seq: seq, through_hash: hash, operator })
  return count
}

/** Drops the next batch of records below the floor that are no longer needed. Returns the id of the last one read. */
async function forgetSpent(tx: Transaction, store: StoreReader, after: number): Promise<number | undefined> {
  const isSpent = (record: DecisionRecord): boolean =>
    record.status === 'refused' ||
    (record.status === 'accepted' &&
      record.size === 0 &&
      // The next export must be able to say what was still waiting at the floor.
      (record.doneAt ?? 0) <= tx.shard.floor.at &&
      record.policy.expires_at <= tx.clockTime - REPEAT_WINDOW_MS)
  const records = await store.records({ after, most: ITEMS_PER_STEP })
  const spent = records.filter(
    (record) => record.id <= tx.shard.floor.seq && isSpent(record) && !tx.changes.records.has(record.id),
  )
  const step = await stepOf(tx, spent)
  const erased = step.records.flatMap(({ id, erasure }) => (erasure ? id : []))
  const noticesOf = groupBy(await tx.itemsOf(erased, 'notice'), ({ envelope }) => envelope)
  const dropped = step.records.filter(
    ({ id, erasure }) => !(erasure && noticesOf.get(id)?.some((notice) => isAwaited(tx, erasure, notice))),
  )
  await noteExchanges(tx, dropped)
  for (const { id } of dropped) {
    for (const notice of noticesOf.get(id) ?? []) countNotice(tx, notice, -1)
    tx.change().records.set(id, undefined)
  }
  return (step.records.length < spent.length ? step.records : records).at(-1)?.id
}
