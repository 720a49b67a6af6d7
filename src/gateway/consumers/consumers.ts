// Reads and writes consumer records, and keeps the peer's counts of them up to date.
import { type Consumer, DELETED, type Erasure, type Untold } from '../../store/records.js'
import type { Transaction } from '../commit/transaction.js'

/** The name that all of a hub's subscribers without one share. */
export const UNNAMED = ''

/** A queue's consumer name cannot clash with a subscription's, which has no control characters. */
const QUEUE = '\x01'

export function consumerOfQueue(name: string): string {
  return QUEUE + name
}

/** The queue's name, if the consumer is a work queue. */
export function queueOfConsumer(name: string): string | undefined {
  return name.startsWith(QUEUE) ? name.slice(QUEUE.length) : undefined
}

export function untoldAt(erasure: Erasure | undefined, hub: string): Untold[] {
  return erasure?.untold?.filter((each) => each.hub === hub) ?? []
}

/** The consumers of a hub that can be sent a notice, in order of name. */
export async function subscriptionsOf(tx: Transaction, hub: string): Promise<Consumer[]> {
  return (await tx.consumers(hub)).filter(({ name }) => name !== DELETED)
}

/**
 * Replaces a consumer's record by what `revise` returns, and deletes it if that is undefined. `revise` gets an empty
 * record for a new name. Nothing is written if the record stays the same.
 */
export async function reviseConsumer(
  tx: Transaction,
  peer: string,
  name: string,
  revise: (consumer: Consumer) => Consumer | undefined,
): Promise<void> {
  const empty: Consumer = { name, sent: [] }
  const before = (await tx.consumer(peer, name)) ?? empty
  const revised = revise(before)
  const after = revised ?? empty
  if (JSON.stringify(after) === JSON.stringify(before)) return
  tx.change().putConsumer(peer, name, revised)

  const names = Number(after.offset !== undefined) - Number(before.offset !== undefined)
  if (names !== 0) tx.editPeer(peer).names = (tx.peer(peer).names ?? 0) + names
  const openIn = ({ sent }: Consumer): string[] => sent.flatMap(({ openAt }) => openAt ?? [])
  for (const host of new Set([...openIn(before), ...openIn(after)])) {
    const countIn = (consumer: Consumer): number => openIn(consumer).filter((each) => each === host).length
    countOpenRanges(tx, peer, host, countIn(after) - countIn(before))
  }
}

function countOpenRanges(tx: Transaction, peer: string, host: string, added: number): void {
  if (added === 0) return
  const { [host]: { count, epoch } = { count: 0, epoch: tx.shard.version }, ...others } = tx.peer(peer).openRanges ?? {}
  tx.editPeer(peer).openRanges = count + added > 0 ? { ...others, [host]: { count: count + added, epoch } } : others
}
