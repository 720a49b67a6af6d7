import { groupBy, inRuns } from '../../base/collections.js'
import type { EntryOf } from '../../evidence/entry.js'
import { type EnvelopeRecord, erasureOf } from '../../store/records.js'
import type { ShardState } from '../../store/state.js'
import type { StoreReader } from '../../store/store.js'
import { stepOf } from '../commit/items.js'
import type { Transaction } from '../commit/transaction.js'
import { ITEMS_PER_STEP } from '../runtime.js'
import { eraseContent } from './content.js'

/** Erasing writes as many bytes to the database's log as it erases, and one step must fit in a full disk's reserve. */
const BYTES_PER_STEP = 1_048_576

type Erased = EntryOf<'erased'>['envelopes'][number]

/** When `eraseDue` next has work. */
export async function nextErasure(store: StoreReader, { unproven }: ShardState, retentionMs: number): Promise<number> {
  const next = await store.nextErasure(retentionMs)
  return unproven ? Math.min(next + unproven.lagMs, await store.nextErasure(retentionMs, unproven.through)) : next
}

/**
 * Erases one batch of the content that is due by the clock (not by the ledger's time). Returns whether more may be due.
 */
export async function eraseDue(tx: Transaction, store: StoreReader, retentionMs: number): Promise<boolean> {
  const { clockTime: now, shard } = tx
  if ((await nextErasure(store, shard, retentionMs)) > now) return false
  // Commit even if nothing turns out to be due, because a commit is what repairs a damaged page.
  tx.change()
  const { lagMs = 0, through = 0 } = shard.unproven ?? {}
  const stored = await store.dueForErasure(now - lagMs, retentionMs, ITEMS_PER_STEP)
  if (lagMs > 0) stored.push(...(await store.dueForErasure(now, retentionMs, ITEMS_PER_STEP, through)))
  const isDue = (record: EnvelopeRecord): boolean =>
    record.size > 0 && erasureOf(record, retentionMs) <= (record.id > through ? now : now - lagMs)
  const due = [...(await tx.envelopes(stored.map(({ id }) => id))).values()].filter(isDue)
  const step = await stepOf(tx, inRuns(due, BYTES_PER_STEP, ({ size }) => size)[0] ?? [])
  const feeds = groupBy(step.items, ({ envelope }) => envelope)

  const envelopes = step.records.map((record): Erased => {
    const reason = reasonFor(record, now)
    return {
      digest: record.digest,
      reason,
      undelivered: eraseContent(tx, record, feeds.get(record.id) ?? [], 'expired'),
    }
  })
  if (envelopes.length > 0) tx.append('erased', { envelopes })
  return envelopes.length < due.length || stored.length >= ITEMS_PER_STEP
}

function reasonFor({ policy, parked, delivered }: EnvelopeRecord, now: number): Erased['reason'] {
  if (policy.expires_at <= now) return 'expiry'
  if (parked > 0) return 'parked'
  return delivered ? 'retention' : 'discard'
}
