// Decides which erasure requests a gateway was obliged to carry out.
import { SKEW_MS } from '../../base/time.js'
import { ALL_TIME } from '../period.js'
import type { Arrival, Ask, Recorded } from '../read/facts.js'
import { arrivalsAt, type History, headerFor } from './history.js'
import type { Ledgers } from './ledgers.js'

export function asksAt({ requests }: History, gateway: string): Ask[] {
  return requests.filter((fact): fact is Ask => fact.type === 'erasure-asked' && fact.gateway === gateway)
}

export function bindingAsksAt(history: History, gateway: string, ledgers: Ledgers): Ask[] {
  return asksAt(history, gateway).filter((ask) => isBinding(ask, history, ledgers))
}

/**
 * Whether the gateway was right to act on a request. If it has forgotten the envelope, it cannot check the requester.
 */
export function isJustified(ask: Ask, history: History, ledgers: Ledgers): boolean {
  return ask.forgotten === true || isBinding(ask, history, ledgers)
}

/**
 * A request can arrive before its envelope, so a gateway may record a request from anyone. The request is binding only
 * if the requester was an earlier holder of the envelope, or is its publisher or the gateway's operator.
 */
export function isBinding(ask: Ask, history: History, ledgers: Ledgers): boolean {
  const { gateway, by, hasRequest, isByGateway, through = [] } = ask
  const taken = acceptedAt(history, gateway)
  if (ask.isCarried || by === gateway || taken.length === 0 || !hasFullHistory(ask, history, ledgers)) return true
  // Whom an envelope was about is erased with its content, so only the request's signature can be checked.
  if (ask.forSubject) return true
  if (hasRequest) return taken.some((arrival) => [by, ...through].every((holder) => passedThrough([arrival], holder)))
  // Only the operator and the publisher need not sign.
  return taken.some(({ stamps, from }) => stamps[0]?.identity === by || (from === by && !isByGateway))
}

export function acceptedAt(history: History, gateway: string): Arrival[] {
  return arrivalsAt(history, gateway).filter(({ type }) => type !== 'refused')
}

export function passedThrough(arrivals: Arrival[], holder: string): boolean {
  return arrivals.some(({ from, stamps }) => from === holder || stamps.some(({ identity }) => identity === holder))
}

/** Whether the exports have everything that the gateway recorded about the envelope before this entry. */
export function hasFullHistory(entry: Recorded, history: History, ledgers: Ledgers): boolean {
  return reachesAdmission(entry, history, ledgers) || ledgers.covers(entry.gateway, earliestOf(history), entry.at)
}

/** Whether an entry's run goes back to the envelope's first admission, or to the start of the ledger. */
export function reachesAdmission(entry: Recorded, history: History, ledgers: Ledgers): boolean {
  const run = ledgers.runOf(entry)
  return (
    run?.first.firstSeq === 1 ||
    arrivalsAt(history, entry.gateway).some((each) => each.type === 'admitted' && ledgers.runOf(each) === run)
  )
}

/** No gateway can have had the envelope before this. */
export function earliestOf(history: History): number {
  return (headerFor(history)?.publishedAt ?? ALL_TIME.since) - SKEW_MS
}
