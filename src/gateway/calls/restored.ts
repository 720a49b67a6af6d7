// A store that has gone back in time cannot tell which of its open requests have run since. So none may run now.
import { isRequest } from '../../store/records.js'
import type { Draft } from '../commit/draft.js'
import { settle } from '../delivery/settle.js'
import { failCall, openCallsOf } from './outcome.js'

const code = 'outcome-unknown'

/** Fails the requests that are queued for these peers, and those of theirs that were handed on and await a reply. */
export async function failOpenRequests(draft: Draft, peers: string[]): Promise<void> {
  for (const peer of peers) {
    const queued = await draft.itemsAt(peer, draft.peer(peer).calls ?? [])
    const requests = queued.filter(({ call }) => call === 'request')
    await settle(draft, peer, { delivered: [], refused: requests.map(({ position }) => [position, code]) })
  }
  const open = peers.flatMap((peer) => openCallsOf(draft, peer).map(([id]) => Number(id)))
  for (const record of (await draft.envelopes(open)).values())
    if (isRequest(record)) failCall(draft, record, { code, by: draft.setup.id, leg: 'request' })
}
