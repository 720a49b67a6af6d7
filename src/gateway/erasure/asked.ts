// Decides who may have an envelope erased: the operator, its publisher, or an earlier gateway in its chain.
//
// Anyone who has an envelope's content can publish it again under the same digest. So the right to erase always depends
// on the envelope's origin and path, and never on its digest alone.

import { attempt, Refusal } from '../../base/refusal.js'
import { isoTime } from '../../base/time.js'
import { holds } from '../../chain/chain.js'
import type { Message } from '../../envelope/message.js'
import {
  type ErasureAnswer,
  type ErasureRequest,
  hasLongList,
  MAX_ERASURES,
  SHORT_LIST,
} from '../../evidence/erasure.js'
import type { Operator } from '../../evidence/operator.js'
import { checkUnrevoked, signStatement } from '../../evidence/statement.js'
import {
  type BarredRecord,
  type DecisionRecord,
  type EnvelopeRecord,
  type ErasableRecord,
  isAccepted,
  originOf,
  REPEAT_WINDOW_MS,
} from '../../store/records.js'
import type { Transaction } from '../commit/transaction.js'
import { bar, type Erased, erase, type Requester } from './erase.js'
import { mayHaveForgotten, possibleRecipients } from './forgotten.js'
import { erasureIn, isAwaited } from './notices.js'
import { hasSigned, onwardOf, statusesOf } from './status.js'

/** Which envelope an operator or a publisher means. */
export interface EraseQuery {
  digest: string
  origin?: string
  /** Who requests the erasure: one of these two. */
  publisher?: string
  operator?: Operator
}

export interface RequestContext {
  /** Whether this shard may own the topic. Only such a shard passes on the erasure of a forgotten envelope. */
  isShardOf(topic: string): boolean
  /** Uses up some of the partner's allowance for requests about unknown envelopes. Returns false if none is left. */
  mayBar(): boolean
  /** The requests were first made in a history that the store has lost. */
  again?: true
}

/** The transaction must have looked up the digest. */
export async function eraseByDigest(tx: Transaction, query: EraseQuery): Promise<Erased[]> {
  const { digest, origin, publisher } = query
  const isTheirs = (record: EnvelopeRecord): boolean =>
    publisher === undefined ||
    record.origin === publisher ||
    (!tx.setup.peers.get(publisher)?.gateway && record.arrivals[0].from === publisher)
  const erased: Erased[] = []
  for (const record of envelopesWith(tx, digest, origin).filter(isTheirs))
    erased.push(await erase(tx, record, requesterOf(tx, query)))
  return erased
}

export function requesterOf(tx: Transaction, { publisher, operator }: EraseQuery): Requester {
  return { by: publisher ?? tx.setup.id, operator }
}

/**
 * Returns the answer to each request, to be sent once the commit is durable. The partner repeats a request that gets no
 * answer. The transaction must have looked up the digests.
 */
export async function takeRequests(
  tx: Transaction,
  from: string,
  requests: ErasureRequest[],
  context: RequestContext,
): Promise<(ErasureAnswer | undefined)[]> {
  const signer = tx.setup.signer(tx.now)
  const answerTo = async (request: ErasureRequest): Promise<ErasureAnswer | undefined> => {
    const { digest, origin } = request
    const record = faultIn(tx, from, request) ?? (await eraseFor(tx, request, context))
    if (record instanceof Refusal) return { digest, origin, code: record.code, confirmations: [] }
    if (!record || (await mustWait(tx, record))) return undefined
    const erasure = erasureIn(tx, record)
    // A partner that names the origin has the feature `recovery`, and reads long lists.
    const most = origin ? MAX_ERASURES.confirmations : SHORT_LIST
    const statuses = statusesOf(erasure, await tx.itemsOf([record.id], 'notice'), tx.setup.id)
    const onward = onwardOf(erasure, statuses, most)
    const received = erasure.confirmations.filter((each) => origin || !hasLongList(each))
    const own = signStatement('confirmation', { digest, erased_at: isoTime(erasure.at), onward }, signer, tx.now)
    return { digest, origin, confirmations: [own, ...received].slice(0, most) }
  }
  const answers: (ErasureAnswer | undefined)[] = []
  for (const request of requests) answers.push(await answerTo(request))
  return answers
}

/**
 * Carries out a verified request. Returns the record to confirm the erasure from, or a refusal, or undefined if the
 * partner has used up its allowance.
 */
