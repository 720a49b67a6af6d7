// What entries say of calls. It is filed under the request's digest, so that a reply meets its request.
import type { CallRole } from '../../envelope/call.js'
import type { Trail } from '../../envelope/message.js'
import type { CallFailure } from '../../evidence/call-failure.js'
import type { CallOutcome } from '../../evidence/call-outcome.js'
import type { EntryOf } from '../../evidence/entry.js'
import { type RoutingContext, releaseBarrier, type Terms } from '../../terms/terms.js'
import type { Reason } from '../finding.js'
import type { Position } from '../spill.js'
import type { Arrival, Recorded } from './facts.js'

/** An entry for an envelope with the message id of a request or a reply. */
export interface CallEntry extends Recorded, Pick<Arrival, 'type' | 'digest' | 'header' | 'from' | 'code'> {
  role: CallRole
  request: string
  /** False where the gateway took it for an ordinary envelope, as release 0.1.0 does. */
  isCall: boolean
  origin: string
  /** How many stamps it came with. */
  distance: number
  to: string[]
  answers?: EntryOf<'admitted'>['answers']
}

export interface FailureEntry extends Recorded {
  role: 'failure'
  request: string
  failure: CallFailure
}

export type CallFact = CallEntry | FailureEntry

/** One call, as the ledger nearest to its asker has it. The request's own members are absent if no ledger has them. */
export interface Call extends CallOutcome {
  request: string
  reply?: string
  gateway: string
  at: number
  header?: Arrival['header']
  asker?: string
}

/** What the whole of a call shows about one of its envelopes, filed under that one's digest. */
export interface CallNote {
  digest: string
  role: CallRole
  call: Call
  /** Each call is counted with one envelope: its reply if it has one, and otherwise its request. */
  isCounted: boolean
  /** The gateways that took it as part of a call. */
  carriers: string[]
  /** For a request: the gateways that got a sound reply to it. */
  answeredAt: string[]
  /** For a reply: the gateways whose exports begin too late to hold its request. */
  uncheckedAt: string[]
  faults: (Position & { fault: Reason })[]
}

export function callEntryOf(
  { stamps, releases, withheld: _, ...arrival }: Arrival,
  call: Pick<CallEntry, 'role' | 'request' | 'isCall' | 'answers'>,
): CallEntry {
  const to = releases.map((release) => release.to)
  return { ...arrival, ...call, origin: stamps[0]?.identity ?? '', distance: stamps.length, to }
}

/**
 * Release 0.1.0 takes a call's ids for those of ordinary envelopes, and its terms have no route for calls. What it
 * admitted stays ordinary after an upgrade, when it is restamped or comes again.
 */
export function isTakenAsCall(
  entry: EntryOf<'admitted' | 'restamped'>,
  ordinary: RoutingContext,
  terms: Terms | undefined,
): boolean {
  if (entry.answers) return true
  if (!terms || !hasCallRoutes(terms)) return false
  const isFirst = entry.type === 'admitted' && !entry.repeat
  return isFirst || entry.releases.some(({ to }) => releaseBarrier(terms, ordinary, to, Date.parse(entry.at)))
}

export function hasCallRoutes(terms: Terms | undefined): boolean {
  return terms?.routes.some(({ calls }) => calls) ?? false
}

/** A reply that names no parent is filed alone. */
export function requestOf(role: CallRole, { digest, derivedFrom }: Trail): string {
  return role === 'reply' ? (derivedFrom ?? digest) : digest
}
