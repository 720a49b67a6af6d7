import type { EnvelopeRecord, FeedItem } from '../../store/records.js'
import { isSetAside } from '../../store/records.js'
import type { WorkItem } from '../../store/work.js'
import { chargeFile, deleteParts } from '../commit/files.js'
import { changeItem, isWaiting } from '../commit/items.js'
import type { Transaction } from '../commit/transaction.js'
import { endWork } from '../commit/work-items.js'

/** Erases an envelope's content, and ends its queued and parked items. Returns the peers that will now never get it. */
export function eraseContent(
  tx: Transaction,
  record: EnvelopeRecord,
  items: FeedItem[],
  work: WorkItem[],
  ending: 'expired' | 'discarded',
): string[] {
  // A parked call has failed on the record already, and its peer may well have had it.
  const isMissed = (item: FeedItem): boolean => (item.call ? item.state === 'queued' : isWaiting(item) && !item.replay)
  const missed = items.filter(isMissed).map(({ peer }) => peer)
  for (const peer of missed) tx.editPeer(peer)[ending]++
  for (const item of items) {
    const end = isWaiting(item) && {
      state: ending,
      retry: undefined,
      code: isSetAside(item) ? undefined : item.code,
      settledAt: tx.now,
    }
    changeItem(tx, record, item, { ...end, stamp: undefined, chain: undefined })
  }
  for (const item of work) if (isWaiting(item)) endWork(tx, record, item, ending)
  tx.editPeer(record.arrivals[0].from).storedBytes -= record.size
  if (record.file) {
    chargeFile(tx, record.arrivals[0].from, -record.file.size)
    deleteParts(tx, record.file.id)
  }
  Object.assign(tx.edit(record), {
    size: 0,
    erasedAt: tx.now,
    parkedUntil: undefined,
    addressee: undefined,
    readers: undefined,
  })
  tx.change().contents.set(record.id, undefined)
  return missed
}
