// Checks where an envelope was, using all the evidence. read/decision-rules.ts checks what a single entry shows.

import { SKEW_MS } from '../../base/time.js'
import { isInside, type Place } from '../../sovereignty/places.js'
import type { Residency } from '../../sovereignty/residency.js'
import { type Doubt, doubt, type Reason, type Remark, shortfall } from '../finding.js'
import { type Recorded, subjectOf } from '../read/facts.js'
import { abroadAt, hasNoKeyInside } from '../read/places.js'
import { placeName } from '../words.js'
import { type Context, failArrival, failLeg } from './context.js'
import type { Copy } from './copies.js'
import { arrivalsAt, type History, headerFor, isWaiting, type Leg, placeRecipient } from './history.js'
import type { Run } from './run.js'
import { wasSealed } from './seals.js'

/**
 * A stamp says where its recipient should be. A receipt says where the recipient was, even if it refused the envelope.
 */
export function* receiptsInside(history: History): Generator<Remark> {
  for (const answer of history.answers) {
    const { gateway, issuer, location } = answer
    const residency = residencyFor(history, gateway)
    if (isInside(location, residency)) continue
    const fault = sentAbroad(gateway, issuer, `signed for it in ${location}`, residency)
    const leg = history.legs.findLast((each) => each.gateway === gateway && each.to === issuer)
    if (leg) placeRecipient(leg, location)
    const [known] = history.arrivals
    yield leg?.release ? failLeg(leg, fault) : { position: answer, about: known && subjectOf(known), fault }
  }
}

/** If a recipient signed no receipt, its card gives its location. */
export function* recipientsInside(history: History, context: Context): Generator<Remark | Doubt> {
  for (const leg of history.legs) {
    const residency = residencyFor(history, leg.gateway)
    if (residency === 'any' || leg.outcome === 'confirmed' || leg.latest.type === 'lost') continue
    const remark = leg.delivery
      ? checkDelivered(leg, residency, context)
      : checkUndelivered(leg, residency, history, context)
    if (remark) yield remark
  }
}

function checkDelivered(leg: Leg, residency: Residency, { evidence }: Context): Remark | Doubt | undefined {
  const { gateway, to, first, latest, delivery } = leg
  const keys = evidence.trust.keys(to)
  const place = abroadAt(keys, latest.at, residency)
  // If the recipient moved between release and delivery, perhaps only the acknowledgement came after the move.
  if (place && ((leg.release && abroadAt(keys, first.at, residency)) || hasNoKeyInside(keys, latest.at, residency))) {
    placeRecipient(leg, place)
    return leg.fault ? undefined : failLeg(leg, sentAbroad(gateway, to, `took it in ${place}`, residency))
  }
  const byTerms = delivery?.location
  const movedTo = place ?? (byTerms && byTerms !== leg.location && !isInside(byTerms, residency) ? byTerms : undefined)
  return movedTo ? mayHaveBeenAbroad(leg, movedTo) : undefined
}

/** A release with no receipt may have been sent all the same. */
function checkUndelivered(
  leg: Leg,
  residency: Residency,
  history: History,
  context: Context,
): Remark | Doubt | undefined {
  // For a release older than the exports, only a refusal shows that the gateway was still sending it.
  if (leg.fault || leg.outcome === 'restamped' || (!leg.release && leg.refusedAt === undefined)) return undefined
  const { evidence, ledgers, unnamedRefusals } = context
  const { gateway, to, first, refusedAt } = leg
  const keys = evidence.trust.keys(to)
  const end = endOfSending(leg, residency, context)
  const place = abroadAt(keys, first.at, residency) ?? abroadAt(keys, refusedAt ?? first.at, residency)
  const wasAbroad = place ?? abroadAt(keys, end, residency)
  if (!wasAbroad) return undefined

  const refusedIn = unnamedRefusals
    .places(to, gateway, first.at - SKEW_MS, end)
    .find((each) => !isInside(each, residency))
  if (refusedIn) {
    placeRecipient(leg, refusedIn)
    return failLeg(leg, sentAbroad(gateway, to, `refused what it could not verify in ${refusedIn}`, residency))
  }
  const held = arrivalsAt(history, to)
  if (held.some(({ fault }) => fault)) return undefined
  const isCovered = ledgers.covers(to, first.at, Math.max(first.at, Math.min(end, ledgers.period.until - 1)))
  const isDenied = isCovered && (!place || (held.length === 0 && refusedAt === undefined))
  if (!isDenied) return mayHaveBeenAbroad(leg, wasAbroad)
  // A recipient could omit a refusal that no receipt covers. So the sender must also show that it stopped sending.
  if (leg.parkedBy === 'terms') return undefined
  return hasNoKeyInside(keys, first.at, residency) ? mayHaveBeenAbroad(leg, wasAbroad) : onlyDenied(leg, wasAbroad)
}

