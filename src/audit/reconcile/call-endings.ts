// Applies a call's outcome to the history of its request or reply. The caller learns by its deadline that no reply
// came. So an undelivered request or reply counts as a failed call, and not as a lost envelope.

import { groupBy } from '../../base/collections.js'
import type { CallRole } from '../../envelope/call.js'
import { callInWords } from '../../evidence/call-outcome.js'
import { type Doubt, type Notice, type Remark, shortfall } from '../finding.js'
import type { CallNote } from '../read/call-facts.js'
import { subjectOf } from '../read/facts.js'
import { positionKey } from '../spill.js'
import { LONGEST_CALL_MS, LONGEST_STREAM_MS } from './call-rules.js'
import { type Context, failArrival } from './context.js'
import {
  arrivalsAt,
  type History,
  hasArrived,
  hasEndedCall,
  isCancelled,
  isGivenUp,
  isWaiting,
  type Leg,
} from './history.js'

/** A request that is parked with one of these codes had already been sent to its service. */
const MAY_HAVE_ARRIVED = ['outcome-unknown', 'call-timeout']

/** A reply can name any digest as its request, so a note counts only if the envelope's own message id has that role. */
export function noteFor(history: History, notes: CallNote[]): CallNote | undefined {
  return notes.find(({ role }) => history.arrivals.length === 0 || role === callRoleIn(history))
}

/** The envelope's role in a call, according to its message id. */
export function callRoleIn({ arrivals: [known] }: History): CallRole | undefined {
  return known?.header.callRole
}

/** Run this after the other checks. They must still treat an unconfirmed release as one that may have been sent. */
export function* concludeCall(history: History, note: CallNote, context: Context): Generator<Remark | Doubt> {
  yield* faultsOf(history, note)
  for (const gateway of note.uncheckedAt) yield requestMissing(gateway)
  for (const leg of history.legs)
    if (note.handledBy.includes(leg.gateway) || arrivalsAt(history, leg.gateway).length === 0)
      endLeg(leg, note, context)

  const { call } = note
  const back = note.role === 'reply' ? history.legs.filter(({ gateway }) => gateway === call.gateway) : []
  if (call.state === 'answered' && back.length > 0 && !back.some(hasArrived))
    call.state = back.some(hasEndedCall) || back.some(isCancelled) ? 'uncollected' : 'waiting'

  const [arrival] = arrivalsAt(history, call.gateway)
  const position = arrival ?? history.legs[0]?.first
  if (!note.isCounted || !position || call.state === 'answered' || call.state === 'waiting') return
  const notice: Notice = { code: `call-${call.state}`, message: callInWords(call) }
  yield { position, about: arrival && subjectOf(arrival), notice }
}

/** A call from before the export is not a loss either, because its caller learned the outcome by the deadline. */
export function endCarriedCalls({ legs }: History): void {
  for (const leg of legs)
    if (leg.first.type === 'carried' && leg.first.call && (isWaiting(leg) || isGivenUp(leg))) leg.outcome = 'unknown'
}

function* faultsOf({ arrivals, legs }: History, { faults }: CallNote): Generator<Remark> {
  const byLine = groupBy(faults, positionKey)
  for (const arrival of arrivals)
    for (const { fault } of byLine.get(positionKey(arrival)) ?? []) {
      for (const leg of legs) if (leg.arrival === arrival) leg.fault ??= fault.code
      yield failArrival(arrival, fault, subjectOf(arrival, arrival.releases.at(-1)))
    }
}

function requestMissing(gateway: string): Doubt {
  return shortfall(
    'request-missing',
    `${gateway} took replies whose requests may lie before its export begins, so the audit cannot tell whether they were allowed. Ask for an export that begins at least ${LONGEST_CALL_MS / 60_000} minutes earlier, or ${LONGEST_STREAM_MS / 60_000} for streamed replies, and name the period with --since.`,
  )
}

/** A parked request or reply is never retried, so parking ends its leg. */
function endLeg(leg: Leg, { answeredAt }: CallNote, context: Context): void {
  if (!isWaiting(leg) && !isGivenUp(leg)) return
  if (answeredAt.includes(leg.gateway)) leg.outcome = context.evidence.gateways.has(leg.to) ? 'confirmed' : 'delivered'
  else if (leg.outcome !== 'pending') {
    const wasGivenUp = leg.outcome
    leg.outcome = isKnownUnaccepted(leg, context) ? 'failed' : 'unknown'
    leg.code ??= wasGivenUp
  }
}

/**
 * Whether the recipient certainly did not accept it. No entry records a send, so a missing response proves nothing
 * unless the recipient's ledger covers that time.
 */
function isKnownUnaccepted(
  { to, code, parkedBy, first, latest, arrival }: Leg,
  { evidence, ledgers }: Context,
): boolean {
  const isBarredMidway = parkedBy === 'terms' && evidence.gateways.has(to)
  if (code !== undefined && !isBarredMidway) return !MAY_HAVE_ARRIVED.includes(code)
  return arrival !== undefined && ledgers.covers(to, first.at, Math.min(latest.at, arrival.header.policy.expires_at))
}
