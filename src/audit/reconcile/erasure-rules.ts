// Checks the records of an erasure on request against the rules, and against each other.

import { addIfNew } from '../../base/collections.js'
import { isoTime, SKEW_MS } from '../../base/time.js'
import type { Key } from '../../chain/trust.js'
import { isBeforeRevocation } from '../../chain/witness.js'
import type { FailureCode } from '../codes.js'
import { type Doubt, doubt, type Remark } from '../finding.js'
import { GRACE_MS } from '../period.js'
import { type Ask, type HeldConfirmation, isArrival, type Recorded, subjectOf } from '../read/facts.js'
import { acceptedAt, asksAt, earliestOf, hasFullHistory, isBinding, isJustified, passedThrough } from './asks.js'
import { type Context, failArrival } from './context.js'
import type { Copy } from './copies.js'
import type { History } from './history.js'
import { isVouched, wasHeldInTime } from './revocation.js'

/** An export that ends longer than this before its head was signed may have been cut at a period's end. */
const EXPORTING_MS = 1000

/** The failures that show content to have outlived its erasure. */
export const OUTLIVED: FailureCode[] = ['released-after-erasure', 'confirmation-contradicted']

export function* checkErasure(history: History, copies: Copy[], context: Context): Generator<Remark | Doubt> {
  if (history.isAmbiguous) return
  yield* erasuresAsked(history, context)
  for (const fact of history.requests) {
    if (fact.type === 'erasure-asked') {
      yield* checkAsk(fact, history, context)
      yield* askerErased(fact, history, context)
    } else if (fact.type === 'erasure-confirmed') yield* confirmationCorroborated(fact, history, copies, context)
    else continue
    yield* revokedKeyWitnessed(fact, history, context)
  }
}

/** A gateway may erase on request, or send the notice of an erasure, only after it has recorded a request. */
function* erasuresAsked(history: History, { ledgers }: Context): Generator<Remark | Doubt> {
  const seen = new Set<string>()
  for (const fact of [...history.erasedOnRequest, ...history.requests.filter(({ type }) => type !== 'erasure-asked')]) {
    const { gateway } = fact
    if (fact.isCarried || !ledgers.runOf(fact) || !addIfNew(seen, gateway)) continue
    const asks = asksAt(history, gateway).filter((ask) => ledgers.order(ask, fact) < 0)
    const last = asks.at(-1)
    if (asks.some((ask) => isJustified(ask, history, ledgers))) continue
    if (last) {
      const problem = last.hasRequest ? 'was not an earlier holder of it' : 'did not publish it, and signed no request'
      const message = `${gateway} erased it for ${last.by}, who ${problem}. Ask it why.`
      yield failure(last, history, 'erasure-unauthorised', message)
    } else if (hasFullHistory(fact, history, ledgers)) {
      const message = `${gateway} acted on a request to erase it, and records no such request. Ask it why.`
      yield failure(fact, history, 'erasure-unrecorded', message)
    } else yield untraced(gateway)
  }
}

function* checkAsk(ask: Ask, history: History, { ledgers }: Context): Generator<Remark | Doubt> {
  const { gateway, by, at, signing, again } = ask
  // A request to erase a data subject has no admission, and is signed once for all the gateways that it reaches.
  if (ask.forSubject === 'request' || !isBinding(ask, history, ledgers)) return
  if (!ask.isCarried && !hasFullHistory(ask, history, ledgers)) yield untraced(gateway)
  // A request is signed when it is sent. The exception is a restored gateway, which repeats an old request.
  if (signing && !again && ledgers.dateOf(ask) > signing.at + 2 * SKEW_MS + GRACE_MS)
    yield doubt(
      'erasure-unproven',
      `${gateway} recorded requests for erasure long after ${by} signed them. Ask both when they arrived.`,
      ['erased'],
    )
  const message = `${gateway} was asked to erase it on ${isoTime(at)}, and released it afterwards. Ask it why.`
  for (const fact of history.ledgers.get(gateway)?.filter((each) => ledgers.follows(each, ask)) ?? [])
    if (isArrival(fact) && fact.releases.length > 0)
      yield failArrival(fact, { code: 'released-after-erasure', message })
    else if (fact.type === 'redriven') yield failure(fact, history, 'released-after-erasure', message)
}

