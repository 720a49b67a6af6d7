// Terms and stamps state where another party is. That is only their writer's claim, and the party's card overrides it.
import type { Key, Trust } from '../../chain/trust.js'
import { keysInUse, placeAt } from '../../chain/whereabouts.js'
import { isInside, type Place } from '../../sovereignty/places.js'
import type { Residency } from '../../sovereignty/residency.js'
import { peerIn, type Terms } from '../../terms/terms.js'
import type { Notice, Reason } from '../finding.js'

interface StatedPlace {
  peer: string
  stated: Place
  at: number
}

/**
 * Reports a peer that is placed where it has never had a key. A former location is not a fault, because a partner may
 * learn of a move late. Nor is any location at a time that the peer's card does not cover.
 */
export function falsePlace({ peer, stated, at }: StatedPlace, trust: Trust, residency = 'any'): Reason | undefined {
  const keys = trust.keys(peer)
  if (keys.some(({ location }) => isInside(location, stated))) return undefined
  const actual = placeAt(keys, at)
  if (!actual) return undefined
  const problem = `${peer} is placed in ${stated}, but its card has it in ${actual}`
  return isInside(actual, residency)
    ? { code: 'location-mismatch', message: `${problem}, and never there. Ask the gateway why.` }
    : { code: 'residency-violation', message: `${problem}, outside the residency ${residency}.` }
}

export function stalePlace({ peer, stated, at }: StatedPlace, trust: Trust): Notice | undefined {
  const actual = placeAt(trust.keys(peer), at)
  if (!actual || isInside(actual, stated)) return undefined
  return {
    code: 'location-stale',
    message: `${peer} is placed in ${stated}, but by its card it was in ${actual} then.`,
  }
}

export function abroadAt(keys: Key[], at: number, residency: Residency): Place | undefined {
  const place = placeAt(keys, at)
  return place && !isInside(place, residency) ? place : undefined
}

export function hasNoKeyInside(keys: Key[], at: number, residency: Residency): boolean {
  return !keysInUse(keys, at).some(({ location }) => isInside(location, residency))
}

export function locationIn(terms: Terms | undefined, peer: string): Place | undefined {
  return terms && peerIn(terms, peer)?.location
}
