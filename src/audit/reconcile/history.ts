// One envelope's history: every party's facts about it, with what became of each release.

import { groupBy } from '../../base/collections.js'
import { isInside, type Place } from '../../sovereignty/places.js'
import {
  type Arrival,
  type CarriedDelivery,
  type Derivation,
  type Erasure,
  type Fetch,
  type Header,
  isArrival,
  isRequestFact,
  type KeptForQueues,
  type ReceiptAnswer,
  type Recorded,
  type Release,
  type RequestFact,
  type Settlement,
} from '../read/facts.js'
import type { EnvelopeFacts } from './origins.js'

/**
 * What became of a release. The less obvious outcomes are:
 * - `confirmed`: the recipient signed for it, in a receipt or in its own ledger.
 * - `delivered`: only the sender says that it arrived.
 * - `unconfirmed`: the sender says that it arrived, but the recipient's ledger lacks it.
 * - `lost`: the sender's or the recipient's store lost it, and it has not been sent again.
 * - `cancelled`: an erasure on request removed it while it was pending.
 * - `replaced`: a new stamp replaced this one while it was pending.
 * - `restamped`: the recipient has the envelope under another stamp.
 * - `failed`: it is a call's request or reply, and the recipient did not accept it.
 * - `unknown`: it is the request or reply of a call that has ended, and the recipient may have accepted it.
 */
export type Outcome =
  | 'confirmed'
  | 'delivered'
  | 'unconfirmed'
  | 'pending'
  | 'parked'
  | 'expired'
  | 'discarded'
  | 'lost'
  | 'cancelled'
  | 'replaced'
  | 'restamped'
  | 'failed'
  | 'unknown'

/** One release, from one gateway to one peer. */
export interface Leg {
  gateway: string
  to: string
  /** `arrival` and `release` are absent if the release is older than the exports. */
  arrival?: Arrival
  release?: Release
  /** The first entry about this release, and the entry that decided its outcome. */
  first: LedgerFact
  latest: LedgerFact
  outcome: Outcome
  code?: string
  /** Who parked it, unless it has been re-driven since. */
  parkedBy?: 'recipient' | 'terms' | 'recovery'
  /** When the recipient last refused it. */
  refusedAt?: number
  /** The best evidence of where the recipient was. */
  location?: Place
  delivery?: Settlement
  /** The sender gave up, but the envelope may have been delivered at a time that the exports do not cover. */
  mayHaveArrived?: boolean
  /**
   * Who asked for the erasure that cancelled it, unless that was the publisher's side. If set, the leg counts as lost.
   */
  cancelledBy?: string
  fault?: string
}

export type LedgerFact = Arrival | ReceiptAnswer | Settlement | KeptForQueues | CarriedDelivery | Erasure

export interface History extends Omit<EnvelopeFacts, 'facts'> {
  digest: string
  arrivals: Arrival[]
  /** The arrivals in each gateway's ledger, without saved envelopes and proofs. */
  arrivalsByGateway: Map<string, Arrival[]>
  /** An authentic arrival whose header can be verified, and so is not just a gateway's claim. */
  checkable?: Arrival
  answers: ReceiptAnswer[]
  legs: Leg[]
  fetches: Fetch[]
  derivatives: Derivation[]
  /** Every gateway's records of an erasure on request. */
  requests: RequestFact[]
  erasedOnRequest: Erasure[]
  /** The facts that come from the exports' opening lines. */
  carried: (LedgerFact | RequestFact)[]
  /** Each gateway's own facts, in the order of its ledger. */
  ledgers: Map<string, LedgerFact[]>
}

