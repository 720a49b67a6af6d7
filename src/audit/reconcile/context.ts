// What the checks on an envelope's history share.
import type { Doubt, Reason, Remark, Subject } from '../finding.js'
import type { Evidence } from '../read/evidence.js'
import { type Arrival, subjectOf } from '../read/facts.js'
import type { History, Leg } from './history.js'
import type { Ledgers } from './ledgers.js'
import type { Rewrites } from './rewrites.js'
import type { UnnamedRefusals } from './unnamed-refusals.js'

export interface Context {
  evidence: Evidence
  ledgers: Ledgers
  rewrites: Rewrites
  unnamedRefusals: UnnamedRefusals
}

export type Check = (history: History, context: Context) => Iterable<Remark | Doubt>

/** Reports a fault, and marks the arrival so that its CSV rows show the fault. */
export function failArrival(arrival: Arrival, fault: Reason, about: Subject = subjectOf(arrival)): Remark {
  arrival.fault ??= fault.code
  return { position: arrival, about, fault }
}

/** Reports a fault, and marks the leg so that its CSV row shows the fault. */
export function failLeg(leg: Leg, fault: Reason): Remark {
  leg.fault ??= fault.code
  return { ...legAsSubject(leg), fault }
}

export function legAsSubject({ first, arrival, release }: Leg): Remark {
  return { position: first, about: arrival && subjectOf(arrival, release) }
}
