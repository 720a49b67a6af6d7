import { groupBy, inRuns } from '../../base/collections.js'
import type { EntryOf } from '../../evidence/entry.js'
import type { EnvelopeRecord } from '../../store/records.js'
import { stepOf } from '../commit/items.js'
import type { Transaction } from '../commit/transaction.js'
import { workOf } from '../commit/work-items.js'
import { eraseContent } from './content.js'

/** Erasing writes as many bytes to the database's log as it erases, and one step must fit in a full disk's reserve. */
const BYTES_PER_STEP = 1_048_576

type Erased = EntryOf<'erased'>['envelopes'][number]

/** Erases the content of as many of these envelopes as fit in this many steps. Returns whether any are left. */
export async function eraseDue(tx: Transaction, due: EnvelopeRecord[], steps: number): Promise<boolean> {
  // Commit even if nothing turns out to be due, because a commit is what repairs a damaged page.
  tx.change()
  const step = await stepOf(tx, inRuns(due, steps * BYTES_PER_STEP, ({ size }) => size)[0] ?? [], steps)
  const feeds = groupBy(step.items, ({ envelope }) => envelope)
  const work = groupBy(await workOf(tx, step.items), ({ envelope }) => envelope)

  const envelopes = step.records.map((record): Erased => {
    const reason = reasonFor(record, tx.clockTime)
    return {
      digest: record.digest,
      reason,
      undelivered: eraseContent(tx, record, feeds.get(record.id) ?? [], work.get(record.id) ?? [], 'expired'),
    }
  })
  if (envelopes.length > 0) tx.append('erased', { envelopes })
  return envelopes.length < due.length
}

function reasonFor({ policy, parked, delivered }: EnvelopeRecord, now: number): Erased['reason'] {
  if (policy.expires_at <= now) return 'expiry'
  if (parked > 0) return 'parked'
  return delivered ? 'retention' : 'discard'
}
