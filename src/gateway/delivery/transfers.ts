// A file for a partner leaves the feed when the link reaches it, and a sender of its own transfers it. Later envelopes of its
// topic are set aside until it has arrived. The other topics flow on.
//
// Items that are set aside are stored as parked, so that readers skip them. Nothing is wrong with them, so the ledger does not
// mention them, and the status counts them as queued.
import { BEHIND_FILE, IN_TRANSFER, isSetAside } from '../../store/records.js'
import type { PeerState } from '../../store/state.js'
import { isWaiting } from '../commit/items.js'
import type { Transaction } from '../commit/transaction.js'
import type { Gate } from './feed.js'

export const FEATURE_UNSUPPORTED = 'feature-unsupported'

type Transfers = Pick<PeerState, 'transfers' | 'behindFiles'>

/** A gate for one read of a partner's feed. It sets files and the envelopes behind them aside, and leaves the rest to `inner`. */
export function besideFiles(state: Transfers, inner: Gate): Gate {
  const files = new Map(state.transfers?.map(({ topic, position }) => [topic, position]))
  return (item, record) => {
    const { topic, file } = record
    if (!isWaiting(item)) return file ? 'pass' : inner(item, record)
    if (isSetAside(item) || (file && item.state === 'parked')) return 'pass'
    const ahead = files.get(topic)
    const isBehind = ahead === undefined ? countOf(state.behindFiles, topic) > 0 : ahead < item.position
    if (isBehind && item.state === 'queued') return { hold: BEHIND_FILE }
    if (!file) return inner(item, record)
    files.set(topic, item.position)
    return { hold: IN_TRANSFER }
  }
}

/** A gate for the envelopes whose file has arrived. The next file of a topic leaves only once those before it are answered. */
export function afterFiles(state: Transfers, inner: Gate): Gate {
  const waiting = new Set(state.transfers?.map(({ topic }) => topic))
  let hasSent = false
  return (item, record) => {
    if (item.code !== BEHIND_FILE || waiting.has(record.topic)) return 'pass'
    if (!record.file) {
      hasSent = true
      return inner(item, record)
    }
    if (hasSent) return 'stop'
    waiting.add(record.topic)
    return { hold: IN_TRANSFER }
  }
}

/** The topics that have envelopes behind a file which has arrived, or has been given up. */
export function freedTopics({ transfers = [], behindFiles }: Transfers): string[] {
  if (!behindFiles) return []
  const waiting = new Set(transfers.map(({ topic }) => topic))
  return behindFiles.flatMap(([topic]) => (waiting.has(topic) ? [] : topic))
}

/** A topic has one file in transfer. If a partner has lost an earlier file, that takes its place. Returns the files that must wait. */
export async function overtakenFiles(
  tx: Transaction,
  peer: string,
  held: [position: number, code: string][],
): Promise<number[]> {
  const { transfers = [] } = tx.peer(peer)
  const positions = held.flatMap(([position, code]) => (code === IN_TRANSFER && transfers.length > 0 ? position : []))
  const records = await tx.envelopes((await tx.itemsAt(peer, positions)).map(({ envelope }) => envelope))
  const topics = new Set([...records.values()].map(({ topic }) => topic))
  return transfers.flatMap(({ topic, position }) =>
    topics.has(topic) && !positions.includes(position) ? position : [],
  )
}

function countOf(counts: Transfers['behindFiles'], topic: string): number {
  return counts?.find(([each]) => each === topic)?.[1] ?? 0
}
