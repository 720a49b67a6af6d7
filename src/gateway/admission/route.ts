// The half of admission that runs inside the commit: drop repeats, route, decide, stamp and store.

import { Refusal } from '../../base/refusal.js'
import { type Hop, signerOf } from '../../chain/chain.js'
import { callRoleOf } from '../../envelope/call.js'
import { FORMATS } from '../../envelope/formats.js'
import type { Message } from '../../envelope/message.js'
import { isLaterPiece } from '../../envelope/pieces.js'
import { isSealed } from '../../envelope/sealed.js'
import type { Envelope, Header } from '../../envelope/stamped/types.js'
import type { Withheld } from '../../evidence/entry.js'
import { loosensLabel, loosensParent } from '../../sovereignty/policy.js'
import {
  type EnvelopeRecord,
  type FeedItem,
  type InheritedPolicy,
  isRequest,
  REPEAT_WINDOW_MS,
} from '../../store/records.js'
import { routingOf } from '../../terms/routing.js'
import { destinations, labelFor } from '../../terms/terms.js'
import { reviseCall } from '../commit/call-state.js'
import type { Transaction } from '../commit/transaction.js'
import { wasErased } from '../erasure/asked.js'
import { requestsCovering, subjectErased } from '../erasure/subject-erasure.js'
import { markIfLost } from '../recovery/lost-envelopes.js'
import { admit, type Outcome, outcomeOf, pathOf, planFor } from './admit.js'
import type { Context, Inspected } from './inspect.js'
import { mayHaveRun, routeReply, routeRequest } from './route-call.js'

export interface RouteOptions {
  /** The parent's policy, if the parent is in another shard or in the same batch. */
  parent?: InheritedPolicy
  /** The sender first sent these requests to another store, which may have had history that this store lacks. */
  isOtherStore: boolean
  streams?: boolean
  /** The file's content is not known yet, so it cannot be compared with an earlier envelope's. */
  isTrial?: boolean
}

/**
 * Decides on one envelope and records its admission. The calling code records a refusal. The transaction must have
 * looked up the envelope's id and its parent.
 */
export function route(
  tx: Transaction,
  context: Context,
  inspected: Inspected,
  { parent, isOtherStore, streams, isTrial }: RouteOptions,
): Outcome | Promise<Outcome> {
  const { message, verdict } = inspected
  const earlier = !isTrial && (!verdict.fault || verdict.onlyLate) ? repeated(tx, message) : undefined
  if (earlier) return repeat(tx, context, inspected, earlier)
  const role = callRoleOf(message)
  if (role === 'reply') coveredWithRequest(tx, inspected)
  const refusal =
    verdict.fault ??
    erasedBefore(tx, inspected) ??
    loosened(tx, context, message, parent) ??
    lacksSubject(context, inspected)
  if (role === 'request')
    return routeRequest(tx, context, inspected, refusal ?? (isOtherStore ? mayHaveRun() : undefined), streams)
  if (role) return routeReply(tx, context, inspected, refusal)
  if (refusal) return { status: 'refused', refusal }

  const plan = planFor(context, message, [])
  if (plan.refusal) return { status: 'refused', refusal: plan.refusal, withheld: plan.withheld }
  const record = admit(tx, context, inspected, plan)
  const outcome = outcomeOf('accepted', message.digest, plan)
  return record.mayBeResent ? markIfLost(tx, record).then(() => outcome) : outcome
}

/** Finds an earlier envelope with the same origin, the same signer of the first stamp and the same message id. */
function repeated(tx: Transaction, { messageId, hops }: Message): EnvelopeRecord | undefined {
  const first = hops[0] as Hop
  return tx
    .withMessageId(messageId)
    .find(
      (record): record is EnvelopeRecord =>
        record.status === 'accepted' &&
        record.origin === first.identity &&
        record.signer === signerOf(first) &&
        record.policy.expires_at > tx.now - REPEAT_WINDOW_MS,
    )
}

async function repeat(
  tx: Transaction,
  context: Context,
  inspected: Inspected,
  earlier: EnvelopeRecord,
): Promise<Outcome> {
  const { message, verdict } = inspected
  const items = await tx.itemsOf([earlier.id])
  const served = [...new Set(items.map(({ peer }) => peer))]
  const conflict =
    (await conflictOfContent(tx, inspected, earlier, items)) ??
    (isReaddressed(context, message, served) &&
      'An offer with this id has gone to another addressee. Use a new id for each addressee.')
  const path = FORMATS[message.format].idPath
  if (conflict) return { status: 'refused', refusal: new Refusal('id-conflict', conflict, { path }) }

  const before = earlier.arrivals.find(
    (arrival) => arrival.from === context.peer.id && arrival.path === pathOf(message),
  )
  if (before && isRequest(earlier) && !context.peer.gateway) reviseCall(tx, earlier, { repeatedAt: tx.now })
  if (before || earlier.call || earlier.erasure || message.digest !== earlier.digest) {
    const missed = served.flatMap((peer) => missedBy(peer, items, earlier, tx.now))
    const released = served.filter((id) => !missed.some(({ peer }) => peer === id))
    return { status: 'duplicate', digest: earlier.digest, released, withheld: [...(before?.withheld ?? []), ...missed] }
  }

  // A duplicate that came by another path may reach destinations that the first copy could not. Its chain is evidence
  // too.
  const plan = planFor(context, message, served)
  const barred = verdict.fault ?? loosened(tx, context, message)
  if (!barred) admit(tx, context, inspected, plan, earlier)
  // The sender must not treat the envelope as delivered while a destination still lacks it.
  else if (plan.releaseTo.length > 0) return { status: 'refused', refusal: barred }
  return outcomeOf('duplicate', earlier.digest, plan)
}

