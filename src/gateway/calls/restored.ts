// A store that has rolled back cannot tell which of its open requests have run since. So all of them fail.

import type { FeedItem } from '../../store/records.js'
import { isRequest } from '../../store/records.js'
import { failCall, openCallsOf } from '../commit/call-state.js'
import type { Transaction } from '../commit/transaction.js'
import { settle } from '../delivery/settle.js'

const code = 'outcome-unknown'

/** Fails the queued requests, for any peer, that `isChosen` selects. */
export async function failQueuedRequests(tx: Transaction, isChosen: (request: FeedItem) => boolean): Promise<void> {
  for (const peer of tx.knownPeers) {
    const queued = await tx.itemsAt(peer, tx.peer(peer).calls ?? [])
    const requests = queued.filter((item) => item.call === 'request' && isChosen(item))
    await settle(tx, peer, { delivered: [], refused: requests.map(({ position }) => [position, code]) })
  }
}

/** Fails all queued requests, and those that were handed on and await a reply. */
export async function failOpenRequests(tx: Transaction): Promise<void> {
  await failQueuedRequests(tx, () => true)
  const open = tx.knownPeers.flatMap((peer) =>
    openCallsOf(tx, peer).flatMap(([id, until]) => (until > tx.now ? Number(id) : [])),
  )
  for (const record of (await tx.envelopes(open)).values())
    if (isRequest(record)) failCall(tx, record, { code, by: tx.setup.id, leg: 'request' })
}
