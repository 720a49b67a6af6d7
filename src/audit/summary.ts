// Counts envelopes by their end-to-end outcome, and keeps a few examples, for the answers and the report.
import { ensure, groupBy } from '../base/collections.js'
import { isInside, type Place } from '../sovereignty/places.js'
import type { Residency } from '../sovereignty/residency.js'
import { CallSummary } from './call-summary.js'
import { Counts, Examples } from './counts.js'
import { ErasureSummary } from './erasure-summary.js'
import type { Doubt } from './finding.js'
import { ALL_TIME, GRACE_MS, isWithin, type Period, touches } from './period.js'
import type { Arrival, Header, UnnamedRefusal } from './read/facts.js'
import type { Copy } from './reconcile/copies.js'
import { type Examined, stateInWords } from './reconcile/examine.js'
import {
  arrivalsAt,
  type History,
  hasArrived,
  hasEndedCall,
  headerFor,
  isAdmission,
  isCancelled,
  isLost,
  isWaiting,
  type Leg,
} from './reconcile/history.js'
import type { Ledgers } from './reconcile/ledgers.js'
import { silentOnOpenWork } from './reconcile/open-work.js'
import { departuresOf, placesOf } from './reconcile/residency.js'
import { wasSealed } from './reconcile/seals.js'
import { distinctArrivals } from './rows.js'
import { type Selection, selectedPeriod, selectsHeader } from './selection.js'
import { durationInWords } from './words.js'

/** An envelope's overall outcome: the first in this list that applies to any of its releases. */
export type Ending =
  'lost' | 'waiting' | 'unconfirmed' | 'unknown' | 'failed' | 'cancelled' | 'arrived' | 'stopped' | 'saved'

export type FlowKind = 'failed' | 'lost' | 'waiting' | 'arrived' | 'withheld' | 'untaken' | 'unknown' | 'cancelled'

export interface Stop {
  action: 'refused' | 'withheld'
  gateway: string
  code: string
  envelopes: Examples
}

/** One refusal or withholding. `party` is the sender that was refused, or the peer that it was withheld from. */
type StopAt = Omit<Stop, 'envelopes'> & { party: string; at: number; header: Header }

export class Summary {
  envelopes = 0
  /** Of those, how many lie wholly outside the period that the ledgers share. */
  beyondPeriod = 0
  /** Whether the header of any envelope in the period fits the selection. */
  hasMatch = false
  /** Envelopes that were outside their residency. No selection hides these. */
  abroad = 0
  /** Those envelopes, by who sent them where. */
  readonly departures = new Counts<[words: string]>()
  /** What the selection leaves out. */
  readonly unselected = { abroad: 0, lost: 0, late: 0 }
  readonly endings: Partial<Record<Ending, number>> = {}
  /** How many of the arrived envelopes have a delivery that only the sender attests. */
  onOwnWord = 0
  /** Envelopes that count as waiting because they arrived only after the period. */
  readonly afterPeriod = { envelopes: 0, longestDelayMs: 0 }
  /** How many envelopes were sealed, and how many of those a gateway refused and never admitted. */
  readonly sealed = { envelopes: 0, refused: 0 }
  readonly erasures = new ErasureSummary()
  readonly calls = new CallSummary()
  /** Lost envelopes, by who asked for the erasure that cancelled them. */
  readonly cancellers = new Counts<[requester: string]>()
  readonly losses = new Examples(100)
  readonly waiting = new Counts<[gateway: string, to: string, state: string, code: string]>()
  readonly copies: Partial<Record<Copy['state'], number>> = {}
  /** Erasures of envelopes that were admitted before the exports begin, so that their deadline is unknown. */
  unjudgedErasures = 0
  readonly lateErasures = new Examples(50)
  readonly places = new Counts<[residency: Residency, place: Place]>()
  readonly flows = new Counts<[from: string, fromPlace: Place, to: string, toPlace: Place, FlowKind]>()
  readonly stops = new Map<string, Stop>()
  /** Attempts, since the same envelope may have come many times. */
  readonly unnamedRefusals = new Counts<[gateway: string, from: string, code: string]>()
  readonly #doubts = new Map<string, Doubt>()
  readonly #period: Period

