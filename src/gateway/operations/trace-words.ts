// What a trace says of operators, of an erasure on request and of derivatives, for a terminal and for the console alike.

import type { Confirmation } from '../../evidence/erasure.js'
import { type Operator, operatorInWords } from '../../evidence/operator.js'
import { reasonFor } from '../../evidence/reasons.js'
import { type ErasureStatus, UNVERIFIED } from '../erasure/status.js'
import type { Destination, Trace } from './trace.js'

const STATES: Record<ErasureStatus['state'], string> = {
  confirmed: 'confirmed',
  told: 'acknowledged the notice (hubs give no signature)',
  pending: 'pending',
  unable: 'cannot confirm',
}

export const FORGOTTEN = 'The store has no record of receiving it. A restore may have lost that record.'

/** Plain text that may quote peers, so it must be escaped for display. */
export interface Listing {
  title: string
  items: string[]
}

export function aftermathOf({ erasure, derivatives = [], actions = [] }: Trace): Listing[] {
  const operated = {
    title: 'what operators did',
    items: actions.map(
      ({ type, peer, at, operator }) => `${type} for ${peer} at ${at} by ${operatorInWords(operator)}`,
    ),
  }
  const known = {
    title: 'known derivatives, which must be erased separately',
    items: derivatives.map(
      ({ message_id, topic, erased_at }) =>
        `${message_id} on ${topic}${erased_at ? `, content erased at ${erased_at}` : ''}`,
    ),
  }
  return [operated, ...(erasure ? [holdersOf(erasure)] : []), known].filter(({ items }) => items.length > 0)
}

export type ShownState = Destination['state'] | 'cancelled' | 'failed'

/**
 * An erasure on request ends a delivery as a discard does, but no operator gave the envelope up. A call that fails is
 * stored as parked, but nobody can retry it.
 */
export function stateOf({ erasure, call, reply_to }: Trace, { state, at }: Destination): ShownState {
  if (state === 'parked' && (call || reply_to)) return 'failed'
  return state === 'discarded' && at === erasure?.at ? 'cancelled' : state
}

/** `by` is a gateway or a hub. */
export function requesterInWords({ by, operator }: { by: string; operator?: Operator }): string {
  return operator ? `${operatorInWords(operator)} at ${by}` : by
}

export function holderLines(holders: ErasureStatus[], confirmations: Confirmation[]): string[] {
  const lines = holders.map((status) => {
    const signed = confirmations.find((each) => each.by === status.peer)
    return `${status.peer}: ${signed ? `confirmed, with its signature, as of ${signed.erased_at}` : inWords(status)}`
  })
  return lines.length > 0 ? lines : ['this gateway has not sent it to any peer']
}

function holdersOf(erasure: NonNullable<Trace['erasure']>): Listing {
  const { at, again, request_id, holders, confirmations, still_held_by = [] } = erasure
  const asked = `erasure asked by ${requesterInWords(erasure)}${request_id ? ` for its data subject, in request ${request_id},` : ''}`
  return {
    title: again ? `${asked.replace(/,?$/, ',')} and repeated after a restore at ${at}` : `${asked} at ${at}`,
    items: [
      ...holderLines(holders, confirmations),
      ...still_held_by.map((holder) => `${holder}: not asked, because it had the envelope before this gateway`),
    ],
  }
}

function inWords({ peer, state, code, via, subscriptions = [], queues = [] }: ErasureStatus): string {
  if (code === UNVERIFIED)
    return `${via} says that it has confirmed, but its signature cannot be verified here. Put the card of ${peer} into keys/, and reload (${code})`
  const untold = [
    ...subscriptions.map((name) => (name ? `subscription ${JSON.stringify(name)}` : 'subscribers without a name')),
    ...queues.map((name) => `queue ${name}`),
  ]
  const reason = code === 'subscription-deleted' ? 'It was deleted before it had been told' : code && reasonFor(code)
  const next = subscriptions.includes('') ? '. The next subscriber that connects without a name gets the notice' : ''
  return `${STATES[state]}${via ? `, says ${via}` : ''}${untold.length > 0 ? `, for ${untold.join(', ')}` : ''}${code ? `. ${reason} (${code})` : ''}${next}`
}

/** Which of a route's rules allowed or refused a request, if the route has rules. */
export function rulesOf({ call, refused_by }: Trace): string | undefined {
  if (refused_by) return `Refused by the ${refused_by.setting} of routes.${refused_by.route}.`
  if (!call?.allowed_by) return undefined
  const { route, paths, tools, tool, mcp } = call.allowed_by
  const rules = [
    paths && `the path rule ${paths}`,
    tools && `the tool rule ${tools}, for the tool ${tool}`,
    mcp && (mcp === 'protocol' ? 'an MCP message that calls no tool' : `its ${mcp}`),
  ]
  return `Allowed by routes.${route}: ${rules.filter(Boolean).join(', and ')}.`
}

/** What a hub has had of a file. To deliver the envelope to a hub is not to deliver these bytes. */
export const FETCHED = {
  none: 'The hub has not fetched the file.',
  part: 'The hub has fetched a part of the file.',
  all: 'The hub has fetched the whole file.',
}
