// Counts calls by outcome, and keeps a few examples for the report.
import { replyIdOf } from '../../envelope/call.js'
import { type CallState, callInWords } from '../../evidence/call-outcome.js'
import type { Call } from '../read/call-facts.js'
import { Counts, Examples } from './counts.js'

export type CallCounts = Record<CallState, number>

export const CALL_WORDS: Record<CallState, string> = {
  answered: 'answered',
  failed: 'failed',
  'timed-out': 'timed out',
  uncollected: 'answered but not collected',
  waiting: 'still waiting',
}

export class CallSummary {
  readonly counts: CallCounts = { answered: 0, failed: 0, 'timed-out': 0, uncollected: 0, waiting: 0 }
  readonly byCaller = new Counts<[caller: string, state: CallState, code: string]>()
  readonly answered = new Examples(20)
  readonly unanswered = new Examples(50)

  add(call: Call): void {
    const { request: digest, at, header, caller = '', state, failure } = call
    this.counts[state]++
    this.byCaller.add([caller, state, state === 'failed' ? (failure?.code ?? '') : ''])
    if (state === 'answered') this.answered.add({ at, digest, header, detail: replyIdOf(digest) })
    else this.unanswered.add({ at, digest, header, detail: callInWords(call) })
  }
}
