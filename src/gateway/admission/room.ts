// Checks that the store, and the sender's quota, have room for a batch. Delivery and erasure continue regardless.

import { Refusal } from '../../base/refusal.js'
import type { Setup } from '../../config/setup.js'
import { callRoleOf } from '../../envelope/call.js'
import type { FilesState } from '../../store/state.js'
import type { Space } from '../../store/store.js'
import { routingOf } from '../../terms/routing.js'
import { destinations } from '../../terms/terms.js'
import { filesOf } from '../commit/files.js'
import type { Transaction } from '../commit/transaction.js'
import type { Context, Inspected } from './inspect.js'

/** Extra room for calls beyond a sender's quota, so that its backlog does not block its calls. */
const CALLS_BYTES = 256 * 1_048_576

export function checkRoom(
  { setup, peer }: Context,
  envelopes: Inspected[],
  space: Space,
  feeds: string[],
  state: Pick<Transaction, 'peer' | 'shard'>,
): void {
  const { store_bytes, peer_bytes } = setup.limits(peer)
  const full = storeFull(setup, space, filesOf(state))
  if (full) throw full
  const { storedBytes } = state.peer(peer.id)
  if (storedBytes < peer_bytes) return
  if (storedBytes < peer_bytes + CALLS_BYTES && envelopes.every(({ message }) => callRoleOf(message))) return

  // While the store has room, the backlog for one destination must not block envelopes for destinations that keep up.
  const waitingFor = (to: string): number =>
    Math.max(
      ...[state.peer(to), ...(state.peer(to).queues ?? [])].map(({ waitingBytes }) => waitingBytes[peer.id] ?? 0),
    )
  const worst = feeds.reduce((one, other) => (waitingFor(other) > waitingFor(one) ? other : one), '')
  const routed = envelopes.flatMap(({ message, verdict }) =>
    verdict.fault ? [] : destinations(setup.terms, routingOf(message, peer.id, setup)),
  )
  const keepsUp = (to: string): boolean => to !== worst && waitingFor(to) < peer_bytes / 2
  if (
    storedBytes - waitingFor(worst) < peer_bytes &&
    routed.every(keepsUp) &&
    space.used + filesOf(state).bytes < store_bytes * 0.75
  )
    return
  const cause = peer.vouched && waitingFor(worst) > 0 ? `, of which ${waitingFor(worst)} wait for ${worst}` : ''
  const message = `${peer.id} has reached its limit of ${peer_bytes} stored bytes${cause}. Try again later.`
  throw new Refusal('peer-store-full', message, { retryAfter: 5 })
}

export function storeFull(setup: Setup, { used, hasRoom }: Space, files: FilesState): Refusal | undefined {
  const message =
    used + files.bytes >= setup.limits().store_bytes
      ? "The gateway's store is full. Try again once content has been erased or the limit raised."
      : !hasRoom && "The gateway's disk is nearly full. Try again once content has been erased or space freed."
  return message ? new Refusal('store-full', message, { retryAfter: 5 }) : undefined
}
