// One envelope's history: every party's facts about it, with what became of each release.
import { groupBy } from '../../base/collections.js'
import { isInside, type Place } from '../../sovereignty/places.js'
import {
  type Answer,
  type Arrival,
  type CarriedDelivery,
  type Derivation,
  type Erasure,
  type Header,
  isArrival,
  isRequestFact,
  type Recorded,
  type Release,
  type RequestFact,
  type Settlement,
} from '../read/facts.js'
import type { EnvelopeFacts } from './origins.js'

/**
 * What became of a release. `confirmed` has the recipient's signature, and `delivered` only the sender's word, which is
 * `unconfirmed` if the recipient's own ledger does not bear it out. A stamp that gave way to a new one while it waited is
 * `replaced`. One that was made for a peer who has the envelope under another stamp is `restamped`. A request or a reply that
 * ended its call has `failed` if it was not taken, and is `unknown` if it may have been. An erasure on request
 * leaves what still waited `cancelled`. What a store lost, the recipient's or the sender's, is `lost` until it goes again.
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
  /** These two are absent where it was released before the evidence begins. */
  arrival?: Arrival
  release?: Release
  /** The entry that first tells of it, and the one that decided its outcome. */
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
  /** It was given up, but may have been delivered at a time that the evidence lacks. */
  mayHaveArrived?: boolean
  /** Who asked for the erasure that cancelled it, if that was not the origin's side. It then counts as lost. */
  cancelledBy?: string
  fault?: string
}

export type LedgerFact = Arrival | Answer | Settlement | CarriedDelivery | Erasure

export interface History extends Omit<EnvelopeFacts, 'facts'> {
  digest: string
  arrivals: Arrival[]
  /** Those in each gateway's ledger. */
  arrivalsByGateway: Map<string, Arrival[]>
  /** An authentic one whose header is more than a gateway's word. */
  checkable?: Arrival
  answers: Answer[]
  legs: Leg[]
  derivatives: Derivation[]
  /** What anyone has on record of erasing it on request. */
  requests: RequestFact[]
  erasedOnRequest: Erasure[]
  /** What the exports' openings say of it. */
  carried: (LedgerFact | RequestFact)[]
  /** Each gateway's own facts, in the order of its ledger. */
  ledgers: Map<string, LedgerFact[]>
}

export function historyOf(
  digest: string,
  { facts, ...sharing }: EnvelopeFacts,
  order: (a: Recorded, b: Recorded) => number,
): History {
  const recorded = facts.filter((fact): fact is LedgerFact => fact.type !== 'derivative' && !isRequestFact(fact))
  const inLedgers = recorded.filter(({ type }) => type !== 'saved').sort(order)
  const arrivals = recorded.filter(isArrival)
  const requests = facts.filter(isRequestFact).sort(order)
  const history: History = {
    ...sharing,
    digest,
    arrivals,
    arrivalsByGateway: groupBy(inLedgers.filter(isArrival), ({ gateway }) => gateway),
    checkable: arrivals.find(({ authentic, type, header }) => authentic && (type === 'saved' || !header.myelin)),
    answers: recorded.filter((fact) => fact.type === 'answer'),
    legs: [],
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

/** An opening's word on a request counts only where no export has the entry itself. */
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

export function isAdmission({ type }: Arrival): boolean {
  return type === 'admitted' || type === 'repeat'
}

/** What a gateway's ledger says that it had in hand. */
export function arrivalsAt({ arrivalsByGateway }: History, gateway: string): Arrival[] {
  return arrivalsByGateway.get(gateway) ?? []
}

/** The header by which a gateway is judged: one that can be checked, or else its own, and only then another party's word. */
export function headerFor(history: History, gateway = ''): Header | undefined {
  const isAuthentic = ({ authentic }: Arrival): boolean => authentic
  return (history.checkable ?? arrivalsAt(history, gateway).find(isAuthentic) ?? history.arrivals.find(isAuthentic))
    ?.header
}

/** Replays one gateway's entries. They bear on its own releases, and on nobody else's. */
function legsOf(facts: LedgerFact[]): Leg[] {
  const legs: Leg[] = []
  const begin = (first: LedgerFact, to: string, known?: Partial<Leg>): Leg => {
    legs.push({ gateway: first.gateway, to, first, latest: first, outcome: 'pending', ...known })
    return legs.at(-1) as Leg
  }
  const newestTo = (peer: string): Leg | undefined => legs.findLast(({ to }) => to === peer)

  for (const fact of facts) {
    if (isArrival(fact))
      for (const release of fact.releases) {
        const old = fact.type === 'restamped' ? newestTo(release.to) : undefined
        if (old && isWaiting(old)) conclude(old, 'replaced', fact)
        begin(fact, release.to, { arrival: fact, release, location: release.location, fault: release.fault })
      }
    else if (fact.type === 'erased') {
      for (const peer of fact.undelivered) if (!newestTo(peer)) begin(fact, peer)
      // What has waited since its admission is lost with the content, whether or not the entry says so.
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

/** What had already expired was lost, whoever then asked for its erasure. */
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
    // Even after its loss was recorded: it was handed over in time, and the ack came late.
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

/** What was stated stands unless the evidence has the recipient somewhere else. */
export function placeRecipient(leg: Leg, actual: Place | undefined): void {
  if (actual && !(leg.location && isInside(actual, leg.location))) leg.location = actual
}
