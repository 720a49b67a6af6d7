// A call's life at one gateway, as its request's record has it: open, and then replied to or failed.
import type { CallFailure, FailureNotice } from '../../evidence/call-failure.js'
import { type EnvelopeRecord, isRequest, type RequestRecord } from '../../store/records.js'
import type { Draft } from '../commit/transaction.js'

/** The calls that a peer has in flight, with when each ends at the latest. */
export function openCallsOf(draft: Draft, peer: string): [id: string, until: number][] {
  return Object.entries(draft.peer(peer).asking ?? {}).filter(([, until]) => until > draft.now)
}

export function openCall(draft: Draft, { id, arrivals: [{ from }], policy }: EnvelopeRecord): void {
  draft.editPeer(from).asking = Object.fromEntries([...openCallsOf(draft, from), [id, policy.expires_at]])
}

/** `position` is the reply's, in the feed of whoever the request came from. */
export function noteReply(draft: Draft, request: RequestRecord, position: number): void {
  close(draft, request, { reply: position })
}

/** Records the failure, and has it passed back if the request came from a gateway. Only the first counts. */
export function failCall(draft: Draft, request: RequestRecord, failure: CallFailure): void {
  const { digest, topic, policy, arrivals } = request
  if ((draft.edit(request) as RequestRecord).call.failure) return
  close(draft, request, { failure })
  draft.append('call-failed', { digest, ...failure })
  const [{ from }] = arrivals
  if (!draft.setup.peers.get(from)?.gateway) return
  const pending = draft.peer(from).failures?.filter(({ until }) => until > draft.now) ?? []
  draft.editPeer(from).failures = [...pending, { ...failure, digest, topic, until: policy.expires_at }]
}

/** Nothing tries a parked request or reply again, so its call has failed. `by` is the gateway that turned it away. */
export async function failParked(
  draft: Draft,
  parked: { record?: EnvelopeRecord; code: string }[],
  by: string,
): Promise<void> {
  for (const { record, code } of parked) {
    if (!record?.call) continue
    const { call } = record
    const id = call.role === 'request' ? record.id : call.request
    const request = (await draft.envelopes([id])).get(id)
    // A request that was answered has arrived, whatever its own receipt said.
    if (request && isRequest(request) && (call.role === 'reply' || request.call.reply === undefined))
      failCall(draft, request, { code, by, leg: call.role })
  }
}

/** What `from` says of requests that it was handed. The draft must have looked up their digests. */
export function takeFailures(draft: Draft, from: string, notices: FailureNotice[]): void {
  for (const { digest, code, by, leg } of notices) {
    const request = draft.withDigest(digest).find(isRequest)
    if (request?.call.to === from && request.call.reply === undefined) failCall(draft, request, { code, by, leg })
  }
}

/** These have been passed back. */
export function forgetFailures(draft: Draft, peer: string, told: FailureNotice[]): void {
  const digests = new Set(told.map(({ digest }) => digest))
  const left = draft.peer(peer).failures?.filter(({ digest }) => !digests.has(digest))
  draft.editPeer(peer).failures = left?.length ? left : undefined
}

function close(draft: Draft, request: RequestRecord, outcome: Partial<RequestRecord['call']>): void {
  const edited = draft.edit(request) as RequestRecord
  edited.call = { ...edited.call, ...outcome }
  const [{ from }] = request.arrivals
  draft.editPeer(from).asking = Object.fromEntries(openCallsOf(draft, from).filter(([id]) => Number(id) !== request.id))
}
