// Counts erasures on request by state, and keeps a few examples for the report.

import { ERASURE_WORDS, type ErasureOnRequest, type ErasureState } from '../reconcile/erasures.js'
import { type History, headerFor } from '../reconcile/history.js'
import { Examples } from './counts.js'

export type ErasureCounts = Record<ErasureState, number>

export class ErasureSummary {
  readonly counts: ErasureCounts = { broken: 0, unable: 0, pending: 0, doubtful: 0, partial: 0, done: 0 }
  /** How many erasures have not been reported to a hub that had the envelope. */
  untold = 0
  /** The gateways that an erasure did not reach, and that may still hold the content. */
  readonly holders = new Set<string>()
  /** The longest that a gateway took to confirm, from the first request. */
  longestDelayMs = 0
  readonly open = new Examples(50)

  add({ state, first: at, holders, delayMs, remarks }: ErasureOnRequest, history: History): void {
    if (!state) return
    this.counts[state]++
    for (const holder of holders) this.holders.add(holder)
    this.longestDelayMs = Math.max(this.longestDelayMs, delayMs)
    if (remarks.some(({ notice }) => notice?.code === 'erasure-untold')) this.untold++
    if (state === 'done' && remarks.length === 0) return
    const detail = remarks.map(({ fault, notice }) => (fault ?? notice)?.message).join(' ') || ERASURE_WORDS[state]
    this.open.add({ at, digest: history.digest, header: headerFor(history), detail })
  }
}
