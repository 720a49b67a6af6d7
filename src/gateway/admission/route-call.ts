// Admits a call's request, which goes to exactly one peer, and the pieces of its reply, which go back to the request's
// sender.

import { merged } from '../../base/collections.js'
import { Refusal } from '../../base/refusal.js'
import type { Hop } from '../../chain/chain.js'
import { signerOf } from '../../chain/chain.js'
import type { Peer } from '../../config/setup.js'
import { CALL_SECONDS } from '../../envelope/call.js'
import { isFile } from '../../envelope/file.js'
import type { Message } from '../../envelope/message.js'
import type { Piece } from '../../envelope/pieces.js'
import { pieceOf, REPLY_WINDOW } from '../../envelope/pieces.js'
import { decodedSize } from '../../envelope/stamped/rules.js'
import type { Envelope } from '../../envelope/stamped/types.js'
import { isRequest, type RequestRecord } from '../../store/records.js'
import { judge } from '../../terms/route-rules.js'
import { routingOf } from '../../terms/routing.js'
import type { CallLeg } from '../../terms/terms.js'
import { destinations, labelFor, routesWithRules } from '../../terms/terms.js'
import { endOverdueCall } from '../calls/endings.js'
import { predatesStore } from '../calls/same-store.js'
import { askerOf, failCall, isOverdue, notePiece, openCall, openCallsOf, openStreamOf } from '../commit/call-state.js'
import type { Transaction } from '../commit/transaction.js'
import { settle } from '../delivery/settle.js'
import { admit, type Outcome, outcomeOf, planFor } from './admit.js'
import type { Context, Inspected } from './inspect.js'

/** `fault` is the refusal from the checks that apply to every envelope, if there is one. */
export function routeRequest(
  tx: Transaction,
  context: Context,
  inspected: Inspected,
  fault?: Refusal,
  streams?: boolean,
): Outcome {
  const { setup, peer } = context
  const { message } = inspected
  const call: CallLeg = { role: 'request' }
  const routing = merged(routingOf(message, peer.id, setup), { call })
  const routed = destinations(setup.terms, routing)
  const early = fault ?? unfit(tx, context, message, routed)
  if (early) return { status: 'refused', refusal: early }
  const judgements = routesWithRules(setup.terms, peer.id, routing, routed[0] ?? '')?.map((route) =>
    judge(route, setup.terms.routes.indexOf(route), message.envelope as Envelope),
  )
  // A route for another path says least about why the request is refused.
  const judgement =
    judgements?.find((each) => 'allowedBy' in each) ??
    judgements?.find((each) => 'refusal' in each && each.refusal.code !== 'path-not-allowed') ??
    judgements?.[0]
  if (judgement && 'refusal' in judgement) return { status: 'refused', ...judgement }
  call.allowedBy = judgement?.allowedBy

  const plan = planFor(context, message, [], routing)
  const [to] = plan.releaseTo
  if (!to) return { status: 'refused', refusal: plan.refusal ?? goesBack(), withheld: plan.withheld }
  const mayStream = streams ? streamLimits(peer, message) : undefined
  plan.call = { role: 'request', to: to.id, position: tx.peer(to.id).tail + 1, allowedBy: call.allowedBy, mayStream }
  openCall(tx, admit(tx, context, inspected, plan) as RequestRecord)
  return outcomeOf('accepted', message.digest, plan)
}

export async function routeReply(
  tx: Transaction,
  context: Context,
  inspected: Inspected,
  fault?: Refusal,
): Promise<Outcome> {
  const { setup, peer } = context
  const { message, verdict } = inspected
  const piece = pieceOf(message.messageId)
  const request =
    verdict.authentic && piece?.request === message.derivedFrom ? requestFor(tx, peer.id, message) : undefined
  if (!request || !piece || !isAwaited(tx, request, piece, message))
    return { status: 'refused', refusal: verdict.fault ?? unexpected(request) }
  // The first piece needs no such check, because it expires with its request.
  if (piece.index > 0 && isOverdue(tx, request)) {
    await endOverdueCall(tx, request)
    return { status: 'refused', refusal: unexpected(request), endsCall: true }
  }
  if (!peer.gateway && request.call.reply === undefined)
    await settle(tx, peer.id, { proof: 'reply', delivered: [request.call.position], refused: [] })

  const { allowedBy } = request.call
  const facts = {
    role: 'reply' as const,
    request: request.id,
    asker: askerOf(request),
    origin: request.origin,
    allowedBy,
  }
  const plan = planFor(context, message, [], merged(routingOf(message, peer.id, setup), { call: facts }))
  const barred = asFile(message) ?? fault ?? outlasts(request, piece, message)
  const refusal = barred ?? (plan.releaseTo.length === 0 ? (plan.refusal ?? goesBack()) : undefined)
  if (refusal) {
    // A partner learns of the refusal from the receipt, and reports the failure itself. But a stream ends here at once.
    const endsCall = !peer.gateway || piece.index > 0
    if (endsCall) failCall(tx, request, { code: refusal.code, by: setup.id, leg: 'reply' })
    return { status: 'refused', refusal, withheld: barred ? undefined : plan.withheld, endsCall }
  }
  // A reply serves its request's purpose, unless its own label states one.
  if (inspected.about) inspected.about.purpose ??= request.about?.purpose
  admit(tx, context, inspected, merged(plan, { call: facts }))
  notePiece(tx, request, piece, decodedSize((message.envelope as Envelope).payload ?? ''), answererOf(message))
  return outcomeOf('accepted', message.digest, plan)
}

