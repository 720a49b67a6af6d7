// Counts the envelopes that gateways refused or withheld.

import type { Sql } from '../../base/sql.js'
import type { Arrival } from '../read/facts.js'
import { type History, isAdmission, type Leg } from '../reconcile/history.js'
import { reasonInWords } from '../words.js'
import { Cases, Counts } from './counts.js'

/** One refusal or withholding. `action` names the sender that was refused, or the peer that it was withheld from. */
interface Stop {
  arrival: Arrival
  action: string
  code: string
}

export class StopSummary {
  readonly named = new Counts<[gateway: string, action: string, code: string]>()
  readonly cases: Cases
  /** Attempts, since the same envelope may have come many times. */
  readonly unnamed = new Counts<[gateway: string, from: string, code: string]>()

  constructor(sql: Sql) {
    this.cases = new Cases(sql, 'stopped')
  }

  /** Leaves out a refusal or withholding if the envelope got through later. */
  add(history: History): void {
    const { digest, arrivals, legs, answers } = history
    const admitters = new Set([
      ...arrivals.filter(isAdmission).map(({ gateway }) => gateway),
      ...legs.filter(({ outcome }) => outcome === 'confirmed').map(({ to }) => to),
    ])
    const stops = arrivals.flatMap((arrival) => stopsAt(arrival, admitters, legs))
    this.named.addOnce(stops.map(({ arrival, action, code }) => [arrival.gateway, action, code]))
    if (stops[0]) {
      const { arrival } = stops[0]
      const words = stops.map(({ arrival, action, code }) => `${arrival.gateway} ${action}: ${reasonInWords(code)}`)
      this.cases.add(arrival, {
        at: arrival.at,
        digest,
        header: arrival.header,
        detail: [...new Set(words)].join('. '),
      })
    }
    // A receipt may show that an unnamed refusal was of this envelope. If that was admitted later, subtract the refusal.
    for (const { status, issuer, gateway, code = '' } of answers)
      if (status === 'refused' && admitters.has(issuer) && this.unnamed.get(issuer, gateway, code) > 0)
        this.unnamed.add([issuer, gateway, code], -1)
  }
}

function stopsAt(arrival: Arrival, admitters: Set<string>, legs: Leg[]): Stop[] {
  const { type, gateway, from, code = '', withheld } = arrival
  if (type === 'refused' && admitters.has(gateway)) return []
  if (type === 'refused' && withheld.length === 0) return [{ arrival, action: `refused it from ${from}`, code }]
  return withheld
    .filter(({ peer }) => !legs.some((leg) => leg.gateway === gateway && leg.to === peer))
    .map((each) => ({ arrival, action: `withheld it from ${each.peer}`, code: each.code }))
}
