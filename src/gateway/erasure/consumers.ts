// What the creation and the deletion of a hub's consumer mean for the notices that the hub still needs.
import { DELETED, type ErasableRecord, REPEAT_WINDOW_MS, type Untold } from '../../store/records.js'
import type { Transaction } from '../commit/transaction.js'
import { reviseConsumer } from '../consumers/consumers.js'
import { withClosed, withLost } from '../consumers/ranges.js'
import { mayBeOn, mayHaveForgotten } from './forgotten.js'
import { expiryOf, reviseAllUntold } from './notices.js'

/** A restore may have lost the record of a consumer that seems new. It then needs the notices that it may have missed. */
export async function adoptAfterRestore(tx: Transaction, hub: string, name: string, topics: string[]): Promise<void> {
  const mayHaveTaken = (record: ErasableRecord): boolean =>
    record.erasure?.unsure === true && mayBeOn(topics, record.topic) && expiryOf(record) > tx.now - REPEAT_WINDOW_MS
  if (mayHaveForgotten(tx)) await addToNotices(tx, hub, name, mayHaveTaken)
}

/** Makes the chosen erasures wait for this consumer too. */
export function addToNotices(
  tx: Transaction,
  hub: string,
  name: string,
  isChosen: (record: ErasableRecord) => boolean,
): Promise<void> {
  return reviseAllUntold(tx, hub, ['queued', 'parked', 'delivered'], (untold, record) =>
    isChosen(record) ? [...untold.filter((each) => each.name !== name), { hub, name }] : untold,
  )
}

/** Deletes a consumer's record, so that no erasure waits for its acknowledgement. */
export async function deleteConsumer(tx: Transaction, hub: string, name: string): Promise<void> {
  const giveUp = (each: Untold): Untold => (each.name === name ? { ...each, code: 'subscription-deleted' } : each)
  const { sent = [] } = (await tx.consumer(hub, name)) ?? {}
  await reviseConsumer(tx, hub, name, () => undefined)
  // Another host may not have closed its socket yet. A new epoch makes that socket open a range before it sends.
  for (const [host, { count }] of Object.entries(tx.peer(hub).openRanges ?? {}))
    if (sent.some(({ openAt }) => openAt === host))
      tx.editPeer(hub).openRanges = { ...tx.peer(hub).openRanges, [host]: { count, epoch: tx.shard.version } }
  // The hub must still be told if an envelope that this consumer was sent is erased while it is queued.
  for (const range of tx.peer(hub).queued > 0 ? withLost(sent, () => true, tx.peer(hub)) : [])
    await reviseConsumer(tx, hub, DELETED, (all) => ({ ...all, sent: withClosed(all.sent, range, true) }))
  await reviseAllUntold(tx, hub, ['queued', 'parked'], (untold) => untold.map(giveUp))
}
