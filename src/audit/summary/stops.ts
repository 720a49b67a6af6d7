// Counts the envelopes that gateways refused or withheld.
import { ensure, groupBy } from '../../base/collections.js'
import type { Arrival, Header } from '../read/facts.js'
import { type History, isAdmission, type Leg } from '../reconcile/history.js'
import { Counts, Examples } from './counts.js'

export interface Stop {
  action: 'refused' | 'withheld'
  gateway: string
  code: string
  envelopes: Examples
}

/** One refusal or withholding. `party` is the sender that was refused, or the peer that it was withheld from. */
type StopAt = Omit<Stop, 'envelopes'> & { party: string; at: number; header: Header }

export class StopSummary {
  readonly named = new Map<string, Stop>()
  /** Attempts, since the same envelope may have come many times. */
  readonly unnamed = new Counts<[gateway: string, from: string, code: string]>()

  /** Leaves out a refusal or withholding if the envelope got through later. */
  add(history: History): void {
    const { digest, arrivals, legs, answers } = history
    const admitters = new Set([
      ...arrivals.filter(isAdmission).map(({ gateway }) => gateway),
      ...legs.filter(({ outcome }) => outcome === 'confirmed').map(({ to }) => to),
    ])
    const stops = arrivals.flatMap((arrival) => stopsAt(arrival, admitters, legs))
    for (const [key, same] of groupBy(stops, ({ action, gateway, code }) => [action, gateway, code].join(' '))) {
      const { action, gateway, code, at, header } = same[0] as StopAt
      const { envelopes } = ensure(this.named, key, () => ({ action, gateway, code, envelopes: new Examples(50) }))
      envelopes.add({ at, digest, header, detail: [...new Set(same.map(({ party }) => party))].join(', ') })
    }
    // Uncount an unnamed refusal if the sender's receipt shows that it was of this envelope, which was admitted later.
    for (const { status, issuer, gateway, code = '' } of answers)
      if (status === 'refused' && admitters.has(issuer) && this.unnamed.get(issuer, gateway, code) > 0)
        this.unnamed.add([issuer, gateway, code], -1)
  }
}

function stopsAt(arrival: Arrival, admitters: Set<string>, legs: Leg[]): StopAt[] {
  const { type, gateway, from, at, header, code = '', withheld } = arrival
  if (type === 'refused' && admitters.has(gateway)) return []
  if (type === 'refused' && withheld.length === 0)
    return [{ action: 'refused', gateway, code, party: from, at, header }]
  return withheld
    .filter(({ peer }) => !legs.some((leg) => leg.gateway === gateway && leg.to === peer))
    .map((each) => ({ action: 'withheld', gateway, code: each.code, party: each.peer, at, header }))
}