/** A gateway that signed a request must have recorded a request to erase its own copy. */
function* askerErased(ask: Ask, history: History, { ledgers }: Context): Generator<Remark | Doubt> {
  const { by, signing, at } = ask
  // A request names only a digest, so its signer may have meant the other envelope.
  if (!signing || !ledgers.isGiven(by) || history.sharesDigest) return
  if (asksAt(history, by).some((own) => isJustified(own, history, ledgers))) return
  const since = acceptedAt(history, by).find(({ type }) => type === 'admitted')?.at ?? earliestOf(history)
  const message = `${by} signed this request, and its ledger records no request to erase its own copy. Ask it why.`
  // A request is dated by its signer's clock. After a correction of that clock, the signer's entries have later dates.
  const mayBeCutOff = ledgers.isCutWithin(by, signing.at, signing.at + SKEW_MS, EXPORTING_MS)
  yield ledgers.mustHold(by, signing.at, at) && ledgers.covers(by, since, signing.at) && !mayBeCutOff
    ? { ...failure(ask, history, 'erasure-unrecorded', message), lackedBy: by }
    : untraced(by)
}

function* confirmationCorroborated(
  held: HeldConfirmation,
  history: History,
  copies: Copy[],
  { ledgers }: Context,
): Generator<Remark | Doubt> {
  const { gateway, from, by, erasedAt, at } = held
  if (!ledgers.isGiven(by)) return
  const taken = acceptedAt(history, by)
  // A confirmation covers only the copy that came through the requester, and not a copy that came by another path.
  const isConcerned = taken.length === 0 || passedThrough(taken, from === by ? gateway : from)
  // Content that a restore has brought back is judged as a copy, and does not make the confirmation false.
  // The restore may also lie before the signer's export begins.
  const wasUndone =
    ledgers.restores.undoing(by, erasedAt, erasedAt) ||
    (!ledgers.covers(by, erasedAt, erasedAt) && ledgers.restores.areSuspected(by))
  const wasKept = ({ arrival, erasure }: Copy): boolean =>
    arrival.gateway === by &&
    (erasure ? ledgers.dateOf(erasure) : (ledgers.runOf(arrival)?.period.until ?? erasedAt)) > erasedAt
  const contradicted = (problem: string): Remark => {
    const message = `${by} confirmed its erasure as of ${isoTime(erasedAt)}, and its own ledger ${problem}. Ask it why.`
    return failure(held, history, 'confirmation-contradicted', message)
  }

  // A confirmation names only a digest, so it may be about the other envelope that has it.
  if (history.sharesDigest && (taken.length === 0 || asksAt(history, by).length > 0)) return
  if (isConcerned && !wasUndone && copies.some(wasKept)) yield contradicted('has the content after that')
  else if (!asksAt(history, by).some((ask) => ask.at === erasedAt)) {
    if (ledgers.mustHold(by, erasedAt, at)) yield { ...contradicted('records no request then'), lackedBy: by }
    // An opening line lists confirmations from outside the period, which the signer's export does not cover.
    else if (!held.isCarried) yield untraced(by)
  }
}

/**
 * A statement under a revoked key is valid if its holder had it before the revocation, or if its signer's ledger
 * corroborates it. Receipts follow the same rule.
 */
function* revokedKeyWitnessed(
  fact: Ask | HeldConfirmation,
  history: History,
  { evidence, ledgers }: Context,
): Generator<Remark> {
  const { by, signing } = fact
  if (!signing) return
  const key = evidence.trust.key(by, signing.keyId) as Key
  if (key.revokedAt === undefined || wasHeldInTime(fact, key, ledgers)) return
  if (isBeforeRevocation(signing.at, key) && asksAt(history, by).some((own) => isVouched(own, ledgers))) return
  const message = `It is signed with revoked key ${key.id}, and nobody else witnessed it in time. Add the export of ${by}.`
  yield failure(fact, history, 'key-revoked', message)
}

function failure(position: Recorded, { arrivals: [known] }: History, code: FailureCode, message: string): Remark {
  return { position, about: known && subjectOf(known), fault: { code, message } }
}

function untraced(gateway: string): Doubt {
  return doubt(
    'erasure-untraced',
    `The exports of ${gateway} do not cover the time from a message's arrival to its erasure on request. So they do not show who had it, or that it was erased. Ask for exports of that time.`,
    ['erased'],
  )
}
