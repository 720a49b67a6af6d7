// Where an envelope must go, and where it must not.
import type { Planned } from './book.js'
import { allows, type Policy, type Reader } from './policy.js'

export interface Way {
  /** The gateways that its routes lead through, the publisher's own first. */
  way: string[]
  /** The hubs that it is routed to, whatever its policy. */
  hubs: string[]
}

/** An identity is ORGANISATION.NAME. */
export function gatewayOf(party: string): string {
  return party.replace(/\..*/, '.gateway')
}

/** The parties to which one gateway's routes lead. */
export function nextFrom({ way, hubs }: Way, gateway: string): string[] {
  const index = way.indexOf(gateway)
  return [...hubs.filter((hub) => gatewayOf(hub) === gateway), ...way.slice(index + 1, index + 2)]
}

export function destinations(
  flow: Way,
  policy: Policy,
  readerOf: (party: string) => Reader,
): Pick<Planned, 'due' | 'barred'> {
  const [due, barred]: [string[], string[]] = [[], []]
  for (const [index, gateway] of flow.way.entries()) {
    if (index > 0 && !due.includes(gateway)) break
    for (const to of nextFrom(flow, gateway)) (allows(policy, readerOf(to)) ? due : barred).push(to)
  }
  return { due, barred }
}

/** The gateways through which an envelope reaches a party, and then that party. */
export function pathTo({ way }: Way, party: string): string[] {
  const gateways = way.slice(0, way.indexOf(gatewayOf(party)) + 1)
  return gateways.includes(party) ? gateways : [...gateways, party]
}