/** Why an envelope that was released to a peer will never reach it, if it will not. */
function missedBy(peer: string, items: FeedItem[], { erasure, policy }: EnvelopeRecord, now: number): Withheld[] {
  const states = items.filter((item) => item.peer === peer).map(({ state }) => state)
  if (states.includes('delivered')) return []
  if (states.includes('discarded')) return [{ peer, code: erasure ? 'erased' : 'discarded' }]
  return now >= policy.expires_at || states.includes('expired') ? [{ peer, code: 'expired' }] : []
}

/**
 * An unsigned envelope gets a new digest on each retry, so fingerprints are compared. Once the content is erased, only
 * the header can be.
 */
async function conflictOfContent(
  tx: Transaction,
  { message, fingerprint, timeless }: Inspected,
  earlier: EnvelopeRecord,
  items: FeedItem[],
): Promise<string | undefined> {
  const isSame = message.digest === earlier.digest
  if (isSame && earlier.parked === 0) return undefined
  const content = (await tx.contents([earlier.id])).get(earlier.id)
  const hasDamagedPart =
    earlier.file && items.some(({ state, code }) => state === 'parked' && code === 'content-damaged')
  if (hasDamagedPart || (!content && earlier.queued + earlier.parked > 0))
    return 'The copy that is stored under this message id is damaged, and cannot be delivered. Publish it under a new id.'
  // The fingerprint is erased with the content, since it would confirm a guess. The topic and the time stay.
  const isAlike = content
    ? content.fingerprint === fingerprint
    : earlier.topic === message.topic && (timeless || (await isSameTime(tx, message, earlier)))
  const isRepeat = isSame || (fingerprint !== undefined && isAlike)
  return isRepeat ? undefined : 'This message id has been used for other content. Give each message its own id.'
}

/** A retry has the same expiry, unless its ttl was cut to fit a call, or comes from a label that has changed. */
async function isSameTime(tx: Transaction, message: Message, earlier: EnvelopeRecord): Promise<boolean> {
  if (earlier.call || earlier.policy.expires_at === message.policy.expires_at) return true
  const entry = await tx.entry(earlier.id)
  const header = entry?.type === 'admitted' ? (entry.header as Partial<Header>) : undefined
  return (
    header?.published_at_ns !== undefined &&
    header.published_at_ns === (message.envelope as Envelope).meta?.published_at_ns
  )
}

/** An offer's addressee is unsigned, so the same digest can come again for someone else. */
function isReaddressed({ setup, peer }: Context, message: Message, served: string[]): boolean {
  const routing = routingOf(message, peer.id, setup)
  if (!routing.addressee || served.length === 0) return false
  const { peers, relays } = routing.addressee
  return destinations(setup.terms, routing).length > 0 && ![...peers, ...relays].some((id) => served.includes(id))
}

/** Refuses a policy that is looser than the label's or the parent's. A parent that was refused counts too. */
function loosened(
  tx: Transaction,
  { peer }: Context,
  message: Message,
  knownParent?: InheritedPolicy,
): Refusal | undefined {
  const label = labelFor(peer, message.topic)
  const parent = message.derivedFrom
    ? (knownParent ?? tx.withDigest(message.derivedFrom).find(({ policy }) => policy)?.policy)
    : undefined
  return (
    (label && loosensLabel(message.policy, message.ttlSeconds, label)) ??
    (parent && loosensParent(message.policy, parent, callRoleOf(message) && isLaterPiece(message.messageId))) ??
    ((label?.sealed || parent?.sealed) && !isSealed(message.envelope) ? sealRequired(label?.sealed) : undefined)
  )
}

function sealRequired(byLabel?: boolean): Refusal {
  const cause = byLabel ? "The topic's label asks for that" : 'Its parent is sealed'
  return new Refusal('seal-required', `The envelope must be sealed. ${cause}. Seal it with sealFor, or --seal-for.`)
}

function lacksSubject({ peer }: Context, { message, about, lacksParentsIds }: Inspected): Refusal | undefined {
  if (lacksParentsIds && !callRoleOf(message))
    return new Refusal(
      'data-subject-required',
      "Its parent's content has been erased, so the gateway cannot copy the parent's data subjects. Name each of them, with Stampgate-Data-Subject, dataSubject or --data-subject.",
    )
  if (about || !labelFor(peer, message.topic)?.require_data_subject) return undefined
  return new Refusal(
    'data-subject-required',
    "The topic's label requires a data subject. Say whom it is about, with Stampgate-Data-Subject, dataSubject or --data-subject.",
  )
}

/** An erasure that covers a request covers all pieces of its reply, whomever they name and however late they come. */
function coveredWithRequest(tx: Transaction, { message, about }: Inspected): void {
  const request = about && tx.withDigest(message.derivedFrom ?? '').find(isRequest)?.about
  if (!request) return
  about.publishedAt = Math.min(about.publishedAt, request.publishedAt)
  about.subjects = [...new Set([...about.subjects, ...request.subjects])]
}

function erasedBefore(tx: Transaction, { message, about }: Inspected): Refusal | undefined {
  if (requestsCovering(tx, about).length > 0) return subjectErased()
  if (!wasErased(tx, message)) return undefined
  return new Refusal('erased', 'This envelope has been erased on request. Erase your copy too.')
}
