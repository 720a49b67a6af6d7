// The run's own record of what was published, where it should go, and where it was seen.
import type { Policy } from './policy.js'

export interface Planned {
  publisher: string
  topic: string
  policy: Policy
  /** The hubs and further gateways that must get it. Nobody else may. */
  due: string[]
  /** Those that it is routed to, and that its policy keeps it from. */
  barred: string[]
}

export class Book<Envelope extends Planned = Planned> {
  readonly accepted = new Set<number>()
  /** For each hub what it was handed, and for each gateway what a link's wire carried to it, by first arrival. */
  readonly arrivals = new Map<string, Set<number>>()
  /** For each log, export and file of the database, the payloads in it. */
  readonly copies = new Map<string, Set<number>>()
  /** When something was last accepted, or arrived for the first time. */
  advancedAt = performance.now()

  /** An envelope's number is its index, and each publisher sends its own in that order. */
  constructor(readonly envelopes: Envelope[]) {}

  accept(number: number): void {
    this.accepted.add(number)
    this.advancedAt = performance.now()
  }

  arrive(party: string, number: number): void {
    if (note(this.arrivals, party, number)) this.advancedAt = performance.now()
  }

  findCopy(place: string, number: number): void {
    note(this.copies, place, number)
  }
}

/** Returns whether it is news. */
function note(sets: Map<string, Set<number>>, name: string, number: number): boolean {
  const set = sets.get(name) ?? new Set()
  sets.set(name, set)
  return set.size < set.add(number).size
}
