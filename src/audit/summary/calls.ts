// Counts calls by outcome, and keeps the cases that the report lists.

import type { Sql } from '../../base/sql.js'
import { replyIdOf } from '../../envelope/pieces.js'
import { type CallState, callInWords } from '../../evidence/call-outcome.js'
import type { Call } from '../read/call-facts.js'
import type { Position } from '../spill.js'
import { Cases, Counts } from './counts.js'

const ANSWERED_SHOWN = 20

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
  readonly answered: Cases
  readonly unanswered: Cases

  constructor(sql: Sql) {
    this.answered = new Cases(sql, 'answered')
    this.unanswered = new Cases(sql, 'unanswered')
  }

  add(call: Call, position: Position): void {
    const { request: digest, at, header, caller = '', state, failure } = call
    this.counts[state]++
    this.byCaller.add([caller, state, state === 'failed' ? (failure?.code ?? '') : ''])
    const words = state === 'answered' && !call.streamed ? replyIdOf(digest) : callInWords(call)
    const detail = call.tool ? `${words} (tool ${call.tool})` : words
    if (state !== 'answered') this.unanswered.add(position, { at, digest, header, detail })
    else if (this.answered.count < ANSWERED_SHOWN) this.answered.add(position, { at, digest, header, detail })
  }
}
