// Applies the auditor's selection to each envelope, and passes it to the counters that the answers and the report use.

import type { Sql } from '../../base/sql.js'
import { isInside, type Place } from '../../sovereignty/places.js'
import type { Residency } from '../../sovereignty/residency.js'
import type { Doubt, Remark } from '../finding.js'
import { isWithin, type Period, touches } from '../period.js'
import type { UnnamedRefusal } from '../read/facts.js'
import type { Examined } from '../reconcile/examine.js'
import { type History, isLost, isWaiting } from '../reconcile/history.js'
import type { Ledgers } from '../reconcile/ledgers.js'
import { silentOnOpenWork } from '../reconcile/open-work.js'
import { departuresOf, placesOf } from '../reconcile/residency.js'
import { wasSealed } from '../reconcile/seals.js'
import { type Selection, selectedPeriod, selectsHeader } from '../selection.js'
import { CallSummary } from './calls.js'
import { CopySummary } from './copies.js'
import { Counts } from './counts.js'
import { DeliverySummary } from './deliveries.js'
import { ErasureSummary } from './erasures.js'
import { type Flow, flowsOf } from './flows.js'
import { OperatorSummary } from './operators.js'
import { ProcessingRecord } from './processing.js'
import { StopSummary } from './stops.js'

export class Summary {
  envelopes = 0
  /** Of those, how many lie wholly outside the period that the ledgers share. */
  beyondPeriod = 0
  /** The gateways whose exports do not reach those envelopes. */
  readonly behind = new Set<string>()
  /** Whether a route takes such envelopes from a partner that is outside the audit. */
  hasOutsideSenders = false
  /** Whether the header of any envelope in the period fits the selection. */
  hasMatch = false
  /** Envelopes that were outside their residency. No selection hides these. */
  abroad = 0
  /** Those envelopes, by who sent them where. */
  readonly departures = new Counts<[words: string]>()
  /** What the selection leaves out. */
  readonly unselected = { abroad: 0, lost: 0 }
  /** How many envelopes were sealed, and how many of those a gateway refused and never admitted. */
  readonly sealed = { envelopes: 0, refused: 0 }
  readonly processing = new ProcessingRecord()
  readonly places = new Counts<[residency: Residency, place: Place]>()
  readonly flows = new Counts<Flow>()
  readonly erasures: ErasureSummary
  readonly calls: CallSummary
  readonly stops: StopSummary
  readonly deliveries: DeliverySummary
  readonly copies: CopySummary
  readonly operators: OperatorSummary
  readonly #doubts = new Map<string, Doubt>()
  readonly #period: Period

  constructor(
    private readonly selection: Selection,
    private readonly ledgers: Ledgers,
    sql: Sql,
  ) {
    this.#period = selectedPeriod(selection)
    this.deliveries = new DeliverySummary(this.#period, ledgers, sql)
    this.copies = new CopySummary(this.#period, ledgers, sql)
    this.operators = new OperatorSummary(this.#period, ledgers, sql)
    this.erasures = new ErasureSummary(sql)
    this.calls = new CallSummary(sql)
    this.stops = new StopSummary(sql)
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

  /** Whether an answer depends on an export of this gateway that was not given. */
  needs(gateway: string): boolean {
    return [...this.#doubts.values()].some(({ needs }) => needs === gateway)
  }

  addDoubt(doubt: Doubt): void {
    const known = this.#doubts.get(doubt.message)
    if (!known || known.questions.length < doubt.questions.length) this.#doubts.set(doubt.message, doubt)
  }

  addUnnamedRefusal(refusal: UnnamedRefusal): void {
    const { gateway, from, code, count } = refusal
    if (selectsHeader(this.selection, undefined) && isWithin(this.ledgers.dateOf(refusal), this.#period))
      this.stops.unnamed.add([gateway, from, code], count)
  }

  addEnvelope({ history, copies, remarks, doubts, note, erasure }: Examined): void {
    const { arrivals, legs } = history
    this.copies.addUnjudged(history, copies)
    // An envelope with no header matches any selection. Every party's dates count, so no party can move an envelope out
    // of the period by misdating it.
    const matchesFilters = arrivals.length === 0 || arrivals.some(({ header }) => selectsHeader(this.selection, header))
    if (matchesFilters) this.operators.addErasures(history)
    if (erasure && matchesFilters && touches(erasure.first, erasure.last, this.#period)) {
      this.erasures.add(erasure, history)
      for (const doubt of erasure.doubts) this.addDoubt(doubt)
    }
    if (arrivals.length + legs.length + remarks.length === 0) return
    const [first, last] = this.#timesOf(history)
    const isSelected = matchesFilters && touches(first, last, this.#period)
    const hasCopies = this.copies.add(copies, matchesFilters)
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
    if (!touches(first, last, this.ledgers.period)) this.#addBeyondPeriod(first, last)
    this.processing.add(history, copies)
    this.places.addOnce(places)
    this.flows.addOnce(flowsOf(history))
    this.deliveries.add(history)
    this.stops.add(history)
    if (wasSealed(history)) this.#addSealed(history)
    if (note?.isCounted) this.calls.add(note.call, arrivals[0] ?? legs[0]?.first ?? (remarks[0] as Remark).position)
  }

  #addBeyondPeriod(first: number, last: number): void {
    this.beyondPeriod++
    for (const { gateway, covered } of this.ledgers.all)
      if (!covered.some((period) => touches(first, last, period))) this.behind.add(gateway)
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
}