export async function eraseFor(
  tx: Transaction,
  request: ErasureRequest,
  { isShardOf, mayBar, again }: RequestContext,
): Promise<ErasableRecord | Refusal | undefined> {
  const { digest, by, message_id: messageId, topic, origin, through = [] } = request
  const requester: Requester = { by, request, again }
  const held = envelopesWith(tx, digest, origin)
  const theirs = held.filter((record) => cameThrough(record, [by, ...through]))
  for (const record of theirs) await erase(tx, record, requester)
  if (theirs[0]) return theirs[0]
  if (held.some(({ erasure }) => !erasure))
    return new Refusal('not-a-holder', 'The envelope did not reach this gateway through you.')

  // If the envelope arrived by another path, the confirmation to this requester must also cover the peers that it was
  // sent to from here.
  const known = held[0] ?? tx.withDigest(digest).find((record) => isLost(record, origin))
  const isForgotten = !known && mayHaveForgotten(tx) && isShardOf(topic) && through.length < MAX_ERASURES.through
  const barred = tx.withDigest(digest).findLast((record) => isBarFor(record, request))
  // A request that was answered before the gateway learned of a restore has not been passed on yet.
  if (barred && (!isForgotten || barred.erasure?.unsure)) return known ?? barred
  if (!mayBar()) return undefined
  const routing = { from: [by], origin, topic, holders: [by, ...through] }
  // The request may have arrived before its envelope. The gateway remembers it, and refuses the envelope later.
  const recipients = isForgotten
    ? (await possibleRecipients(tx, routing)).filter((peer) => canCheck(tx, peer, request))
    : undefined
  const record = await bar(tx, { digest, messageId, topic, request }, requester, recipients)
  return known ?? record
}

/** Whether a holder of this envelope has had it erased here, either before or after the envelope first arrived. */
export function wasErased(tx: Transaction, message: Message): boolean {
  const origin = message.hops[0]?.identity
  // Erased content that is published here afresh is a copy. One that a partner relays may be the original.
  const isNewCopy = message.hops.length === 1
  const byDigest = tx.shard.hasBars ? tx.withDigest(message.digest) : []
  return [...tx.withMessageId(message.messageId), ...byDigest].some((record) => {
    if (record.status === 'refused' || !record.erasure) return false
    const isSame = record.digest === message.digest
    if ((originOf(record) ?? origin) !== origin) return isSame && isNewCopy && record.status === 'accepted'
    if (record.status === 'accepted') return isSame
    const { lost, request, erasure } = record
    // An unsigned envelope gets a new digest each time its publisher retries, so a matching message id counts too.
    if (lost) return (isSame || lost.origin === origin) && lost.expiresAt > tx.now - REPEAT_WINDOW_MS
    return isSame && [erasure.by, ...(request?.through ?? [])].every((holder) => holds(message, holder))
  })
}

function faultIn({ setup }: Transaction, from: string, request: ErasureRequest): Refusal | undefined {
  if (request.by !== from || request.to !== setup.id)
    return new Refusal('erasure-invalid', 'The request is not from its sender to this gateway.')
  const key = attempt(() => checkUnrevoked('erasure', request, setup.trust))
  return key instanceof Refusal ? key : undefined
}

/** The admitted envelopes with this digest and, if one is given, this origin. */
export function envelopesWith(tx: Transaction, digest: string, origin?: string): EnvelopeRecord[] {
  return tx
    .withDigest(digest)
    .filter(isAccepted)
    .filter((record) => record.origin === (origin ?? record.origin))
}

export function cameThrough({ arrivals }: EnvelopeRecord, holders: string[]): boolean {
  return arrivals.some(({ path }) => holders.every((holder) => path.split(' ').includes(holder)))
}

/** Whether the record stands in for an envelope that was erased here and whose own record the store has lost. */
export function isLost(record: DecisionRecord, origin?: string): record is BarredRecord {
  if (record.status !== 'barred' || !record.lost) return false
  return origin === undefined || (record.lost.origin ?? origin) === origin
}

/**
 * Whether a peer can verify that a request for a forgotten envelope is about its own copy. A gateway checks the chain,
 * and a hub compares the origin. If the request names no origin, it is only safe to notify a hub that gets all its
 * envelopes from the requester.
 */
function canCheck({ setup }: Transaction, peer: string, { origin, by }: ErasureRequest): boolean {
  if (origin !== undefined || setup.peers.get(peer)?.gateway) return true
  return setup.terms.routes.every(({ from, to }) => to !== peer || from === by)
}

function isBarFor(record: DecisionRecord, { by, origin, through }: ErasureRequest): record is BarredRecord {
  const known = record.status === 'barred' ? record.request : undefined
  return known?.by === by && known.origin === origin && String(known.through) === String(through)
}

/**
 * The gateway does not know who received a forgotten envelope. So it confirms the erasure only after every possible
 * recipient has answered.
 */
async function mustWait(tx: Transaction, record: ErasableRecord): Promise<boolean> {
  if (record.status !== 'barred') return false
  const erasure = erasureIn(tx, record)
  const notices = await tx.itemsOf([record.id], 'notice')
  return notices.some((notice) => isAwaited(tx, erasure, notice) && !hasSigned(erasure, notice.peer))
}
