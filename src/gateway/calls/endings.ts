// Ends the calls that nobody has refused: at their deadline, when a hub gives up, and on a partner's notice.

import type { FailureNotice, ReadNotice } from '../../evidence/call-failure.js'
import type { EnvelopeRecord, RequestRecord } from '../../store/records.js'
import { isRequest } from '../../store/records.js'
import type { PeerState } from '../../store/state.js'
import {
  askerOf,
  deadlineOfCall,
  failCall,
  failureHere,
  forgetCall,
  noteRead,
  openCallsOf,
  openStreamOf,
  requestOf,
} from '../commit/call-state.js'
import type { Transaction } from '../commit/transaction.js'
import { writeParked } from '../delivery/settle.js'

/** The earliest deadline of any open call. */
export function nextDeadline(peers: ReadonlyMap<string, PeerState>): number {
  let next = Number.POSITIVE_INFINITY
  for (const { asking } of peers.values()) for (const id in asking) next = Math.min(next, asking[Number(id)] as number)
  return next
}

export async function endOverdueCalls(tx: Transaction): Promise<void> {
  for (const peer of tx.knownPeers)
    for (const [id, until] of openCallsOf(tx, peer)) {
      if (until > tx.now) continue
      const request = (await tx.records([Number(id)])).find(isRequest)
      if (request) await endOverdueCall(tx, request)
      forgetCall(tx, peer, Number(id))
    }
}

export function endOverdueCall(tx: Transaction, request: RequestRecord): Promise<void> {
  const isTooLong = openStreamOf(tx, request) && deadlineOfCall(tx, request) === request.call.mayStream?.endsAt
  return endCall(tx, request, isTooLong ? 'call-too-long' : 'call-timeout')
}

/**
 * Fails the calls whose replies are about to expire unconfirmed. A whole reply that a hub has not collected needs no
 * entry, because nobody is left to tell.
 */
export async function failExpiring(tx: Transaction, due: EnvelopeRecord[]): Promise<void> {
  for (const record of due) {
    const request = record.call?.role === 'reply' && record.queued > 0 && (await requestOf(tx, record))
    if (!request) continue
    const to = tx.setup.peers.get(askerOf(request))?.gateway ? askerOf(request) : undefined
    if (to || request.call.answerer)
      failCall(tx, request, { code: 'call-timeout', by: tx.setup.id, leg: 'reply', stage: 'sent', to })
  }
}

/** Ends the streams from a service that an earlier link was reading. Nobody is reading them now. */
export async function endOrphanedStreams(tx: Transaction, service: string): Promise<void> {
  const streams = tx.knownPeers.flatMap((peer) => Object.entries(tx.peer(peer).streams ?? {}))
  const ids = streams.flatMap(([id, { to }]) => (to === service ? Number(id) : []))
  for (const request of ids.length > 0 ? (await tx.records(ids)).filter(isRequest) : [])
    await endCall(tx, request, 'reply-broken')
}

export async function endCall(tx: Transaction, request: RequestRecord, code: string): Promise<void> {
  failCall(tx, request, await failureHere(tx, request, code))
  await withdrawRequest(tx, request, code)
}

/**
 * Takes the notices from a peer at either side of the calls. The transaction must have looked up the digests. A notice
 * counts only while the reply is incomplete.
 */
export async function takeFailures(tx: Transaction, from: string, notices: FailureNotice[]): Promise<void> {
  for (const { digest, topic: _, ...failure } of notices) {
    const request = tx.withDigest(digest).find(isRequest)
    if (!request || (request.call.reply !== undefined && !openStreamOf(tx, request))) continue
    if (request.call.to === from) failCall(tx, request, failure, from)
    else if (askerOf(request) === from && !request.call.failure) {
      const { code, by } = failure
      // The caller's side may not know that the reply has begun.
      failCall(tx, request, request.call.reply === undefined ? failure : { code, by, leg: 'reply' }, from)
      await withdrawRequest(tx, request, failure.code)
    }
  }
}

/** The transaction must have looked up the digests. */
export function takeReads(tx: Transaction, from: string, notices: ReadNotice[]): void {
  for (const { digest, read } of notices) {
    const request = tx.withDigest(digest).find(isRequest)
    if (request && askerOf(request) === from) noteRead(tx, request, read)
  }
}

/**
 * Parks the request of a call that has ended, if it is still queued. One that may be on its way to a partner stays
 * queued until that attempt is over, because the failure notice must not overtake it.
 */
async function withdrawRequest(tx: Transaction, { id, call }: RequestRecord, code: string): Promise<void> {
  const item = (await tx.itemsOf([id])).find(({ state }) => state === 'queued')
  if (!item || (item.claimed && tx.setup.peers.get(call.to)?.gateway)) return
  const isTimeout = code === 'call-timeout'
  const parkedAs = item.claimed ? (isTimeout ? code : 'outcome-unknown') : isTimeout ? 'expired' : code
  const record = (await tx.envelopes([id])).get(id)
  writeParked(tx, call.to, 'parked', [{ item, record, code: parkedAs, isNews: true }], false)
}
