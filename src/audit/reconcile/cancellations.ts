// An erasure cancels pending deliveries. They count as lost, unless the publisher's side asked for the erasure.

import { signerOf } from '../../chain/chain.js'
import { type Doubt, doubt } from '../finding.js'
import type { Arrival, Ask, RequestFact } from '../read/facts.js'
import { isGateway } from './agreement.js'
import { bindingAsksAt } from './asks.js'
import type { Context } from './context.js'
import { type History, isCancelled } from './history.js'

export function* cancellationsExcused(history: History, context: Context): Generator<Doubt> {
  for (const leg of history.legs.filter(isCancelled)) {
    const ask = firstAskBehind(leg.gateway, history, context)
    const isExcused = ask && isFromOrigin(ask, history, context)
    if (isExcused === false) leg.cancelledBy = ask?.by
    else if (!isExcused)
      yield doubt(
        'cancellation-untraced',
        `${leg.gateway} cancelled deliveries for an erasure, and these exports do not show whether the sender's side asked for it. Ask each gateway on the way for an export that reaches back to the message's arrival.`,
        ['arrived'],
      )
  }
}

/** Follows signed requests back from a gateway, as far as the ledgers go. */
function firstAskBehind(gateway: string, history: History, { ledgers }: Context): Ask | undefined {
  const path: Ask[] = []
  let [ask] = bindingAsksAt(history, gateway, ledgers)
  while (ask && !path.includes(ask)) {
    path.push(ask)
    ask = ask.hasRequest ? bindingAsksAt(history, ask.by, ledgers)[0] : undefined
  }
  return path.at(-1)
}

/** Whether the request came from the publisher's side. Undefined if the evidence does not say. */
export function isFromOrigin(ask: Ask, { arrivals, requests }: History, context: Context): boolean | undefined {
  const known = arrivals.filter(({ authentic, type }) => authentic && type !== 'refused')
  if (ask.forSubject) {
    // Any gateway could claim that an envelope is about a person of its own, so the publisher's side must agree.
    const side = known.flatMap((each) => originSide(each, context))
    const agrees = (own: RequestFact): boolean => own.type === 'erasure-asked' && side.includes(own.gateway)
    return side.includes(ask.by) || requests.some(agrees) || (known.length === 0 && ask.isAtOrigin) || undefined
  }
  const isOrigin = known.length > 0 ? known.some((each) => originSide(each, context).includes(ask.by)) : ask.isAtOrigin
  // An intermediate gateway may only have forwarded the publisher's request, or repeated it after a restore.
  return !isOrigin && (ask.hasRequest || ask.again || ask.isCarried) ? undefined : isOrigin
}

/** The publisher, and every holder up to the first gateway. */
function originSide({ stamps, from, gateway }: Arrival, context: Context): string[] {
  const holders = [...stamps.map(({ identity }) => identity), from, gateway]
  const first = holders.findIndex((id) => isGateway(id, context))
  return [...holders.slice(0, first < 0 ? undefined : first + 1), ...stamps.slice(0, 1).map(signerOf)]
}
