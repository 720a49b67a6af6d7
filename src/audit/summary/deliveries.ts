import type { Sql } from '../../base/sql.js'
import { operatorInWords } from '../../evidence/operator.js'
import { GRACE_MS, type Period } from '../period.js'
import { stateInWords } from '../reconcile/examine.js'
import {
  arrivalsAt,
  type History,
  hasArrived,
  hasEndedCall,
  headerFor,
  isAdmission,
  isCancelled,
  isLost,
  isUnaccountedFor,
  isWaiting,
  type Leg,
} from '../reconcile/history.js'
import type { Ledgers } from '../reconcile/ledgers.js'
import { Cases, Counts } from './counts.js'

/** An envelope's overall outcome: the first in this list that applies to any of its releases. */
type Ending = 'lost' | 'waiting' | 'unconfirmed' | 'unknown' | 'failed' | 'cancelled' | 'arrived' | 'stopped' | 'saved'

export class DeliverySummary {
  readonly endings: Partial<Record<Ending, number>> = {}
  /** How many of the arrived envelopes have a delivery that only the sender attests. */
  onOwnWord = 0
  /** Envelopes that count as waiting because they arrived only after the period. */
  readonly afterPeriod = { envelopes: 0, longestDelayMs: 0 }
  readonly lost = new Counts<[outcome: string, gateway: string, to: string, cause: string]>()
  readonly losses: Cases
  readonly waiting = new Counts<[gateway: string, to: string, state: string]>()

  constructor(
    private readonly period: Period,
    private readonly ledgers: Ledgers,
    sql: Sql,
  ) {
    this.losses = new Cases(sql, 'lost')
  }

  add(history: History): void {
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
    this.waiting.addOnce(legs.filter(isWaiting).map((leg) => [leg.gateway, leg.to, stateInWords(leg)]))
    const lost = legs.filter(isLost)
    if (!lost[0]) return
    this.lost.addOnce(lost.map((leg) => [leg.outcome, leg.gateway, leg.to, stateInWords(leg)]))
    const detail = lost
      .map((leg) => `From ${leg.gateway} to ${leg.to}: ${stateInWords(leg)}${discarderOf(leg)}`)
      .join('. ')
    this.losses.add(lost[0].first, {
      at: lost[0].latest.at,
      digest,
      header: headerFor(history, lost[0].gateway),
      detail,
    })
  }

  /**
   * How long a release waited, if it arrived well after the period. Exports of just that period would show it waiting.
   */
  #delayPastPeriod({ first, latest, to }: Leg, history: History): number | undefined {
    const records = [latest, ...arrivalsAt(history, to).filter(isAdmission)]
    const sentAt = this.ledgers.dateOf(first)
    const arrivedAt = Math.min(...records.map((each) => this.ledgers.dateOf(each)))
    const { until } = this.period
    return sentAt < until && arrivedAt > until + GRACE_MS ? arrivedAt - sentAt : undefined
  }
}

function discarderOf({ latest }: Leg): string {
  return latest.type === 'discarded' && latest.operator ? `, ${operatorInWords(latest.operator)}` : ''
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