export function historyOf(
  digest: string,
  { facts, ...sharing }: EnvelopeFacts,
  order: (a: Recorded, b: Recorded) => number,
): History {
  const recorded = facts.filter(
    (fact): fact is LedgerFact => fact.type !== 'derivative' && fact.type !== 'fetched' && !isRequestFact(fact),
  )
  const inLedgers = recorded.filter(({ type }) => type !== 'saved').sort(order)
  const arrivals = recorded.filter(isArrival)
  const requests = facts.filter(isRequestFact).sort(order)
  const history: History = {
    ...sharing,
    digest,
    arrivals,
    arrivalsByGateway: groupBy(inLedgers.filter(isArrival), ({ gateway }) => gateway),
    checkable: arrivals.find(({ authentic, type, header }) => authentic && (type === 'saved' || !header.claimed)),
    answers: recorded.filter((fact) => fact.type === 'answer'),
    legs: [],
    fetches: facts.filter((fact) => fact.type === 'fetched'),
    derivatives: facts.filter((fact) => fact.type === 'derivative'),
    requests: requests.filter((fact) => !isSuperseded(fact, requests)),
    carried: [...recorded, ...requests].filter(({ isCarried }) => isCarried),
    erasedOnRequest: inLedgers.filter((fact): fact is Erasure => fact.type === 'erased' && fact.reason === 'request'),
    ledgers: groupBy(inLedgers, ({ gateway }) => gateway),
  }
  for (const own of history.ledgers.values()) history.legs.push(...legsOf(own))
  for (const leg of history.legs) confirmByRecipient(leg, history)
  for (const leg of history.legs) if (isWaiting(leg) || isLost(leg)) creditOtherStamps(leg, history)
  return history
}

/** A request listed in an opening line counts only if no export has the request's own entry. */
function isSuperseded({ isCarried, type, gateway }: RequestFact, requests: RequestFact[]): boolean {
  return (
    isCarried === true &&
    type === 'erasure-asked' &&
    requests.some((other) => !other.isCarried && other.type === type && other.gateway === gateway)
  )
}

export function hasArrived({ outcome }: Leg): boolean {
  return outcome === 'confirmed' || outcome === 'delivered'
}

export function isWaiting({ outcome }: Leg): boolean {
  return outcome === 'pending' || outcome === 'parked'
}

export function isGivenUp({ outcome, cancelledBy }: Leg): boolean {
  if (outcome === 'cancelled') return cancelledBy !== undefined
  return outcome === 'expired' || outcome === 'discarded' || outcome === 'lost'
}

export function isCancelled({ outcome, cancelledBy }: Leg): boolean {
  return outcome === 'cancelled' && cancelledBy === undefined
}

export function hasEndedCall({ outcome }: Leg): boolean {
  return outcome === 'failed' || outcome === 'unknown'
}

export function isLost(leg: Leg): boolean {
  return isGivenUp(leg) && !leg.mayHaveArrived
}

export function isUnaccountedFor({ outcome, mayHaveArrived }: Leg): boolean {
  return outcome === 'unconfirmed' || mayHaveArrived === true
}

export function isAdmission({ type }: Arrival): boolean {
  return type === 'admitted' || type === 'repeat'
}

/** The arrivals that one gateway's ledger records. */
export function arrivalsAt({ arrivalsByGateway }: History, gateway: string): Arrival[] {
  return arrivalsByGateway.get(gateway) ?? []
}

/** The header to judge a gateway by: a verifiable header, or else the gateway's own record, or else another party's. */
export function headerFor(history: History, gateway = ''): Header | undefined {
  const isAuthentic = ({ authentic }: Arrival): boolean => authentic
  return (history.checkable ?? arrivalsAt(history, gateway).find(isAuthentic) ?? history.arrivals.find(isAuthentic))
    ?.header
}

