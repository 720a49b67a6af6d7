// What ledger entries say about calls. Facts are filed by the request's digest, so a reply is read with its request.

import type { CallRole } from '../../envelope/call.js'
import type { Trail } from '../../envelope/message.js'
import type { CallFailure } from '../../evidence/call-failure.js'
import type { CallOutcome, StreamSize } from '../../evidence/call-outcome.js'
import type { EntryOf } from '../../evidence/entry.js'
import { type RoutingContext, releaseBarrier, type Terms } from '../../terms/terms.js'
import type { Reason } from '../finding.js'
import type { Position } from '../spill.js'
import type { Arrival, Recorded } from './facts.js'

/** An entry for an envelope with the message id of a request or a reply. */
export interface CallEntry extends Recorded, Pick<Arrival, 'type' | 'digest' | 'header' | 'from' | 'code'> {
  role: CallRole
  request: string
  /** False if the gateway treated it as an ordinary envelope, as release 0.1.0 does. */
  isCall: boolean
  origin: string
  /** How many stamps the envelope had when it arrived. */
  distance: number
  to: string[]
  answers?: EntryOf<'admitted'>['answers']
  tool?: string
}

export interface FailureEntry extends Recorded {
  role: 'failure'
  request: string
  failure: CallFailure
}

export interface StreamEntry extends Recorded {
  role: 'stream'
  request: string
  size: StreamSize
}

export type CallFact = CallEntry | FailureEntry | StreamEntry

/**
 * One call, as recorded by the gateway nearest to its caller. `header` and `caller` are absent if no ledger has the
 * request.
 */
export interface Call extends CallOutcome {
  request: string
  /** The reply's digest, or that of its furthest piece. */
  reply?: string
  /** The tool that a route's rules allowed it to call. */
  tool?: string
  gateway: string
  at: number
  header?: Arrival['header']
  caller?: string
}

/** What a call's records show about its request or its reply. The note is filed under that envelope's digest. */
export interface CallNote {
  digest: string
  role: CallRole
  call: Call
  /** Each call is counted with one envelope: its reply if it has one, and otherwise its request. */
  isCounted: boolean
  /** The gateways that handled the envelope as part of a call. */
  handledBy: string[]
  /** For a request: the gateways that received a valid reply to it. */
  answeredAt: string[]
  /** For a reply: the gateways whose exports begin too late to hold its request. */
  uncheckedAt: string[]
  faults: (Position & { fault: Reason })[]
}

export function callEntryOf(
  { stamps, releases, withheld: _, ...arrival }: Arrival,
  call: Pick<CallEntry, 'role' | 'request' | 'isCall' | 'answers' | 'tool'>,
): CallEntry {
  const to = releases.map((release) => release.to)
  return { ...arrival, ...call, origin: stamps[0]?.identity ?? '', distance: stamps.length, to }
}

/**
 * Whether the gateway treated the envelope as part of a call. Release 0.1.0 treats requests and replies as ordinary
 * envelopes, and its terms have no route for calls. An envelope that it admitted stays ordinary after an upgrade, even
 * if it is restamped or arrives again.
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

/** The digest of the call's request. A reply that names no parent is filed under its own digest. */
export function requestOf(role: CallRole, { digest, derivedFrom }: Trail): string {
  return role === 'reply' ? (derivedFrom ?? digest) : digest
}
