// How far an erasure has got, for a trace and for our own confirmation.

import type { Setup } from '../../config/setup.js'
import { MAX_ERASURES } from '../../evidence/erasure.js'
import type { EnvelopeRecord } from '../../store/records.js'
import { type Erasure, type FeedItem, peerOfNotice } from '../../store/records.js'
import { untoldAt } from '../consumers/consumers.js'

/** A partner says that this gateway has confirmed, and we hold no signature of it that verifies. */
export const UNVERIFIED = 'confirmation-unverified'

/** Where one of the peers that an erasure was passed to stands. A hub is `told`, and signs nothing. */
export interface ErasureStatus {
  peer: string
  state: 'confirmed' | 'told' | 'pending' | 'unable'
  code?: string
  /** For a gateway further down the chain, the partner that we know of it from. */
  via?: string
  /** For a hub, those of its subscriptions that have not been told. Those without a name are ''. */
  subscriptions?: string[]
}

/** Of every peer that was passed the erasure, and of the gateways that those have passed it to. */
export function statusesOf(erasure: Erasure, items: FeedItem[]): ErasureStatus[] {
  const direct = items.flatMap((item) => {
    const peer = peerOfNotice(item)
    return peer === undefined ? [] : [statusOf(erasure, peer, item)]
  })
  const all = new Map(direct.map((status) => [status.peer, status]))
  for (const status of direct.flatMap(({ peer }) => statusesBeyond(erasure, peer)))
    if (!all.has(status.peer)) all.set(status.peer, status)
  return [...all.values()]
}

/** Of the gateways that a partner's confirmation names. Its word is enough for anything but `confirmed`. */
export function statusesBeyond(erasure: Erasure, via: string): ErasureStatus[] {
  const onward = erasure.confirmations.find(({ by }) => by === via)?.onward
  return (['confirmed', 'pending', 'unable'] as const).flatMap((state) =>
    (onward?.[state] ?? []).map((peer): ErasureStatus => {
      if (hasSigned(erasure, peer)) return { peer, state: 'confirmed', via }
      return state === 'confirmed' ? { peer, state: 'unable', code: UNVERIFIED, via } : { peer, state, via }
    }),
  )
}

/** The gateways among them, as a confirmation lists them. */
export function onwardOf(
  { hubs }: Erasure,
  statuses: ErasureStatus[],
): Record<'confirmed' | 'pending' | 'unable', string[]> {
  const those = (wanted: ErasureStatus['state']): string[] =>
    statuses
      .filter(({ peer, state }) => state === wanted && !hubs.includes(peer))
      .map(({ peer }) => peer)
      .slice(0, MAX_ERASURES.onward)
  return { confirmed: those('confirmed'), pending: those('pending'), unable: those('unable') }
}

/**
 * The holders before this gateway, where the envelope came from a partner. Once one of them has asked for the erasure,
 * none is named, because a request does not say how far back it began.
 */
export function stillHolding({ peers }: Setup, { arrivals }: EnvelopeRecord, erasure: Erasure): string[] | undefined {
  const replyWaiters = [erasure.by, ...(erasure.requests ?? []).map(({ by }) => by)]
  const paths = arrivals.flatMap(({ from, path }) => ((peers.get(from)?.gateway ?? true) ? [path.split(' ')] : []))
  const holders = new Set(paths.filter((path) => !path.some((holder) => replyWaiters.includes(holder))).flat())
  return holders.size > 0 ? [...holders] : undefined
}

function statusOf(erasure: Erasure, peer: string, { state, code }: FeedItem): ErasureStatus {
  if (hasSigned(erasure, peer)) return { peer, state: 'confirmed' }
  if (state === 'delivered' && erasure.hubs.includes(peer)) return { peer, state: 'told' }
  const names = untoldAt(erasure, peer).flatMap(({ name }) => name ?? [])
  const subscriptions = names.length > 0 ? names : undefined
  return state === 'parked' ? { peer, state: 'unable', code, subscriptions } : { peer, state: 'pending', subscriptions }
}

function hasSigned({ confirmations }: Erasure, peer: string): boolean {
  return confirmations.some(({ by }) => by === peer)
}
