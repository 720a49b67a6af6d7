// The state of a call at one gateway: open, perhaps streaming, and then answered or failed. While the call is open, its
// deadline and its stream are in the state of the peer that sent the request. Its outcome is in the request's record.

import { merged } from '../../base/collections.js'
import type { Piece } from '../../envelope/pieces.js'
import type { CallFailure, FailureNotice } from '../../evidence/call-failure.js'
import type { EnvelopeRecord, RequestRecord, Stream } from '../../store/records.js'
import { isRequest } from '../../store/records.js'
import type { Transaction } from './transaction.js'

/** A gateway waits this much longer for another gateway, which can say more exactly where the call stopped. */
const GRACE_MS = 1000

/** A failure notice is still sent this long after the failure or the deadline, for the other gateway's ledger. */
const NOTICE_MS = 60_000

/** The oldest notices for a peer are dropped beyond this. Their calls then time out at that peer. */
const MAX_NOTICES = 1024

type Known = Pick<Transaction, 'peer'>

export function askerOf({ arrivals }: EnvelopeRecord): string {
  return arrivals[0].from
}

/** When the call times out unless something happens. Undefined once it is closed. */
export function deadlineOfCall(known: Known, request: RequestRecord): number | undefined {
  return known.peer(askerOf(request)).asking?.[request.id]
}

/** Whether the call is past its deadline, but still open. The timer that ends it can be late, as after a suspension. */
export function isOverdue(tx: Transaction, request: RequestRecord): boolean {
  return (deadlineOfCall(tx, request) ?? Number.POSITIVE_INFINITY) <= tx.now
}

export function openStreamOf(known: Known, request: RequestRecord): Stream | undefined {
  return known.peer(askerOf(request)).streams?.[request.id]
}

/** The calls that a peer has in flight, with their deadlines. */
export function openCallsOf(known: Known, peer: string): [id: string, until: number][] {
  return Object.entries(known.peer(peer).asking ?? {})
}

export function openCall(tx: Transaction, request: RequestRecord): void {
  const asker = tx.editPeer(askerOf(request))
  asker.asking ??= {}
  asker.asking[request.id] = request.policy.expires_at + graceFor(tx, request)
}

/** Records an admitted piece of the reply. It must be the last item in the feed of the peer that sent the request. */
export function notePiece(
  tx: Transaction,
  request: RequestRecord,
  piece: Piece,
  bytes: number,
  answerer: string,
): void {
  const asker = tx.editPeer(askerOf(request))
  const position = asker.tail
  if (piece.index === 0 && piece.isLast) {
    close(tx, request, { reply: position })
    return
  }
  const known = openStreamOf(tx, request)
  if (!known) reviseCall(tx, request, { reply: position, answerer })
  const { pieces: before = 0, ahead = [], read = 0, last = piece.isLast ? piece.index : undefined } = known ?? {}
  const arrived = [...ahead, piece.index]
  let pieces = before
  while (arrived.includes(pieces)) pieces++
  const stillAhead = arrived.filter((index) => index > pieces)
  const stream = { to: request.call.to, pieces, bytes: bytes + (known?.bytes ?? 0), read, position, last }
  putStream(tx, request, stillAhead.length > 0 ? { ...stream, ahead: stillAhead } : stream)
  if (last !== undefined && pieces > last) close(tx, request, {})
}

/** Records that the caller has read this many pieces. */
export function noteRead(tx: Transaction, request: RequestRecord, read: number): void {
  const stream = openStreamOf(tx, request)
  if (!stream || isOverdue(tx, request)) return
  if (read > stream.read && read <= stream.pieces) putStream(tx, request, { ...stream, read })
}

/** Records a call's first failure, and queues notices for the gateways on either side. `informer` reported it to us. */
export function failCall(tx: Transaction, stored: RequestRecord, given: CallFailure, informer?: string): void {
  const request = tx.edit(stored)
  const { digest, topic, policy, call } = request
  const [asker, stream] = [askerOf(request), openStreamOf(tx, request)]
  if (call.failure && !isBetterAccount(tx, call.failure, given, informer)) return
  const isOwnOfStream = stream && !informer && given.leg === 'request'
  const failure: CallFailure = isOwnOfStream ? { code: given.code, by: given.by, leg: 'reply' } : given
  const wasOpen = deadlineOfCall(tx, request) !== undefined
  close(tx, request, { failure })
  tx.append('call-failed', { digest, ...failure })

  const tell = (peer: string, behind?: number): void => {
    if (peer === informer || !tx.setup.peers.get(peer)?.gateway) return
    const pending = tx.peer(peer).failures?.filter(({ until }) => until > tx.now) ?? []
    const notice = { ...failure, digest, topic, behind, until: Math.max(policy.expires_at, tx.now) + NOTICE_MS }
    tx.editPeer(peer).failures = [...pending, notice].slice(-MAX_NOTICES)
  }
  tell(asker, stream?.position)
  // The next gateway has its own deadline for the first piece, and knows of a request that it has refused.
  const isUnderWay = failure.stage !== undefined && failure.stage !== 'queued' && failure.code !== 'call-timeout'
  if (wasOpen && (failure.leg === 'reply' || isUnderWay || informer === asker)) tell(call.to, call.position)
}

