import { groupBy, inRuns } from '../../base/collections.js'
import type { EntryOf } from '../../evidence/entry.js'
import type { EnvelopeRecord } from '../../store/records.js'
import type { StoreReader } from '../../store/store.js'
import type { WorkItem } from '../../store/work.js'
import { isWaiting, stepOf } from '../commit/items.js'
import type { Transaction } from '../commit/transaction.js'
import { queueWithId, workOf } from '../commit/work-items.js'
import { ITEMS_PER_STEP } from '../runtime.js'
import { eraseContent } from './content.js'

/** Erasing writes as many bytes to the database's log as it erases, and one step must fit in a full disk's reserve. */
const BYTES_PER_STEP = 1_048_576
/** That many steps erase about as much as the other jobs of a commit can admit, so erasure keeps up under full load. */
const CATCH_UP = { afterMs: 5000, steps: 8 }

type Erased = EntryOf<'erased'>['envelopes'][number]

/** Small commits keep other requests quick. So a commit takes several steps only when erasure has fallen behind. */
export async function stepsInCommit(lateMs: number, store: StoreReader): Promise<number> {
  const { afterMs, steps } = CATCH_UP
  return lateMs > afterMs && (await store.space(steps * BYTES_PER_STEP)).hasRoom ? steps : 1
}

/** Erases the content of as many of these envelopes as fit in this many steps. Returns whether any are left. */
export async function eraseDue(tx: Transaction, due: EnvelopeRecord[], steps: number): Promise<boolean> {
  // Commit even if nothing turns out to be due, because a commit is what repairs a damaged page.
  tx.change()
  let erased = 0
  for (let step = 0; step < steps && erased < due.length; step++)
    erased += await eraseStep(tx, due.slice(erased, erased + ITEMS_PER_STEP))
  return erased < due.length
}

/** Erases the first of these envelopes, and returns how many. */
async function eraseStep(tx: Transaction, due: EnvelopeRecord[]): Promise<number> {
  const step = await stepOf(tx, inRuns(due, BYTES_PER_STEP, ({ size }) => size)[0] ?? [])
  const feeds = groupBy(step.items, ({ envelope }) => envelope)
  const work = groupBy(await workOf(tx, step.items), ({ envelope }) => envelope)

  const envelopes = step.records.map((record): Erased => {
    const [reason, workItems] = [reasonFor(record, tx.clockTime), work.get(record.id) ?? []]
    const undelivered = eraseContent(tx, record, feeds.get(record.id) ?? [], workItems, 'expired')
    return { digest: record.digest, reason, undelivered, in_queues: countMissedInQueues(tx, workItems, undelivered) }
  })
  tx.append('erased', { envelopes })
  return envelopes.length
}

/** One queue's ack delivers an envelope to its hub, but another queue may still lose it. Returns the hubs where one does. */
function countMissedInQueues(tx: Transaction, items: WorkItem[], undelivered: string[]): string[] | undefined {
  const isMissed = (item: WorkItem): boolean =>
    isWaiting(item) && !item.isReplay && queueWithId(tx.peer(item.peer), item.queue)?.name !== undefined
  const hubs = [...new Set(items.filter(isMissed).map(({ peer }) => peer))].filter((hub) => !undelivered.includes(hub))
  for (const hub of hubs) tx.editPeer(hub).expired++
  return hubs.length > 0 ? hubs : undefined
}

function reasonFor({ policy, parked, delivered }: EnvelopeRecord, now: number): Erased['reason'] {
  if (policy.expires_at <= now) return 'expiry'
  if (parked > 0) return 'parked'
  return delivered ? 'retention' : 'discard'
}
