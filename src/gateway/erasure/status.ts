// Computes the progress of an erasure, for a trace and for this gateway's own confirmation.

import type { Setup } from '../../config/setup.js'
import { MAX_ERASURES } from '../../evidence/erasure.js'
import type { EnvelopeRecord, Erasure, Notice } from '../../store/records.js'
import { queueOfConsumer, untoldAt } from '../consumers/consumers.js'

/** The code for a gateway that a partner reports as confirmed, without a signature from that gateway that verifies. */
export const UNVERIFIED = 'confirmation-unverified'

/** The status of an erasure at one peer. A hub signs nothing, so its final state is `told`. */
export interface ErasureStatus {
  peer: string
  state: 'confirmed' | 'told' | 'pending' | 'unable'
  code?: string
  /** For a gateway further down the chain, the partner that reported its status. */
  via?: string
  /** For a hub, those of its subscriptions that have not been told. Those without a name are ''. */
  subscriptions?: string[]
  /** For a hub, those of its work queues that have not been told. */
  queues?: string[]
}

/**
 * The status at every peer that was sent the erasure, and at the gateways that those peers passed it to. A request can go
 * round in a circle, and back to `self`. If this gateway listed itself as pending, its partners would wait for ever.
 */
export function statusesOf(erasure: Erasure, notices: Notice[], self: string): ErasureStatus[] {
  const direct = notices.map((notice) => statusOf(erasure, notice))
  const all = new Map(direct.map((status) => [status.peer, status]))
  const reported = direct.flatMap(({ peer }) => statusesBeyond(erasure, peer, self))
  // Gateways in a circle could otherwise keep telling each other that one beyond them is pending.
  for (const status of [...reported.filter(({ state }) => state !== 'pending'), ...reported])
    if (!all.has(status.peer)) all.set(status.peer, status)
  return [...all.values()]
}

/** The status at each gateway that a partner's confirmation names. `confirmed` needs that gateway's own signature. */
export function statusesBeyond(erasure: Erasure, via: string, self: string): ErasureStatus[] {
  const onward = erasure.confirmations.find(({ by }) => by === via)?.onward
  return (['confirmed', 'pending', 'unable'] as const).flatMap((state) =>
    (onward?.[state] ?? [])
      .filter((peer) => peer !== self)
      .map((peer): ErasureStatus => {
        if (hasSigned(erasure, peer)) return { peer, state: 'confirmed', via }
        return state === 'confirmed' ? { peer, state: 'unable', code: UNVERIFIED, via } : { peer, state, via }
      }),
  )
}

/** Groups the gateways among these statuses by state, as a confirmation lists them. */
export function onwardOf(
  { hubs }: Pick<Erasure, 'hubs'>,
  statuses: ErasureStatus[],
  most = MAX_ERASURES.onward,
): Record<'confirmed' | 'pending' | 'unable', string[]> {
  const those = (wanted: ErasureStatus['state']): string[] =>
    statuses
      .filter(({ peer, state }) => state === wanted && !hubs.includes(peer))
      .map(({ peer }) => peer)
      .slice(0, most)
  return { confirmed: those('confirmed'), pending: those('pending'), unable: those('unable') }
}

/**
 * The upstream holders of an envelope that came from a partner. A path is left out if any holder on it requested the
 * erasure, because a request does not say how far upstream the erasure began.
 */
export function stillHolding({ peers }: Setup, { arrivals }: EnvelopeRecord, erasure: Erasure): string[] | undefined {
  // A request to erase a data subject travels upstream too.
  if (erasure.subjectRequest) return undefined
  const requesters = [erasure.by, ...(erasure.requests ?? []).map(({ by }) => by)]
  const paths = arrivals.flatMap(({ from, path }) => ((peers.get(from)?.gateway ?? true) ? [path.split(' ')] : []))
  const holders = new Set(paths.filter((path) => !path.some((holder) => requesters.includes(holder))).flat())
  return holders.size > 0 ? [...holders] : undefined
}

function statusOf(erasure: Erasure, { peer, state, code }: Notice): ErasureStatus {
  if (hasSigned(erasure, peer)) return { peer, state: 'confirmed' }
  if (state === 'delivered' && erasure.hubs.includes(peer)) return { peer, state: 'told' }
  const names = untoldAt(erasure, peer).flatMap(({ name }) => name ?? [])
  const ifAny = (some: string[]): string[] | undefined => (some.length > 0 ? some : undefined)
  const subscriptions = ifAny(names.filter((name) => queueOfConsumer(name) === undefined))
  const untold = { subscriptions, queues: ifAny(names.flatMap((name) => queueOfConsumer(name) ?? [])) }
  return state === 'parked' ? { peer, state: 'unable', code, ...untold } : { peer, state: 'pending', ...untold }
}

export function hasSigned({ confirmations }: Erasure, peer: string): boolean {
  return confirmations.some(({ by }) => by === peer)
}
