// Admits a call's request, which goes to exactly one peer, and its one reply, which goes back to the request's sender.
import { merged } from '../../base/collections.js'
import { Refusal } from '../../base/refusal.js'
import { CALL_SECONDS, replyIdOf } from '../../envelope/call.js'
import type { Message } from '../../envelope/message.js'
import { isRequest, type RequestRecord } from '../../store/records.js'
import { routingOf } from '../../terms/routing.js'
import { destinations } from '../../terms/terms.js'
import type { Transaction } from '../commit/transaction.js'
import { failCall, noteReply, openCall, openCallsOf } from '../delivery/call-state.js'
import { settle } from '../delivery/settle.js'
import { admit, type Outcome, outcomeOf, planFor } from './admit.js'
import type { Context, Inspected } from './inspect.js'

/** `fault` is the refusal from the checks that apply to every envelope, if there is one. */
export function routeRequest(tx: Transaction, context: Context, inspected: Inspected, fault?: Refusal): Outcome {
  const { setup, peer } = context
  const { message } = inspected
  const routing = merged(routingOf(message, peer.id, setup), { call: { role: 'request' as const } })
  const early = fault ?? unfit(tx, context, message, destinations(setup.terms, routing))
  if (early) return { status: 'refused', refusal: early }
  const plan = planFor(context, message, [], routing)
  const [to] = plan.releaseTo
  if (!to) return { status: 'refused', refusal: plan.refusal ?? goesBack(), withheld: plan.withheld }
  plan.call = { role: 'request', to: to.id, position: tx.peer(to.id).tail + 1 }
  openCall(tx, admit(tx, context, inspected, plan))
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
  const request = verdict.authentic ? requestFor(tx, peer.id, message) : undefined
  if (!request) return { status: 'refused', refusal: verdict.fault ?? unexpected() }
  if (!peer.gateway) await settle(tx, peer.id, { proof: 'reply', delivered: [request.call.position], refused: [] })

  const asker = request.arrivals[0].from
  const facts = { role: 'reply' as const, request: request.id, asker, origin: request.origin }
  const plan = planFor(context, message, [], merged(routingOf(message, peer.id, setup), { call: facts }))
  const refusal = fault ?? (plan.releaseTo.length === 0 ? (plan.refusal ?? goesBack()) : undefined)
  if (refusal) {
    // A partner learns of the refusal from the receipt, and reports the failure itself.
    if (!peer.gateway) failCall(tx, request, { code: refusal.code, by: setup.id, leg: 'reply' })
    return { status: 'refused', refusal, withheld: fault ? undefined : plan.withheld, endsCall: !peer.gateway }
  }
  admit(tx, context, inspected, merged(plan, { call: facts }))
  noteReply(tx, request, tx.peer(asker).tail)
  return outcomeOf('accepted', message.digest, plan)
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
      'This request has come from another origin already, and runs once. Make a new one.',
    )
  // This catches a repeat from a sender that names no store, such as a hub.
  if (policy.expires_at - ttlSeconds * 1000 < (tx.shard.restoredAt ?? 0)) return mayHaveRun()
  if (routed.length > 1)
    return new Refusal(
      'ambiguous-route',
      `Routes for calls take ${topic} from ${peer.id} to ${routed.length} peers, and a call goes to one. Ask the gateway's operator to narrow them.`,
    )
  if (openCallsOf(tx, peer.id).length < most) return undefined
  return new Refusal('too-many-calls', `${peer.id} has its ${most} calls in flight. Wait for their replies.`, {
    retryAfter: 1,
  })
}

/** The open request that was sent to `from` and that this message replies to, if there is one. */
function requestFor(
  tx: Transaction,
  from: string,
  { derivedFrom = '', messageId, topic }: Message,
): RequestRecord | undefined {
  const request = messageId === replyIdOf(derivedFrom) ? tx.withDigest(derivedFrom).find(isRequest) : undefined
  const isOpen = request?.call.to === from && request.call.reply === undefined && !request.call.failure
  return isOpen && request.topic === topic ? request : undefined
}

export function mayHaveRun(): Refusal {
  return new Refusal(
    'outcome-unknown',
    "It is older than the restore of this gateway's store, and may have run before.",
  )
}

function unexpected(): Refusal {
  return new Refusal(
    'unexpected-reply',
    'No request that you were handed is waiting for this reply. Reply once, on its topic.',
  )
}

function goesBack(): Refusal {
  return new Refusal(
    'chain-loop',
    "Its route leads back to an earlier holder. Ask the gateway's operator to mend that.",
  )
}
