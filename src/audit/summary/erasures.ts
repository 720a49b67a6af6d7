// Counts erasures on request by state, and keeps the cases that the report lists.

import type { Sql } from '../../base/sql.js'
import type { Erasure } from '../read/facts.js'
import { ERASURE_WORDS, type ErasureOnRequest, type ErasureState, type Outstanding } from '../reconcile/erasures.js'
import { type History, headerFor } from '../reconcile/history.js'
import { Cases, Counts } from './counts.js'

export type ErasureCounts = Record<ErasureState, number>

export class ErasureSummary {
  readonly counts: ErasureCounts = { broken: 0, unable: 0, pending: 0, doubtful: 0, partial: 0, done: 0 }
  readonly outstanding = new Counts<[state: Outstanding['state'], party: string]>()
  /** The gateways that an erasure did not reach, and that may still hold the content. */
  readonly holders = new Set<string>()
  /** How many of the counted erasures are requests to erase a person, and how many are envelopes that those cover. */
  readonly ofPeople = { request: 0, envelope: 0 }
  /** The longest that a gateway took to confirm, from the first request. */
  longestDelayMs = 0
  readonly open: Cases

  constructor(sql: Sql) {
    this.open = new Cases(sql, 'erasures')
  }

  add({ state, first: at, holders, delayMs, remarks, outstanding }: ErasureOnRequest, history: History): void {
    if (!state) return
    this.counts[state]++
    const kind = history.requests.map((each) => each.type === 'erasure-asked' && each.forSubject).find(Boolean)
    if (kind) this.ofPeople[kind]++
    for (const holder of holders) this.holders.add(holder)
    this.longestDelayMs = Math.max(this.longestDelayMs, delayMs)
    this.outstanding.addOnce(outstanding.map((each) => [each.state, each.peer]))
    if (state === 'done' && remarks.length === 0) return
    const detail = remarks.map(({ fault, notice }) => (fault ?? notice)?.message).join(' ') || ERASURE_WORDS[state]
    const position = history.requests[0] ?? (history.erasedOnRequest[0] as Erasure)
    this.open.add(position, { at, digest: history.digest, header: headerFor(history), detail })
  }
}
