// Records when work queues keep content that no peer's feed awaits any more. The ledger shows one delivery for each hub,
// so without these entries an audit would count retention from the first ack, and call the erasure late.
import { inRuns } from '../../base/collections.js'
import { isAccepted } from '../../store/records.js'
import type { Transaction } from '../commit/transaction.js'
import { ITEMS_PER_STEP } from '../runtime.js'

/** Runs at the end of every commit, after the queues have been filled. */
export function recordKept(tx: Transaction): void {
  const [begun, ended]: [string[], string[]] = [[], []]
  for (const record of tx.changes.records.values()) {
    if (!record || !isAccepted(record)) continue
    const { inQueues, isKept, queued, parked, size, digest } = record
    if (!isKept && inQueues === queued + parked) {
      record.isKept = true
      begun.push(digest)
    } else if (isKept && !inQueues) {
      record.isKept = undefined
      if (size > 0) ended.push(digest)
    }
  }
  for (const digests of inRuns(begun, ITEMS_PER_STEP, () => 1)) tx.append('kept', { digests })
  for (const digests of inRuns(ended, ITEMS_PER_STEP, () => 1)) tx.append('kept', { digests, ended: true })
}
