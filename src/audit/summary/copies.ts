import type { Sql } from '../../base/sql.js'
import { ALL_TIME, isWithin, type Period, touches } from '../period.js'
import type { Copy } from '../reconcile/copies.js'
import type { History } from '../reconcile/history.js'
import type { Ledgers } from '../reconcile/ledgers.js'
import { durationInWords } from '../words.js'
import { Cases, Counts } from './counts.js'

export class CopySummary {
  readonly counts: Partial<Record<Copy['state'], number>> = {}
  /** Erasures of envelopes that were admitted before the exports begin, so that their deadline is unknown. */
  unjudgedErasures = 0
  readonly late: Cases
  readonly lateBy = new Counts<[gateway: string]>()
  /** Copies that were kept too long, and that the selection leaves out. */
  unselectedLate = 0

  constructor(
    private readonly period: Period,
    private readonly ledgers: Ledgers,
    sql: Sql,
  ) {
    this.late = new Cases(sql, 'late')
  }

  addUnjudged({ ledgers }: History, copies: Copy[]): void {
    for (const [gateway, facts] of ledgers)
      if (!copies.some(({ arrival }) => arrival.gateway === gateway))
        this.unjudgedErasures += facts.filter((fact) => fact.type === 'erased' && isWithin(fact.at, this.period)).length
  }

  /** Counts the copies that were held in the period, and returns whether there are any. */
  add(copies: Copy[], matchesFilters: boolean): boolean {
    let hasAny = false
    for (const { arrival, dueAt, erasedAt, state } of copies) {
      const isSelected =
        matchesFilters && touches(this.ledgers.dateOf(arrival), erasedAt ?? ALL_TIME.until, this.period)
      const isLate = state === 'late' && isSelected && dueAt < this.period.until
      if (state === 'late' && !isLate) this.unselectedLate++
      if (!isSelected) continue
      hasAny = true
      const inPeriod = state === 'late' && !isLate ? 'not-due' : state
      this.counts[inPeriod] = (this.counts[inPeriod] ?? 0) + 1
      if (!isLate) continue
      const delay = erasedAt === undefined ? 'no erasure recorded' : `erased ${durationInWords(erasedAt - dueAt)} late`
      this.lateBy.add([arrival.gateway])
      this.late.add(arrival, {
        at: dueAt,
        digest: arrival.digest,
        header: arrival.header,
        detail: `${arrival.gateway}: ${delay}`,
      })
    }
    return hasAny
  }
}