function onlyDenied({ gateway, to }: Leg, place: Place): Doubt {
  return doubt(
    'place-unproven',
    `${gateway} had messages waiting for ${to} after it moved to ${placeName(place)}, where they may not go. Only the records of ${to} say that it never got them. Have ${gateway} record the move, and export again.`,
    ['stayed'],
  )
}

/**
 * A gateway retries until the release is settled or expires, or its terms place the recipient outside the residency.
 */
function endOfSending(leg: Leg, residency: Residency, { ledgers }: Context): number {
  const { to, first, latest, parkedBy, arrival } = leg
  const run = ledgers.runOf(first)
  const barred = run?.termsChanges.find(
    ({ seq, places }) => seq > first.seq && !isInside(places.get(to) ?? 'any', residency),
  )
  const settledAt = isWaiting(leg) && parkedBy !== 'terms' ? (run?.period.until ?? 0) - 1 : latest.at
  return Math.max(
    first.at,
    Math.min(settledAt, barred?.at ?? settledAt, arrival?.header.policy.expires_at ?? settledAt),
  )
}

/**
 * An entry's location comes from its date or its own stamp, and the gateway chooses both. So the location is in doubt
 * if the card has the gateway outside the residency at a later time when the entry may really have been written. It is
 * also in doubt if the card has had the gateway outside since well before the entry.
 */
export function* holdersInside(history: History, { evidence, ledgers }: Context): Generator<Remark | Doubt> {
  for (const arrival of history.arrivals) {
    const { type, gateway, from, at, header, stamps, fault, code } = arrival
    const { residency } = header.policy
    if (type === 'saved' || residency === 'any' || fault) continue

    const keys = evidence.trust.keys(gateway)
    const sentAt = Math.max(at, stamps.at(-1)?.at ?? at)
    const latest = Math.max(sentAt, ledgers.runOf(arrival)?.resetFrom(0, arrival.seq) ?? at)
    const place = abroadAt(keys, latest, residency) ?? abroadAt(keys, sentAt, residency)
    if (!place) continue
    if (code !== 'clock-skew' && hasNoKeyInside(keys, sentAt - SKEW_MS, residency) && sentAt > at)
      yield failArrival(arrival, sentAbroad(from, gateway, `by the date of that stamp was in ${place}`, residency))
    else if (latest > at || abroadAt(keys, at - SKEW_MS, residency))
      yield shortfall(
        'place-unproven',
        `${gateway} has had messages that must stay in ${placeName(residency)} at times when it may have been in ${placeName(place)}. The only evidence against that is its own dates and an older key. Ask it when it moved.`,
        ['stayed'],
      )
  }
}

/** A gateway that moves takes its ledger along. Only an erasure before the move shows that the content did not move. */
export function* copiesInside(copies: Copy[], { evidence, ledgers }: Context): Generator<Doubt> {
  for (const { arrival, erasedAt } of copies) {
    const { gateway, header, at } = arrival
    const keys = evidence.trust.keys(gateway)
    const end = erasedAt ?? (ledgers.runOf(arrival)?.period.until ?? at) - 1
    for (const { notBefore, location } of keys)
      if (at < notBefore && notBefore <= end && !isInside(location, header.policy.residency))
        yield doubt(
          'stored-while-moving',
          `${gateway} moved to ${placeName(location)} before it had erased messages that may not go there. Ask it where it stored them.`,
          ['stayed'],
        )
  }
}

