// How a call ended. Callers, traces and audits share these states and their wording.
import { plural } from '../base/text.js'
import type { CallFailure } from './call-failure.js'
import { reasonFor } from './reasons.js'

/**
 * `uncollected` means that the reply was released, but no record shows that it was delivered before it expired. `broken`
 * means that a streamed reply began and did not end.
 */
export type CallState = 'answered' | 'failed' | 'timed-out' | 'uncollected' | 'waiting' | 'cancelled' | 'broken'

/** How much of a streamed reply a gateway has admitted. */
export interface StreamSize {
  pieces: number
  /** The sum of the payloads. An audit knows it only once the stream is over. */
  bytes?: number
}

export interface CallOutcome {
  state: CallState
  failure?: CallFailure
  streamed?: StreamSize
}

/** A gateway gives these codes only for a request that it has never admitted, or has never sent to its service. */
const NOT_RUN =
  /^(no-route|ambiguous-.*|too-many-calls|service-unreachable|sealed-request|policy-loosened|clearance-exceeded|.*-(not-allowed|violation|unsupported|too-large))$/

const MAY_HAVE_ACTED = 'The service may or may not have acted on the request.'
const HAS_NOT_ACTED = 'The service did not get the request.'

export function outcomeOfFailure(failure: CallFailure, streamed?: StreamSize): CallOutcome {
  const { code, leg } = failure
  const timedOut = leg === 'reply' ? 'uncollected' : 'timed-out'
  const state = code === 'cancelled' ? code : streamed ? 'broken' : code === 'call-timeout' ? timedOut : 'failed'
  return { state, failure, streamed }
}

export function callInWords({ state, failure, streamed }: CallOutcome): string {
  const size = streamed && sizeInWords(streamed)
  if (state === 'answered')
    return size ? `The call was answered with a stream of ${size}, which ended.` : 'The call was answered.'
  if (state === 'waiting')
    return size ? `The reply is a stream, with ${size} so far.` : 'The caller has not received a reply so far.'
  if (!failure) {
    if (state === 'timed-out') return `No reply came in time. ${MAY_HAVE_ACTED}`
    return 'The service answered, but there is no record that the caller received the reply in time.'
  }
  const { code, by, leg, to } = failure
  const why = `${reasonFor(code)} (${code}).`
  if (state === 'timed-out') return `No reply came in time. ${whereabouts(failure)}`
  if (state === 'cancelled')
    return `The caller cancelled the call at ${by}${size ? `, after ${size} of the reply.` : `. ${whereabouts(failure)}`}`
  if (state === 'broken') return `The service answered, but its stream broke off at ${by}, after ${size}. ${why}`
  if (state === 'uncollected')
    return `The service answered, and ${by} had its reply. ${to ?? 'The caller'} did not confirm that reply in time.`
  if (leg === 'reply') return `The service answered, but its reply got no further than ${by}. ${why}`
  return `The call failed at ${by}. ${why} ${whereabouts(failure)}`
}

export function sizeInWords({ pieces, bytes }: StreamSize): string {
  return `${plural(pieces, 'piece')}${bytes === undefined ? '' : ` and ${plural(bytes, 'byte')}`}`
}

/** Who last had the request, and whether the service may have acted on it. */
export function whereabouts({ code, by, leg, stage, to }: CallFailure): string {
  if (leg === 'reply') return 'The service has answered.'
  if (stage === 'queued') return `The request never left ${by}. ${HAS_NOT_ACTED}`
  if (!stage) return NOT_RUN.test(code) ? HAS_NOT_ACTED : MAY_HAVE_ACTED
  if (!to) return `${by} handed the request to the service, which had not answered. ${MAY_HAVE_ACTED}`
  if (stage === 'sent') return `${by} tried to send the request to ${to}, and got no receipt. ${MAY_HAVE_ACTED}`
  return `${to} signed for the request, and nothing came back from it to ${by}. ${MAY_HAVE_ACTED}`
}
