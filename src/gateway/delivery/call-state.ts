// The state of a call at one gateway, kept in the record of its request: open, and then replied to or failed.
import type { CallFailure, FailureNotice } from '../../evidence/call-failure.js'
import { type EnvelopeRecord, isRequest, type RequestRecord } from '../../store/records.js'
import type { Transaction } from '../commit/transaction.js'

/** The calls that a peer has in flight, with when each ends at the latest. */
export function openCallsOf(tx: Transaction, peer: string): [id: string, until: number][] {
  return Object.entries(tx.peer(peer).asking ?? {}).filter(([, until]) => until > tx.now)
}

export function openCall(tx: Transaction, { id, arrivals: [{ from }], policy }: EnvelopeRecord): void {
  tx.editPeer(from).asking = Object.fromEntries([...openCallsOf(tx, from), [id, policy.expires_at]])
}

/** `position` is the reply's position in the feed of the peer that sent the request. */
export function noteReply(tx: Transaction, request: RequestRecord, position: number): void {
  close(tx, request, { reply: position })
}

/** Records a call's first failure, and queues a failure notice if the request came from a gateway. */
export function failCall(tx: Transaction, request: RequestRecord, failure: CallFailure): void {
  const { digest, topic, policy, arrivals } = request
  if ((tx.edit(request) as RequestRecord).call.failure) return
  close(tx, request, { failure })
  tx.append('call-failed', { digest, ...failure })
  const [{ from }] = arrivals
  if (!tx.setup.peers.get(from)?.gateway) return
  const pending = tx.peer(from).failures?.filter(({ until }) => until > tx.now) ?? []
  tx.editPeer(from).failures = [...pending, { ...failure, digest, topic, until: policy.expires_at }]
}

/** Fails the calls of parked requests and replies, which are never retried. `by` is the gateway that refused them. */
export async function failParked(
  tx: Transaction,
  parked: { record?: EnvelopeRecord; code: string }[],
  by: string,
): Promise<void> {
  for (const { record, code } of parked) {
    if (!record?.call) continue
    const { call } = record
    const id = call.role === 'request' ? record.id : call.request
    const request = (await tx.envelopes([id])).get(id)
    // A request that was answered has arrived, whatever its own receipt said.
    if (request && isRequest(request) && (call.role === 'reply' || request.call.reply === undefined))
      failCall(tx, request, { code, by, leg: call.role })
  }
}

/**
 * Records the failures that `from` reports for requests sent to it. The transaction must have looked up the digests.
 */
export function takeFailures(tx: Transaction, from: string, notices: FailureNotice[]): void {
  for (const { digest, code, by, leg } of notices) {
    const request = tx.withDigest(digest).find(isRequest)
    if (request?.call.to === from && request.call.reply === undefined) failCall(tx, request, { code, by, leg })
  }
}

/** Drops failure notices that have been sent to the peer. */
export function forgetFailures(tx: Transaction, peer: string, told: FailureNotice[]): void {
  const digests = new Set(told.map(({ digest }) => digest))
  const left = tx.peer(peer).failures?.filter(({ digest }) => !digests.has(digest))
  tx.editPeer(peer).failures = left?.length ? left : undefined
}

function close(tx: Transaction, request: RequestRecord, outcome: Partial<RequestRecord['call']>): void {
  const edited = tx.edit(request) as RequestRecord
  edited.call = { ...edited.call, ...outcome }
  const [{ from }] = request.arrivals
  tx.editPeer(from).asking = Object.fromEntries(openCallsOf(tx, from).filter(([id]) => Number(id) !== request.id))
}