/**
 * With `edge_residency = "storage-only"`, a Worker reads each HTTP request in the country where it arrives. That
 * exposes content in both directions, even content that the gateway then refuses.
 */
export function* edgeConfined(history: History, context: Context): Generator<Doubt> {
  const { ledgers } = context
  // An envelope admitted before the export has no header here, so it must be assumed to have a residency.
  if (!ledgers.hasOpenEdge || headerFor(history)?.policy.residency === 'any' || wasSealed(history)) return
  for (const [gateway, facts] of history.ledgers) {
    const isOpen = (fact: Recorded): boolean => ledgers.runOf(fact)?.termsAt(fact.seq)?.hasOpenEdge === true
    if (facts.some((fact) => fact.type !== 'erased' && !fact.isCarried && isOpen(fact))) yield passedTheEdge(gateway)
  }
  for (const leg of history.legs.filter(({ to }) => !history.ledgers.has(to))) {
    const end = endOfSending(leg, residencyFor(history, leg.gateway), context)
    const wasOpen = ({ termsChanges }: Run): boolean =>
      termsChanges.some(
        ({ at, hasOpenEdge }, index) =>
          hasOpenEdge && at <= end && leg.first.at < (termsChanges[index + 1]?.at ?? end + 1),
      )
    if (ledgers.runsOf(leg.to).some(wasOpen)) yield passedTheEdge(leg.to)
  }
}

function passedTheEdge(gateway: string): Doubt {
  return shortfall(
    'edge-unconfined',
    `By its settings, ${gateway} lets Cloudflare read content in any country that traffic reaches. Ask its operator to confine that, or to require end-to-end encryption.`,
    ['stayed'],
  )
}

/** Every place where the envelope was held or sent, each with the residency that applied. */
export function* placesOf(history: History): Generator<[residency: Residency, place: Place]> {
  for (const { authentic, gateway, place, stamps } of history.arrivals) {
    if (!authentic) continue
    const residency = residencyFor(history, gateway)
    if (place) yield [residency, place]
    for (const { location, toLocation } of stamps) {
      if (location) yield [residency, location]
      if (toLocation && !isInside(toLocation, residency)) yield [residency, toLocation]
    }
  }
  for (const { gateway, location, arrival } of history.legs)
    if (location && arrival?.authentic) yield [residencyFor(history, gateway), location]
}

/** Who put the envelope outside its residency, in words. */
export function* departuresOf(history: History): Generator<string> {
  const isAbroad = (place: Place | undefined, gateway: string): boolean =>
    place !== undefined && !isInside(place, residencyFor(history, gateway))
  for (const { authentic, type, gateway, from, place, stamps } of history.arrivals) {
    if (!authentic) continue
    for (const [index, { identity, location, to, toLocation }] of stamps.entries()) {
      const sender = stamps[index - 1]?.identity
      if (isAbroad(location, gateway))
        yield sender ? departure(sender, identity, location) : `made by ${identity} in ${placeName(location)}`
      if (to && isAbroad(toLocation, gateway)) yield departure(identity, to, toLocation)
    }
    if (type !== 'saved' && isAbroad(place, gateway)) yield departure(from, gateway, place)
  }
  for (const { gateway, to, location, arrival } of history.legs)
    if (arrival?.authentic && isAbroad(location, gateway)) yield departure(gateway, to, location)
}

function departure(sender: string, recipient: string, place?: Place): string {
  return `from ${sender} to ${recipient} in ${placeName(place)}`
}

function residencyFor(history: History, gateway: string): Residency {
  return headerFor(history, gateway)?.policy.residency ?? 'any'
}

function sentAbroad(sender: string, recipient: string, did: string, residency: Residency): Reason {
  const message = `${sender} sent it to ${recipient}, which ${did}, outside the residency ${residency}.`
  return { code: 'residency-violation', message }
}

function mayHaveBeenAbroad({ gateway, to }: Leg, place: Place): Doubt {
  return shortfall(
    'place-unproven',
    `${gateway} sent messages to ${to}, which moved to ${placeName(place)}, where they may not go. Nothing shows that they were not handed over there. Ask ${to} what it received, and when.`,
    ['stayed'],
  )
}
