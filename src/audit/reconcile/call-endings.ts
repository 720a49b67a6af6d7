// What a call's note means for one envelope's history. An asker waits, and learns by its deadline that no reply came. So
// a request or a reply that got no further has ended its call, and is not lost without anyone knowing.
import { groupBy } from '../../base/collections.js'
import { type CallRole, callRoleOf } from '../../envelope/call.js'
import { callInWords } from '../../evidence/call-outcome.js'
import { type Doubt, type Notice, type Remark, shortfall } from '../finding.js'
import type { CallNote } from '../read/call-facts.js'
import { subjectOf } from '../read/facts.js'
import { positionKey } from '../spill.js'
import { LONGEST_CALL_MS } from './call-rules.js'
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

/** A request is parked under these after it has gone out to its service. */
const MAY_HAVE_ARRIVED = ['outcome-unknown', 'call-timeout']

/** Any digest can be named as a request, so a note counts only if the envelope's own id agrees. */
export function noteFor(history: History, notes: CallNote[]): CallNote | undefined {
  return notes.find(({ role }) => history.arrivals.length === 0 || role === callRoleIn(history))
}

/** By the envelope's own id. */
export function callRoleIn({ arrivals: [known] }: History): CallRole | undefined {
  return known && callRoleOf({ format: known.header.myelin ? 'myelin' : 'stamped', messageId: known.header.messageId })
}

/** For after the other checks, which must see a release that nobody took as one that may have been sent all the same. */
export function* concludeCall(history: History, note: CallNote, context: Context): Generator<Remark | Doubt> {
  yield* faultsOf(history, note)
  for (const gateway of note.uncheckedAt) yield requestMissing(gateway)
  for (const leg of history.legs)
    if (note.carriers.includes(leg.gateway) || arrivalsAt(history, leg.gateway).length === 0) endLeg(leg, note, context)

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

/** The asker of a call from before the export has learned its outcome by the deadline, so that is no loss. */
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
    `${gateway} took replies whose requests may lie before its export begins, so the audit cannot tell whether they were allowed. Ask for an export that begins at least ${LONGEST_CALL_MS / 60_000} minutes earlier, and name the period with --since.`,
  )
}

/** Nothing tries a parked request or reply again. */
function endLeg(leg: Leg, { answeredAt }: CallNote, context: Context): void {
  if (!isWaiting(leg) && !isGivenUp(leg)) return
  if (answeredAt.includes(leg.gateway)) leg.outcome = context.evidence.gateways.has(leg.to) ? 'confirmed' : 'delivered'
  else if (leg.outcome !== 'pending') {
    const wasGivenUp = leg.outcome
    leg.outcome = isKnownUntaken(leg, context) ? 'failed' : 'unknown'
    leg.code ??= wasGivenUp
  }
}

/** No entry records that something was sent, so the lack of an answer shows nothing, unless the recipient keeps a ledger. */
function isKnownUntaken({ to, code, parkedBy, first, latest, arrival }: Leg, { evidence, ledgers }: Context): boolean {
  const isBarredMidway = parkedBy === 'terms' && evidence.gateways.has(to)
  if (code !== undefined && !isBarredMidway) return !MAY_HAVE_ARRIVED.includes(code)
  return arrival !== undefined && ledgers.covers(to, first.at, Math.min(latest.at, arrival.header.policy.expires_at))
}
