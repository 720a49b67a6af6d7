// Counts calls by outcome, and keeps a few examples for the report.
import { replyIdOf } from '../../envelope/pieces.js'
import { type CallState, callInWords } from '../../evidence/call-outcome.js'
import type { Call } from '../read/call-facts.js'
import { Counts, Examples } from './counts.js'

export type CallCounts = Record<CallState, number>

export const CALL_WORDS: Record<CallState, string> = {
  answered: 'answered',
  failed: 'failed',
  'timed-out': 'timed out',
  uncollected: 'answered but not collected',
  cancelled: 'cancelled by the caller',
  broken: 'broken off',
  waiting: 'still waiting',
}

export class CallSummary {
  readonly counts: CallCounts = {
    answered: 0,
    failed: 0,
    'timed-out': 0,
    uncollected: 0,
    cancelled: 0,
    broken: 0,
    waiting: 0,
  }
  readonly byCaller = new Counts<[caller: string, state: CallState, code: string]>()
  readonly answered = new Examples(20)
  readonly unanswered = new Examples(50)

  add(call: Call): void {
    const { request: digest, at, header, caller = '', state, failure } = call
    this.counts[state]++
    this.byCaller.add([caller, state, state === 'failed' ? (failure?.code ?? '') : ''])
    const words = state === 'answered' && !call.streamed ? replyIdOf(digest) : callInWords(call)
    const detail = call.tool ? `${words} (tool ${call.tool})` : words
    ;(state === 'answered' ? this.answered : this.unanswered).add({ at, digest, header, detail })
  }
}
