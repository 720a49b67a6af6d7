// A store that has gone back in time cannot tell which of its open requests have run since. So none may run now.
import type { FeedItem } from '../../store/records.js'
import { isRequest } from '../../store/records.js'
import type { Draft } from '../commit/transaction.js'
import { failCall, openCallsOf } from '../delivery/call-state.js'
import { settle } from '../delivery/settle.js'

const code = 'outcome-unknown'

/** Fails the chosen of the requests that are queued for any peer. */
export async function failQueuedRequests(draft: Draft, isChosen: (request: FeedItem) => boolean): Promise<void> {
  for (const peer of draft.knownPeers) {
    const queued = await draft.itemsAt(peer, draft.peer(peer).calls ?? [])
    const requests = queued.filter((item) => item.call === 'request' && isChosen(item))
    await settle(draft, peer, { delivered: [], refused: requests.map(({ position }) => [position, code]) })
  }
}

/** Fails all queued requests, and those that were handed on and await a reply. */
export async function failOpenRequests(draft: Draft): Promise<void> {
  await failQueuedRequests(draft, () => true)
  const open = draft.knownPeers.flatMap((peer) => openCallsOf(draft, peer).map(([id]) => Number(id)))
  for (const record of (await draft.envelopes(open)).values())
    if (isRequest(record)) failCall(draft, record, { code, by: draft.setup.id, leg: 'request' })
}
