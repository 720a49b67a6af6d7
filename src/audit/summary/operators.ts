// Lists what operators did, and under which names.

import { addIfNew } from '../../base/collections.js'
import type { Sql } from '../../base/sql.js'
import { isWithin, type Period } from '../period.js'
import type { OperatorAction } from '../read/facts.js'
import { type History, headerFor } from '../reconcile/history.js'
import type { Ledgers } from '../reconcile/ledgers.js'
import { InputOrder } from '../spill.js'

export class OperatorSummary {
  readonly actions: InputOrder<OperatorAction>

  constructor(
    private readonly period: Period,
    private readonly ledgers: Ledgers,
    sql: Sql,
  ) {
    this.actions = new InputOrder(sql, 'cases_operators')
  }

  add(action: OperatorAction): void {
    if (isWithin(this.ledgers.dateOf(action), this.period)) this.actions.add(action, action)
  }

  /** An erasure is listed from its envelope's history, which has the message id. Its repetitions are not listed. */
  addErasures(history: History): void {
    const listed = new Set<string>()
    for (const ask of history.requests) {
      if (ask.type !== 'erasure-asked' || !ask.operator || !addIfNew(listed, ask.gateway)) continue
      const id = headerFor(history, ask.gateway)?.messageId ?? `with the digest ${ask.digest}`
      const what = ask.forSubject === 'request' ? `a person's data, in request ${ask.digest}` : `the message ${id}`
      const { part, line, gateway, seq, at, operator } = ask
      const words = `Erased ${what}${ask.again ? ', which the gateway repeated after a restore' : ''}`
      this.add({ part, line, gateway, seq, at, operator, words })
    }
  }
}