/** A failure with this code, which says how far this gateway has got with the call. */
export async function failureHere(tx: Transaction, request: RequestRecord, code: string): Promise<CallFailure> {
  const { to, position, reply } = request.call
  const by = tx.setup.id
  if (reply !== undefined) return { code, by, leg: 'reply' }
  const item = (await tx.itemsOf([request.id])).find((each) => each.position === position)
  // A missing item proves nothing.
  const stage = item?.state === 'delivered' ? 'taken' : item && !item.claimed ? 'queued' : 'sent'
  return { code, by, leg: 'request', stage, to: tx.setup.peers.get(to)?.gateway ? to : undefined }
}

/** The request of the call that this envelope belongs to. */
export async function requestOf(tx: Transaction, { id, call }: EnvelopeRecord): Promise<RequestRecord | undefined> {
  return call && (await tx.records([call.role === 'request' ? id : call.request])).find(isRequest)
}

/** Fails the calls of parked requests and replies, which are never retried. `by` is the gateway that refused them. */
export async function failParked(
  tx: Transaction,
  parked: { record?: EnvelopeRecord; code: string }[],
  by: string,
): Promise<void> {
  for (const { record, code } of parked) {
    const request = record?.call && (await requestOf(tx, record))
    // A request that was answered has arrived, whatever its own receipt said.
    if (request && (record.call?.role === 'reply' || request.call.reply === undefined))
      failCall(tx, request, { code, by, leg: record.call?.role ?? 'request' })
  }
}

/** Ends the call of an envelope that is about to be erased on request, unless the call is over. */
export async function failErased(tx: Transaction, record: EnvelopeRecord): Promise<void> {
  const request = await requestOf(tx, record)
  if (!request) return
  const { streamed } = request.call
  const isUnread = streamed && tx.peer(askerOf(request)).calls?.includes(streamed.position)
  if (isUnread || deadlineOfCall(tx, request) !== undefined || record.queued > 0)
    failCall(tx, request, await failureHere(tx, request, 'erased'))
}

/** Drops failure notices that have been sent to the peer. */
export function forgetFailures(tx: Transaction, peer: string, told: FailureNotice[]): void {
  const keyOf = ({ digest, by }: FailureNotice): string => `${digest} ${by}`
  const keys = new Set(told.map(keyOf))
  const left = tx.peer(peer).failures?.filter((notice) => !keys.has(keyOf(notice)))
  tx.editPeer(peer).failures = left?.length ? left : undefined
}

export function reviseCall(tx: Transaction, request: RequestRecord, change: Partial<RequestRecord['call']>): void {
  const edited = tx.edit(request)
  edited.call = merged(edited.call, change)
}

/** Frees the peer's slot. */
export function forgetCall(tx: Transaction, peer: string, id: number): void {
  const { asking, streams } = tx.editPeer(peer)
  delete asking?.[id]
  delete streams?.[id]
}

/** Our own timeout says only that the next gateway was silent. That gateway may tell us more afterwards. */
function isBetterAccount({ setup }: Transaction, known: CallFailure, given: CallFailure, informer?: string): boolean {
  const isOwnGuess = known.by === setup.id && known.code === 'call-timeout' && known.leg === 'request'
  return isOwnGuess && informer !== undefined && known.to === informer && given.by !== setup.id
}

function graceFor({ setup }: Transaction, { call }: RequestRecord): number {
  return setup.peers.get(call.to)?.gateway ? GRACE_MS : 0
}

/** Any progress of a stream starts the wait for its next piece anew. */
function putStream(tx: Transaction, request: RequestRecord, stream: Stream): void {
  const asker = tx.editPeer(askerOf(request))
  const { timeoutMs = 0, endsAt = 0 } = request.call.mayStream ?? {}
  asker.streams ??= {}
  asker.streams[request.id] = stream
  if (asker.asking) asker.asking[request.id] = Math.min(tx.now + timeoutMs + graceFor(tx, request), endsAt)
}

function close(tx: Transaction, request: RequestRecord, outcome: Partial<RequestRecord['call']>): void {
  const stream = openStreamOf(tx, request)
  reviseCall(tx, request, outcome)
  forgetCall(tx, askerOf(request), request.id)
  if (!stream) return
  const { pieces, bytes, position } = stream
  reviseCall(tx, request, { streamed: { pieces, bytes, position } })
  // The size of each piece stays out of the ledger, because the lengths of a model's tokens give its text away.
  tx.append('streamed', { digest: request.digest, pieces, bytes })
}
