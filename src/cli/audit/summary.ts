// The rows added up, for the terminal's last lines and for the report.
import { organisationOf } from '../../chain/identity.js'
import { isInside } from '../../sovereignty/places.js'
import type { Finding } from './finding.js'
import type { Row } from './rows.js'

const MAX_KEPT = 200

/** Counts findings, and keeps the first few of each sort to show. */
export class Tally {
  records = 0
  failed = 0
  noticed = 0
  readonly failures: Finding[] = []
  readonly notices: Finding[] = []
  readonly noticeCodes = new Counts<[code: string]>()

  add(finding: Finding): void {
    if (finding.kind !== 'reconciliation') this.records++
    if (finding.notice) this.noticeCodes.add([finding.notice.code])
    if (finding.fault && this.failed++ < MAX_KEPT) this.failures.push(finding)
    else if (!finding.fault && finding.notice && this.noticed++ < MAX_KEPT) this.notices.push(finding)
  }
}

/** Counts under keys of several parts, largest first. */
export class Counts<Key extends string[]> {
  readonly #counts = new Map<string, number>()

  add(key: Key, count = 1): void {
    const name = key.join('\n')
    this.#counts.set(name, (this.#counts.get(name) ?? 0) + count)
  }

  get(...key: Key): number {
    return this.#counts.get(key.join('\n')) ?? 0
  }

  get entries(): [Key, number][] {
    return [...this.#counts]
      .map(([name, count]): [Key, number] => [name.split('\n') as Key, count])
      .sort((a, b) => b[1] - a[1])
  }
}

export type FlowKind = 'sent' | 'withheld' | 'failed'

export class Summary {
  released = 0
  /** Releases to, or from, a place outside the envelope's residency. */
  abroad = 0
  readonly outcomes = new Counts<[outcome: Row['outcome']]>()
  readonly releases = new Counts<[residency: string, to: string, location: string]>()
  readonly arrivals = new Counts<[residency: string, to: string, location: string]>()
  readonly stops = new Counts<[action: 'refused' | 'withheld', code: string, gateway: string, party: string]>()
  readonly flows = new Counts<[from: string, to: string, kind: FlowKind]>()

  /** `audited` are the gateways whose own ledger is at hand, and so tells what they sent. */
  constructor(rows: Iterable<Row>, audited: Set<string>) {
    let previous: Row | undefined
    for (const row of rows) {
      const { gateway, from, to = '', to_location = '', outcome, code = '', residency = '', count } = row
      const here = party(gateway, row.gateway_location)
      const isNewArrival = row.digest !== previous?.digest || row.gateway !== previous?.gateway
      if (
        from &&
        isNewArrival &&
        outcome !== 'refused' &&
        !audited.has(from) &&
        party(from, row.from_location) !== here
      )
        this.flows.add([party(from, row.from_location), here, 'sent'])
      previous = row

      if (outcome === 'refused' || outcome === 'withheld') this.stops.add([outcome, code, gateway, to || from], count)
      if (outcome === 'refused' || outcome === 'accepted') continue
      if (to)
        this.flows.add([
          here,
          party(to, to_location),
          !row.ok ? 'failed' : outcome === 'withheld' ? 'withheld' : 'sent',
        ])
      if (outcome === 'withheld') continue
      this.released++
      this.outcomes.add([outcome])
      this.releases.add([residency, to, to_location])
      if (['confirmed', 'delivered', 'saved'].includes(outcome)) this.arrivals.add([residency, to, to_location])
      if (
        [row.from_location, row.gateway_location, to_location].some(
          (place) => place && place !== '?' && !isInside(place, residency),
        )
      )
        this.abroad++
    }
  }
}

function party(identity: string, location = ''): string {
  return `${organisationOf(identity)?.slice(0, -2) ?? identity}\t${location}`
}
