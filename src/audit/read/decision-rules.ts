// The rules for one admission or refusal. They use its stamps, the terms then in force and the auditor's cards.

import { isoTime, SKEW_MS } from '../../base/time.js'
import { holds } from '../../chain/chain.js'
import type { Trust } from '../../chain/trust.js'
import { FORMATS } from '../../envelope/formats.js'
import type { Trail } from '../../envelope/message.js'
import { isInside, type Place } from '../../sovereignty/places.js'
import { loosensLabel } from '../../sovereignty/policy.js'
import { destinations, labelFor, peerIn, type RoutingContext, releaseBarrier, type Terms } from '../../terms/terms.js'
import type { Reason } from '../finding.js'
import type { Arrival, Release, Stamp } from './facts.js'
import { locationIn } from './places.js'

/** The stamps must name the same sender, gateway and recipient as the entry that contains them. */
export function misattributed({ gateway, from, stamps }: Arrival, release?: Release): Reason | undefined {
  const [received, ours] = [stamps.at(-1), release?.stamp]
  if (!received || (received.to !== undefined && received.identity !== from))
    return {
      code: 'wrong-sender',
      message: `The entry says that ${from} sent it, but the stamps do not show that. Ask the gateway why.`,
    }
  if (gateway && ((received.to ?? gateway) !== gateway || (ours?.identity ?? gateway) !== gateway || ours?.stampedBy))
    return { code: 'wrong-recipient', message: `The stamps do not show ${gateway} holding it. Ask the gateway why.` }
  if (ours?.to === undefined || ours.to === release?.to) return undefined
  return {
    code: 'wrong-recipient',
    message: `The entry says that it went to ${release?.to}, and the stamp says ${ours.to}. Ask the gateway why.`,
    stamp: stamps.length,
  }
}

/**
 * A gateway chooses its entries' dates. But it never admits a stamp from the future, and its own stamp has the same
 * date as the entry, within the allowed clock skew.
 */
export function misdated({ type, at, stamps }: Arrival, release?: Release): Reason | undefined {
  const ahead = type === 'restamped' ? undefined : stamps.find((stamp) => stamp.at > at + SKEW_MS)
  const stamp = ahead ?? (release && Math.abs(release.stamp.at - at) > SKEW_MS ? release.stamp : undefined)
  return (
    stamp && {
      code: 'entry-misdated',
      message: `The entry is dated ${isoTime(at)}, but the stamp of ${stamp.identity} in it is dated ${isoTime(stamp.at)}. Ask the gateway why.`,
    }
  )
}

/**
 * A gateway received the content of every envelope that it admitted or refused. So its key's location must be inside
 * the residency.
 */
export function heldAbroad({ gateway, from, place, at, header }: Arrival, trust: Trust): Reason | undefined {
  const { residency } = header.policy
  if (!place && trust.card(gateway))
    return {
      code: 'key-not-valid',
      message: `The entry is dated ${isoTime(at)}, when the card of ${gateway} had no key, so its location is unknown. Get a card with all its keys.`,
    }
  if (!place || isInside(place, residency)) return undefined
  return {
    code: 'residency-violation',
    message: `${from} sent it to ${gateway}, which had it in ${place}, outside the residency ${residency}.`,
  }
}

export function handedAbroad({ stamps, header }: Arrival): Reason | undefined {
  const { residency } = header.policy
  for (const [stamp, { identity, to, toLocation }] of stamps.entries()) {
    const next = stamps[stamp + 1]
    const abroad = [toLocation, next?.location].find((place) => place && !isInside(place, residency))
    if (!abroad) continue
    const message = `${identity} handed it to ${to ?? next?.identity} in ${abroad}, outside the residency ${residency}.`
    return { code: 'residency-violation', message, stamp }
  }
  return undefined
}

/** Repeats the gateway's decision on a release, and returns the reason if the terms forbade it. */
export function againstTerms(
  terms: Terms,
  routing: RoutingContext,
  arrival: Arrival,
  trail: Trail,
  release: Release,
): Reason | undefined {
  const { to, location } = release
  const stamp = arrival.stamps.length
  // A restamp follows the current terms, but the envelope was admitted under older terms, so its label is not checked.
  const sender = arrival.type === 'restamped' ? undefined : peerIn(terms, arrival.from)
  const label = sender && labelFor(sender, trail.topic)
  const barrier =
    releaseBarrier(terms, routing, to, Math.max(arrival.at, release.stamp.at)) ??
    (label && loosensLabel(trail.policy, trail.ttlSeconds, label))
  if (barrier) {
    const message = `Released to ${to} against the terms of that day. ${barrier.message.split('. ')[0]}.`
    return { code: barrier.code, message, stamp }
  }
  const origin = arrival.stamps[0] as Stamp
  const isVouchedHere = sender && origin.stampedBy === arrival.gateway && origin.to !== undefined
  return (
    locationMismatch(terms, to, location, stamp) ??
    (isVouchedHere ? locationMismatch(terms, origin.identity, origin.location, 0) : undefined)
  )
}

function locationMismatch(terms: Terms, peer: string, stated: Place | undefined, stamp: number): Reason | undefined {
  const agreed = locationIn(terms, peer)
  if (stated === agreed) return undefined
  const message = `The stamp places ${peer} in ${stated}, but the settings of that day place it in ${agreed}.`
  return { code: 'location-mismatch', message, stamp }
}

/**
 * Whether the gateway admitted an envelope and wrongly released it to nobody. It must refuse what it can pass to
 * nobody, unless every destination has already had it. An envelope for one addressee may have no destination.
 */
export function isStranded(terms: Terms, routing: RoutingContext, arrival: Arrival, trail: Trail): boolean {
  if (arrival.releases.length > 0 || arrival.stamps.length === 0 || FORMATS[trail.format].addresseeIn) return false
  const routed = destinations(terms, routing)
  return routed.length === 0 || routed.some((peer) => !holds(trail, peer))
}
