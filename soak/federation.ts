// Who takes part in a run, how they are linked, and what flows between them.
import type { Policy, Reader } from '../simulator/model/policy.js'

export const [ACME, GLOBEX, INITECH] = ['acme.gateway', 'globex.gateway', 'initech.gateway']
export const WEBHOOK = 'acme.erp'

export const GATEWAYS: Record<string, Reader> = {
  [ACME]: { location: 'DE', clearance: 'confidential', model: 'none' },
  [GLOBEX]: { location: 'FR', clearance: 'confidential', model: 'none' },
  [INITECH]: { location: 'US', clearance: 'internal', model: 'none' },
}

/** Each organisation's reader may have all that its gateway may, so that no envelope is refused for having nowhere to go. */
export const RECIPIENTS: Record<string, Reader> = {
  'acme.reader': { location: 'DE', clearance: 'restricted', model: 'none' },
  'acme.intern': { location: 'DE', clearance: 'public', model: 'frontier' },
  [WEBHOOK]: { location: 'DE', clearance: 'confidential', model: 'local' },
  'globex.reader': { location: 'FR', clearance: 'restricted', model: 'none' },
  'globex.branch': { location: 'US', clearance: 'confidential', model: 'frontier' },
  'initech.reader': { location: 'US', clearance: 'restricted', model: 'none' },
}

export const LINKS: { from: string; to: string; by: 'push' | 'pull' }[] = [
  { from: ACME, to: GLOBEX, by: 'push' },
  { from: ACME, to: INITECH, by: 'pull' },
  { from: GLOBEX, to: ACME, by: 'pull' },
  { from: GLOBEX, to: INITECH, by: 'push' },
  { from: INITECH, to: ACME, by: 'push' },
]

export interface Flow {
  publisher: string
  topics: string[]
  /** The gateways that its routes lead through, the publisher's own first. */
  way: string[]
  /** The hubs that it is routed to, whatever its policy. */
  hubs: string[]
  /** How many envelopes in a hundred. */
  share: number
}

const READERS = ['acme.reader', 'globex.reader', 'initech.reader']

export const FLOWS: Flow[] = [
  {
    publisher: 'acme.hub',
    topics: ['trades.executed', 'trades.cancelled', 'trades.settled'],
    way: [ACME, GLOBEX, INITECH],
    hubs: [...READERS, 'acme.intern', 'globex.branch'],
    share: 47,
  },
  {
    publisher: 'acme.billing',
    topics: ['invoices.sent', 'invoices.paid'],
    way: [ACME, INITECH],
    hubs: ['acme.reader', WEBHOOK, 'initech.reader'],
    share: 3,
  },
  {
    publisher: 'globex.hub',
    topics: ['orders.placed', 'orders.shipped'],
    way: [GLOBEX, ACME, INITECH],
    hubs: [...READERS, 'acme.intern', 'globex.branch'],
    share: 30,
  },
  {
    publisher: 'initech.hub',
    topics: ['quotes.bid', 'quotes.ask'],
    way: [INITECH, ACME, GLOBEX],
    hubs: READERS,
    share: 20,
  },
]

/** Every topic carries all of these, apart from those that its publisher's own gateway may not hold. */
export const POLICIES: [weight: number, Policy][] = [
  [2, { classification: 'public', residency: 'any', model_class: 'frontier-ok' }],
  [1, { classification: 'internal', residency: 'any', model_class: 'local-only' }],
  [1, { classification: 'confidential', residency: 'any', model_class: 'none' }],
  [1, { classification: 'public', residency: 'EU', model_class: 'frontier-ok' }],
  [1, { classification: 'confidential', residency: 'EU', model_class: 'local-only' }],
  [5, { classification: 'restricted', residency: 'EU', model_class: 'none' }],
  [3, { classification: 'internal', residency: 'DE', model_class: 'frontier-ok' }],
  [5, { classification: 'internal', residency: 'US', model_class: 'frontier-ok' }],
]

export function gatewayOf(hub: string): string {
  return hub.replace(/\..*/, '.gateway')
}

export function readerOf(party: string): Reader {
  return (GATEWAYS[party] ?? RECIPIENTS[party]) as Reader
}

/** A hub's token. Nothing in a run listens beyond loopback. */
export function tokenOf(hub: string): string {
  return `token-of-${hub}`
}