function streamLimits(peer: Peer, { topic, policy, ttlSeconds = 0 }: Message): RequestRecord['call']['mayStream'] {
  const seconds = Math.min(labelFor(peer, topic)?.ttl_seconds ?? CALL_SECONDS.whole, CALL_SECONDS.whole)
  return { timeoutMs: ttlSeconds * 1000, endsAt: policy.expires_at + (seconds - ttlSeconds) * 1000 }
}

function unfit(
  tx: Transaction,
  { setup, peer }: Context,
  { ttlSeconds = 0, topic, digest, policy }: Message,
  routed: string[],
): Refusal | undefined {
  const most = setup.limits(peer).calls
  if (ttlSeconds > CALL_SECONDS.most)
    return new Refusal('invalid-field', `A call may take at most ${CALL_SECONDS.most} s. Give it a shorter timeout.`)
  if (tx.withDigest(digest).some(isRequest))
    return new Refusal(
      'id-conflict',
      'Another origin has already sent this request, and a request runs only once. Make a new one.',
    )
  if (predatesStore(tx, policy.expires_at - ttlSeconds * 1000)) return mayHaveRun()
  if (routed.length > 1)
    return new Refusal(
      'ambiguous-route',
      `Routes for calls take ${topic} from ${peer.id} to ${routed.length} peers, and a call goes to one. Ask the gateway's operator to narrow them.`,
    )
  if (openCallsOf(tx, peer.id).filter(([, until]) => until > tx.now).length < most) return undefined
  return new Refusal(
    'too-many-calls',
    `${peer.id} has reached its limit of ${most} calls in progress. Wait for their replies.`,
    {
      retryAfter: 1,
    },
  )
}

/** The request that was sent to `from` and that this message replies to, if there is one. */
function requestFor(tx: Transaction, from: string, { derivedFrom = '', topic }: Message): RequestRecord | undefined {
  const request = tx.withDigest(derivedFrom).find(isRequest)
  return request?.call.to === from && request.topic === topic ? request : undefined
}

/** Each piece is taken once, from one answerer, within the window, and none beyond the last. */
function isAwaited(tx: Transaction, request: RequestRecord, { index, isLast }: Piece, message: Message): boolean {
  const { reply, failure, mayStream, answerer } = request.call
  const stream = openStreamOf(tx, request)
  if (failure || (reply !== undefined && !stream)) return false
  if (index === 0 && isLast) return !stream
  const { pieces = 0, ahead = [], read = 0, last = Number.POSITIVE_INFINITY } = stream ?? {}
  const isNew = index >= pieces && !ahead.includes(index)
  const fits =
    index < Math.min(read + REPLY_WINDOW.pieces, last) && (!isLast || (index > Math.max(-1, ...ahead) && !stream?.last))
  return mayStream !== undefined && isNew && fits && (answerer ?? answererOf(message)) === answererOf(message)
}

function answererOf({ hops }: Message): string {
  const first = hops[0] as Hop
  return `${first.identity} ${signerOf(first)}`
}

/** A later piece is published after its request, but may not live for longer than its request did. */
function outlasts({ call }: RequestRecord, { index }: Piece, { ttlSeconds = 0 }: Message): Refusal | undefined {
  if (index === 0 || ttlSeconds * 1000 <= (call.mayStream?.timeoutMs ?? 0)) return undefined
  return new Refusal('policy-loosened', "The piece has a longer ttl than its request. Give it the request's.")
}

function asFile({ envelope }: Message): Refusal | undefined {
  return isFile(envelope) ? new Refusal('reply-invalid', 'A reply cannot be a file. Send it in pieces.') : undefined
}

export function mayHaveRun(): Refusal {
  return new Refusal(
    'outcome-unknown',
    "It is older than the restore or copying of this gateway's store, and may have run before.",
  )
}

function unexpected(request?: RequestRecord): Refusal {
  if (request?.call.failure?.code === 'cancelled')
    return new Refusal('cancelled', 'The caller has hung up. Send no more.')
  return new Refusal(
    'unexpected-reply',
    'None of the requests that you received is waiting for this reply. Reply only once, on the topic of the request.',
  )
}

function goesBack(): Refusal {
  return new Refusal(
    'chain-loop',
    "Its route leads back to an earlier holder. Ask the gateway's operator to correct the route.",
  )
}