/** Replays one gateway's entries to find the outcome of each of its releases. */
function legsOf(facts: LedgerFact[]): Leg[] {
  const legs: Leg[] = []
  const begin = (first: LedgerFact, to: string, known?: Partial<Leg>): Leg => {
    legs.push({ gateway: first.gateway, to, first, latest: first, outcome: 'pending', ...known })
    return legs.at(-1) as Leg
  }
  const newestTo = (peer: string): Leg | undefined => legs.findLast(({ to }) => to === peer)

  for (const fact of facts) {
    if (fact.type === 'kept') continue
    if (isArrival(fact))
      for (const release of fact.releases) {
        const old = fact.type === 'restamped' ? newestTo(release.to) : undefined
        if (old && isWaiting(old)) conclude(old, 'replaced', fact)
        begin(fact, release.to, { arrival: fact, release, location: release.location, fault: release.fault })
      }
    else if (fact.type === 'erased') {
      for (const peer of fact.undelivered) if (!newestTo(peer)) begin(fact, peer)
      // A release pending since its admission ends with the content, even if the entry does not list it as undelivered.
      const isKnownWhole = (peer: string): boolean =>
        legs.some(({ to, arrival }) => to === peer && arrival?.part === fact.part && isAdmission(arrival))
      for (const leg of legs.filter(isWaiting))
        if (fact.undelivered.includes(leg.to) || isKnownWhole(leg.to)) conclude(leg, endingBy(fact, leg), fact)
    } else if (fact.type === 'carried') {
      if (!newestTo(fact.to)) begin(fact, fact.to)
    } else if (fact.type !== 'answer') settle(newestTo(fact.to) ?? begin(fact, fact.to), fact)
    else if (fact.status !== 'refused') {
      const isAnswered = ({ to, release }: Leg): boolean =>
        to === fact.issuer && (!release || release.stamp.signature === fact.signature)
      const leg = legs.findLast(isAnswered) ?? begin(fact, fact.issuer)
      conclude(leg, 'confirmed', fact)
      placeRecipient(leg, fact.location)
    }
  }
  return legs
}

/** An envelope that had already expired counts as expired, even if it was then erased on request. */
function endingBy({ reason, at }: Erasure, { arrival }: Leg): Outcome {
  return reason === 'request' && !(arrival && arrival.header.policy.expires_at <= at) ? 'cancelled' : 'expired'
}

function settle(leg: Leg, fact: Settlement): void {
  if (fact.type === 'lost') {
    if (leg.outcome === 'confirmed' || leg.first === fact) conclude(leg, 'lost', fact)
    return
  }
  if (hasArrived(leg)) return
  if (fact.type === 'delivered') {
    // This overrides a recorded loss: the envelope was delivered in time, and the acknowledgement came late.
    conclude(leg, 'delivered', fact)
    leg.delivery = fact
  } else if (fact.type === 'redriven') {
    if (isWaiting(leg) || leg.outcome === 'lost') conclude(leg, 'pending', fact)
    leg.parkedBy = undefined
  } else if (isWaiting(leg) && fact.type === 'discarded') conclude(leg, 'discarded', fact)
  else if (isWaiting(leg)) {
    conclude(leg, 'parked', fact)
    leg.code = fact.code
    leg.parkedBy = fact.code === 'recovering' ? 'recovery' : fact.type === 'parked' ? 'recipient' : 'terms'
    if (leg.parkedBy === 'recipient') leg.refusedAt = fact.at
  }
}

function conclude(leg: Leg, outcome: Outcome, fact: LedgerFact): void {
  leg.outcome = outcome
  leg.latest = fact
}

/** The recipient's own ledger is as good as its receipt. */
function confirmByRecipient(leg: Leg, history: History): void {
  const signature = leg.release?.stamp.signature
  const isThisHop = ({ from, stamps }: Arrival): boolean =>
    signature === undefined ? from === leg.gateway : stamps.at(-1)?.signature === signature
  const admission = arrivalsAt(history, leg.to).find((arrival) => isAdmission(arrival) && isThisHop(arrival))
  if (!admission) return
  leg.outcome = 'confirmed'
  placeRecipient(leg, admission.place)
}

function creditOtherStamps(leg: Leg, { legs }: History): void {
  if (legs.some((other) => other.gateway === leg.gateway && other.to === leg.to && hasArrived(other)))
    leg.outcome = 'restamped'
}

/** Keeps the recipient's stated location, unless the evidence shows that it was somewhere else. */
export function placeRecipient(leg: Leg, actual: Place | undefined): void {
  if (actual && !(leg.location && isInside(actual, leg.location))) leg.location = actual
}
