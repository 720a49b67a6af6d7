import type { Place } from '../../sovereignty/places.js'
import {
  arrivalsAt,
  type History,
  hasEndedCall,
  isCancelled,
  isLost,
  isUnaccountedFor,
  isWaiting,
  type Leg,
} from '../reconcile/history.js'
import { distinctArrivals } from '../rows.js'

export type FlowKind = 'failed' | 'lost' | 'waiting' | 'arrived' | 'withheld' | 'untaken' | 'unknown' | 'cancelled'

export type Flow = [from: string, fromPlace: Place, to: string, toPlace: Place, FlowKind]

export function* flowsOf(history: History): Generator<Flow> {
  for (const { type, gateway, place = '', from, stamps, withheld, fault } of distinctArrivals(history)) {
    const last = stamps.at(-1)
    if (type === 'saved') yield [gateway, place, last?.to ?? '', last?.toLocation ?? '', fault ? 'failed' : 'arrived']
    // If the sender's ledger has this release, the loop over the legs below counts it.
    else if (
      !history.legs.some((leg) => leg.release && leg.gateway === from && leg.to === gateway) &&
      (type !== 'refused' || fault) &&
      type !== 'restamped'
    )
      yield [from, last?.location ?? '', gateway, place, type === 'refused' ? 'failed' : 'arrived']
    for (const { peer, location = '' } of withheld) yield [gateway, place, peer, location, 'withheld']
  }
  for (const leg of history.legs) {
    const kind = flowKindOf(leg, history)
    if (kind && leg.arrival) yield [leg.gateway, leg.arrival.place ?? '', leg.to, leg.location ?? '', kind]
  }
}

function flowKindOf(leg: Leg, history: History): FlowKind | undefined {
  const wasAbroad = arrivalsAt(history, leg.to).some(
    ({ from, fault }) => from === leg.gateway && fault === 'residency-violation',
  )
  if (leg.fault || wasAbroad) return 'failed'
  if (isLost(leg)) return 'lost'
  if (isCancelled(leg)) return 'cancelled'
  if (hasEndedCall(leg)) return leg.outcome === 'unknown' ? 'unknown' : 'untaken'
  if (isWaiting(leg) || isUnaccountedFor(leg)) return 'waiting'
  return leg.outcome === 'replaced' ? undefined : 'arrived'
}