  constructor(
    private readonly selection: Selection,
    private readonly ledgers: Ledgers,
  ) {
    this.#period = selectedPeriod(selection)
  }

  /** The gateways whose exports do not say what was open when they began. */
  get silentOnOpenWork(): string[] {
    return silentOnOpenWork(this.ledgers)
  }

  get doubts(): Doubt[] {
    return [...this.#doubts.values()].sort(
      (a, b) => Number(b.isShortfall) - Number(a.isShortfall) || a.message.localeCompare(b.message),
    )
  }

  addDoubt(doubt: Doubt): void {
    const known = this.#doubts.get(doubt.message)
    if (!known || known.questions.length < doubt.questions.length) this.#doubts.set(doubt.message, doubt)
  }

  addUnnamedRefusal(refusal: UnnamedRefusal): void {
    const { gateway, from, code, count } = refusal
    if (selectsHeader(this.selection, undefined) && isWithin(this.ledgers.dateOf(refusal), this.#period))
      this.unnamedRefusals.add([gateway, from, code], count)
  }

  addEnvelope({ history, copies, remarks, doubts, note, erasure }: Examined): void {
    const { arrivals, legs } = history
    this.unjudgedErasures += this.#unjudgedErasures(history, copies)
    // An envelope with no header matches any selection. Every party's dates count, so no party can move an envelope out
    // of the period by misdating it.
    const isOfKind = arrivals.length === 0 || arrivals.some(({ header }) => selectsHeader(this.selection, header))
    if (erasure && isOfKind && touches(erasure.first, erasure.last, this.#period)) {
      this.erasures.add(erasure, history)
      for (const doubt of erasure.doubts) this.addDoubt(doubt)
    }
    if (arrivals.length + legs.length + remarks.length === 0) return
    const [first, last] = this.#timesOf(history)
    const isSelected = isOfKind && touches(first, last, this.#period)
    const hasCopies = this.#addCopies(copies, isOfKind)
    // A signature without a witness may be a forgery, and an opening may be false. No selection may hide those.
    for (const doubt of doubts)
      if (isSelected || doubt.code === 'witness-missing' || doubt.code === 'open-omitted') this.addDoubt(doubt)
      else if (hasCopies && doubt.code === 'erasure-unproven') this.addDoubt(doubt)

    const places = [...placesOf(history)]
    const isAbroad =
      places.some(([residency, place]) => !isInside(place, residency)) ||
      [...arrivals, ...legs].some(({ fault }) => fault === 'residency-violation') ||
      remarks.some(({ fault }) => fault?.code === 'residency-violation')
    if (isAbroad) {
      this.abroad++
      this.departures.addOnce([...departuresOf(history)].map((words) => [words]))
    }
    if (!isSelected) {
      if (isAbroad) this.unselected.abroad++
      if (legs.some(isLost)) this.unselected.lost++
      return
    }
    this.envelopes++
    this.hasMatch ||= arrivals.length > 0
    if (!touches(first, last, this.ledgers.period)) this.beyondPeriod++
    this.places.addOnce(places)
    this.flows.addOnce(this.#flowsOf(history))
    this.#addEnding(history)
    this.#addStops(history)
    if (wasSealed(history)) this.#addSealed(history)
    if (note?.isCounted) this.calls.add(note.call)
  }

  #addSealed({ arrivalsByGateway }: History): void {
    this.sealed.envelopes++
    if ([...arrivalsByGateway.values()].some((own) => own.every(({ type }) => type === 'refused')))
      this.sealed.refused++
  }

  /** The dates of the envelope's first and last records. The end is infinite while a delivery is pending. */
  #timesOf({ arrivals, legs, answers }: History): [first: number, last: number] {
    return this.ledgers.spanOf([...arrivals, ...answers, ...legs.map(({ latest }) => latest)], legs.some(isWaiting))
  }

  #unjudgedErasures({ ledgers }: History, copies: Copy[]): number {
    let count = 0
    for (const [gateway, facts] of ledgers)
      if (!copies.some(({ arrival }) => arrival.gateway === gateway))
        count += facts.filter((fact) => fact.type === 'erased' && isWithin(fact.at, this.#period)).length
    return count
  }

  /** Counts the copies that were held in the period, and returns whether there are any. */
  #addCopies(copies: Copy[], isOfKind: boolean): boolean {
    let hasAny = false
    for (const { arrival, dueAt, erasedAt, state } of copies) {
      const isSelected = isOfKind && touches(this.ledgers.dateOf(arrival), erasedAt ?? ALL_TIME.until, this.#period)
      const isLate = state === 'late' && isSelected && dueAt < this.#period.until
      if (state === 'late' && !isLate) this.unselected.late++
      if (!isSelected) continue
      hasAny = true
      const inPeriod = state === 'late' && !isLate ? 'not-due' : state
      this.copies[inPeriod] = (this.copies[inPeriod] ?? 0) + 1
      if (!isLate) continue
      const delay = erasedAt === undefined ? 'no erasure recorded' : `erased ${durationInWords(erasedAt - dueAt)} late`
      this.lateErasures.add({
        at: dueAt,
        digest: arrival.digest,
        header: arrival.header,
        detail: `${arrival.gateway}: ${delay}`,
      })
    }
    return hasAny
  }

  #addEnding(history: History): void {
    const { digest, legs } = history
    const delays = legs.filter(hasArrived).flatMap((leg) => this.#delayPastPeriod(leg, history) ?? [])
    const isAfterPeriod = delays.length > 0 && endingOf(history) === 'arrived'
    if (isAfterPeriod) {
      this.afterPeriod.envelopes++
      this.afterPeriod.longestDelayMs = Math.max(this.afterPeriod.longestDelayMs, ...delays)
    }
    const ending = isAfterPeriod ? 'waiting' : endingOf(history)
    this.endings[ending] = (this.endings[ending] ?? 0) + 1
    if (ending === 'arrived' && legs.some(({ outcome }) => outcome === 'delivered')) this.onOwnWord++
    this.waiting.addOnce(legs.filter(isWaiting).map((leg) => [leg.gateway, leg.to, stateInWords(leg), leg.code ?? '']))
    const lost = legs.filter(isLost)
    if (!lost[0]) return
    this.cancellers.addOnce(lost.flatMap(({ cancelledBy }): [string][] => (cancelledBy ? [[cancelledBy]] : [])))
    const detail = lost.map((leg) => `From ${leg.gateway} to ${leg.to}: ${stateInWords(leg)}`).join('. ')
    this.losses.add({ at: lost[0].latest.at, digest, header: headerFor(history, lost[0].gateway), detail })
  }

  /**
   * How long a release waited, if it arrived well after the period. Exports of just that period would show it waiting.
   */
  #delayPastPeriod({ first, latest, to }: Leg, history: History): number | undefined {
    const records = [latest, ...arrivalsAt(history, to).filter(isAdmission)]
    const [sentAt, arrivedAt] = [
      this.ledgers.dateOf(first),
      Math.min(...records.map((each) => this.ledgers.dateOf(each))),
    ]
    const { until } = this.#period
    return sentAt < until && arrivedAt > until + GRACE_MS ? arrivedAt - sentAt : undefined
  }

  /** Counts refusals and withholdings, except where the envelope got through later. */
  #addStops(history: History): void {
    const { digest, arrivals, legs, answers } = history
    const admitters = new Set([
      ...arrivals.filter(isAdmission).map(({ gateway }) => gateway),
      ...legs.filter(({ outcome }) => outcome === 'confirmed').map(({ to }) => to),
    ])
    const stops = arrivals.flatMap((arrival) => stopsAt(arrival, admitters, legs))
    for (const [key, same] of groupBy(stops, ({ action, gateway, code }) => [action, gateway, code].join(' '))) {
      const { action, gateway, code, at, header } = same[0] as StopAt
      const { envelopes } = ensure(this.stops, key, () => ({ action, gateway, code, envelopes: new Examples(50) }))
      envelopes.add({ at, digest, header, detail: [...new Set(same.map(({ party }) => party))].join(', ') })
    }
    // Uncount an unnamed refusal if the sender's receipt shows that it was of this envelope, which was admitted later.
    for (const { status, issuer, gateway, code = '' } of answers)
      if (status === 'refused' && admitters.has(issuer) && this.unnamedRefusals.get(issuer, gateway, code) > 0)
        this.unnamedRefusals.add([issuer, gateway, code], -1)
  }

  *#flowsOf(history: History): Generator<[string, Place, string, Place, FlowKind]> {
    for (const { type, gateway, place = '', from, stamps, withheld, fault } of distinctArrivals(history)) {
      const last = stamps.at(-1)
      if (type === 'saved') yield [gateway, place, last?.to ?? '', last?.toLocation ?? '', fault ? 'failed' : 'arrived']
      // If the sender's ledger has this release, the loop over the legs below counts it.
      else if (
        !history.legs.some((leg) => leg.release && leg.gateway === from && leg.to === gateway) &&
        (type !== 'refused' || fault) &&
        type !== 'restamped'
      )
        yield [from, last?.location ?? '', gateway, place, type === 'refused' ? 'failed' : 'arrived']
      for (const { peer, location = '' } of withheld) yield [gateway, place, peer, location, 'withheld']
    }
    for (const leg of history.legs) {
      const kind = flowKindOf(leg, history)
      if (kind && leg.arrival) yield [leg.gateway, leg.arrival.place ?? '', leg.to, leg.location ?? '', kind]
    }
  }
}

function stopsAt(arrival: Arrival, admitters: Set<string>, legs: Leg[]): StopAt[] {
  const { type, gateway, from, at, header, code = '', withheld } = arrival
  if (type === 'refused' && admitters.has(gateway)) return []
  if (type === 'refused' && withheld.length === 0)
    return [{ action: 'refused', gateway, code, party: from, at, header }]
  return withheld
    .filter(({ peer }) => !legs.some((leg) => leg.gateway === gateway && leg.to === peer))
    .map((each) => ({ action: 'withheld', gateway, code: each.code, party: each.peer, at, header }))
}

function endingOf({ arrivals, legs }: History): Ending {
  if (legs.some(isLost)) return 'lost'
  if (legs.some(isWaiting)) return 'waiting'
  if (legs.some(isUnaccountedFor) || arrivals.some(({ stranded }) => stranded)) return 'unconfirmed'
  if (legs.some(hasEndedCall)) return legs.some(({ outcome }) => outcome === 'unknown') ? 'unknown' : 'failed'
  if (legs.some(isCancelled)) return 'cancelled'
  if (legs.length > 0 || arrivals.some(isAdmission)) return 'arrived'
  return arrivals.some(({ type }) => type === 'refused') ? 'stopped' : 'saved'
}

function isUnaccountedFor({ outcome, mayHaveArrived }: Leg): boolean {
  return outcome === 'unconfirmed' || mayHaveArrived === true
}

function flowKindOf(leg: Leg, history: History): FlowKind | undefined {
  const wasAbroad = arrivalsAt(history, leg.to).some(
    ({ from, fault }) => from === leg.gateway && fault === 'residency-violation',
  )
  if (leg.fault || wasAbroad) return 'failed'
  if (isLost(leg)) return 'lost'
  if (isCancelled(leg)) return 'cancelled'
  if (hasEndedCall(leg)) return leg.outcome === 'unknown' ? 'unknown' : 'untaken'
  if (isWaiting(leg) || isUnaccountedFor(leg)) return 'waiting'
  return leg.outcome === 'replaced' ? undefined : 'arrived'
}
