// The decisions in the evidence, one row for each envelope and destination, in the order of the input.

import { addIfNew } from '../base/collections.js'
import { isoTime } from '../base/time.js'
import type { CallRole } from '../envelope/call.js'
import type { CallState } from '../evidence/call-outcome.js'
import { csvLines } from './csv.js'
import { isWithin } from './period.js'
import type { CallNote } from './read/call-facts.js'
import type { Arrival, Header, Recorded, Stamp } from './read/facts.js'
import type { Context } from './reconcile/context.js'
import { type Examined, examineEnvelopes } from './reconcile/examine.js'
import {
  type History,
  hasArrived,
  hasEndedCall,
  headerFor,
  isCancelled,
  isGivenUp,
  isWaiting,
  type Leg,
  type Outcome,
} from './reconcile/history.js'
import { wasSealed } from './reconcile/seals.js'
import { type Selection, selectedPeriod, selectsHeader } from './selection.js'
import { InputOrder, type Position } from './spill.js'

export interface Row {
  time: string
  gateway: string
  gateway_location?: string
  from?: string
  from_location?: string
  to?: string
  to_location?: string
  outcome: Outcome | 'withheld' | 'refused' | 'accepted' | 'saved'
  code?: string
  count: number
  ok: boolean
  /** The members from here to `sealed` come from the envelope, and may be absent if the evidence does not have it. */
  message_id?: string
  topic?: string
  classification?: string
  residency?: string
  model_class?: string
  digest?: string
  sealed?: true
  /** The rest is for calls. A request's rows and its reply's share `request_digest`. */
  call?: CallRole
  request_digest?: string
  reply_digest?: string
  /** Why the call has no reply, if a gateway says. */
  call_failure?: string
  /** How the call ended, the tool that a route's rules allowed it, and the size of its reply if that was streamed. */
  call_state?: CallState
  call_tool?: string
  stream_pieces?: number
  stream_bytes?: number
}

const COLUMNS: (keyof Row)[] = [
  'time',
  'gateway',
  'gateway_location',
  'from',
  'from_location',
  'to',
  'to_location',
  'outcome',
  'code',
  'count',
  'ok',
  'message_id',
  'topic',
  'classification',
  'residency',
  'model_class',
  'digest',
  'call',
  'request_digest',
  'reply_digest',
  'call_failure',
  'sealed',
  'call_state',
  'call_tool',
  'stream_pieces',
  'stream_bytes',
]

/** One row's own cells. */
type Decision = Pick<Row, 'to' | 'to_location' | 'outcome' | 'code'> & { fault?: string }

/** `hasFailed` says whether a line failed a check in another envelope's history, as a loosened derivative does. */
export function collectRows(
  context: Context,
  selection: Selection,
  hasFailed: (position: Position) => boolean,
): Iterable<Row> {
  const { evidence, ledgers } = context
  const rows = new InputOrder<Row>(evidence.sql, 'rows')
  const period = selectedPeriod(selection)
  const add = (source: Recorded, header: Header | undefined, row: Row): void => {
    if (selectsHeader(selection, header) && isWithin(ledgers.dateOf(source), period))
      rows.add(source, hasFailed(source) ? { ...row, ok: false } : row)
  }
  for (const examined of examineEnvelopes(context)) for (const each of rowsOf(examined)) add(...each)
  for (const refusal of evidence.unnamedRefusals) {
    const { at, gateway, place, from, code, count } = refusal
    const row = {
      time: isoTime(at),
      gateway,
      gateway_location: place,
      from,
      code,
      count,
      ok: !ledgers.isBroken(refusal),
    }
    if (!ledgers.isRepeat(refusal)) add(refusal, undefined, { ...row, outcome: 'refused' })
  }
  return rows
}

function* rowsOf({ history, note, isUntrusted }: Examined): Generator<[Recorded, Header | undefined, Row]> {
  const rowFor = ({ at, gateway }: Recorded, header: Header | undefined, { fault, ...decision }: Decision): Row => ({
    time: isoTime(at),
    gateway,
    ...decision,
    code: fault ?? decision.code,
    count: 1,
    ok: !fault && !isUntrusted,
    message_id: header?.messageId,
    topic: header?.topic,
    classification: header?.policy.classification,
    residency: header?.policy.residency,
    model_class: header?.policy.model_class,
    digest: history.digest,
    sealed: wasSealed(history) || undefined,
    ...(note && callCells(note)),
  })
  for (const arrival of distinctArrivals(history)) {
    const { header, from, place, stamps } = arrival
    const from_location = stamps.findLast(({ identity }) => identity === from)?.location
    for (const decision of decisionsOf(arrival, history))
      yield [arrival, header, { ...rowFor(arrival, header, decision), gateway_location: place, from, from_location }]
  }
  // Add the releases from before the exports. Otherwise a loss that spans two periods would appear in neither.
  for (const leg of history.legs.filter(
    (each) =>
      !each.release &&
      (isGivenUp(each) || (each.first.isCarried && isWaiting(each)) || isCancelled(each) || hasEndedCall(each)),
  )) {
    const header = headerFor(history, leg.gateway)
    yield [leg.latest, header, rowFor(leg.latest, header, decisionOf(leg))]
  }
}

function callCells({ role, digest, call: { request, reply, state, failure, tool, streamed } }: CallNote): Partial<Row> {
  return {
    call: role,
    request_digest: request,
    reply_digest: role === 'reply' ? digest : reply,
    call_failure: failure?.code ?? (state === 'timed-out' ? 'call-timeout' : undefined),
    call_state: state,
    call_tool: tool,
    stream_pieces: streamed?.pieces,
    stream_bytes: streamed?.bytes,
  }
}

/** Omits a saved hop that a ledger or an earlier file already has, and a refusal that repeats an earlier refusal. */
export function distinctArrivals({ arrivals, legs }: History): Arrival[] {
  if (arrivals.length === 1) return arrivals
  const seen = new Set(legs.map(({ release }) => release?.stamp.signature))
  return arrivals.filter(({ type, gateway, from, place, code, stamps, fault }) => {
    if (type !== 'refused' && (type !== 'saved' || fault)) return true
    const key = type === 'saved' ? stamps.at(-1)?.signature : [gateway, from, place, code].join(' ')
    return addIfNew(seen, key)
  })
}

function decisionsOf(arrival: Arrival, { legs }: History): Decision[] {
  const { type, code, fault, withheld, stamps } = arrival
  if (type === 'saved') {
    const { to, toLocation } = stamps.at(-1) as Stamp
    return [{ to, to_location: toLocation, outcome: 'saved', fault }]
  }
  const released = legs.filter((leg) => leg.arrival === arrival)
  // A fault in one release does not mark the other releases.
  const shared = arrival.releases.some((release) => release.fault) ? undefined : fault
  const decisions: Decision[] = [
    ...withheld.map(
      ({ peer, location, code }): Decision => ({
        to: peer,
        to_location: location,
        outcome: 'withheld',
        code,
        fault: released.length === 0 ? fault : undefined,
      }),
    ),
    ...released.map((leg) => ({ ...decisionOf(leg), fault: leg.fault ?? shared })),
  ]
  if (decisions.length > 0) return decisions
  return [{ outcome: type === 'refused' ? 'refused' : 'accepted', code: type === 'repeat' ? 'repeat' : code, fault }]
}

function decisionOf(leg: Leg): Decision {
  const { to, location, outcome, code, fault } = leg
  return { to, to_location: location, outcome, code: hasArrived(leg) ? undefined : code, fault }
}

export function rowsCsv(rows: Iterable<Row>): Iterable<string> {
  return csvLines(COLUMNS, rows)
}
