// How a call ended. Traces and audits share these states and their wording.
import type { CallFailure } from './call-failure.js'
import { reasonFor } from './reasons.js'

/** `uncollected` means that the reply was released, but no record shows that it was delivered before it expired. */
export type CallState = 'answered' | 'failed' | 'timed-out' | 'uncollected' | 'waiting'

export interface CallOutcome {
  state: CallState
  failure?: CallFailure
}

const WORDS: Record<Exclude<CallState, 'failed'>, string> = {
  answered: 'The call was answered.',
  'timed-out': 'No reply came in time. The service may or may not have acted on the request.',
  uncollected: 'The service answered, but its reply is not on record as taken in time.',
  waiting: 'No reply is on record as taken so far.',
}

export function outcomeOfFailure(failure: CallFailure): CallOutcome {
  return { state: failure.code === 'call-timeout' ? 'timed-out' : 'failed', failure }
}

export function callInWords({ state, failure }: CallOutcome): string {
  if (state !== 'failed') return WORDS[state]
  const { code, by, leg } = failure as CallFailure
  const what =
    leg === 'reply' ? `The service answered, but its reply got no further than ${by}` : `The call failed at ${by}`
  return `${what}. ${reasonFor(code)} (${code}).`
}
