// What a subscriber's ack settles.
import type { Ack } from '../../client/protocol.js'
import { matchesTopic } from '../../envelope/topic.js'
import { checkReceipts } from '../../evidence/receipt.js'
import type { Policy } from '../../sovereignty/policy.js'
import { positionOf, unknownCursor } from '../delivery/cursor.js'
import { type Settlement, settle, settlementsOf } from '../delivery/settle.js'
import type { Core } from '../runtime.js'
import type { Peer } from '../setup.js'
import type { Session } from './session.js'

/** Opens the session's window at once, and resolves when the ack is durable. Throws if the ack is not in order. */
export function acknowledge(core: Core, peer: Peer, session: Session, ack: Ack): Promise<unknown> {
  const { store } = core
  const upTo = positionOf(store, peer.id, ack.cursor)
  if (upTo > session.position) throw unknownCursor()
  const since = ack.since === undefined ? undefined : positionOf(store, peer.id, ack.since)
  const positions = session.positions.filter((position) => position <= upTo)
  if (positions.length === 0 && since === undefined) return Promise.resolve()

  const settlements = settlementsFor(core, peer, positions, ack)
  session.positions.splice(0, positions.length)
  for (const size of session.sizes.splice(0, positions.length)) session.unackedBytes -= size
  session.progressAt = Date.now()
  session.proven = true

  return store.commit((now) => {
    for (const settlement of settlements) settle(core, peer.id, settlement, now)
    if (since !== undefined && !peer.gateway) settleEarlier(core, peer, session, since, upTo, now)
    // A gateway's place moves only with its receipts, so that what it did not answer for is sent again.
    if (session.name !== undefined && (settlements.length > 0 || !peer.gateway))
      store.names.save(peer.id, session.name, upTo)
  })
}

function settlementsFor(core: Core, peer: Peer, positions: number[], { receipt, receipts }: Ack): Settlement[] {
  const given = receipts ?? (receipt === undefined ? undefined : [receipt])
  if (!given) return peer.gateway ? [] : [{ proof: 'socket', delivered: positions, refused: [] }]
  const { setup, store, links } = core
  const answered = checkReceipts(given, store.feeds.sentAt(peer.id, positions), peer.id, setup.id, setup.trust)
  for (const { at } of answered.receipts) links.sawClock(peer.id, Date.parse(at))
  return settlementsOf(answered.receipts, positions)
}

/** Rows that an earlier socket was sent and that are still queued. */
function settleEarlier(core: Core, peer: Peer, { topics }: Session, since: number, upTo: number, now: number): void {
  for (let after = since; after < upTo; ) {
    const rows = core.store.feeds.rowsAfter(peer.id, after, 1024, true)
    const wasSent = rows.filter(
      (row) =>
        row.position <= upTo &&
        (!topics || matchesTopic(topics, row.topic)) &&
        now < (JSON.parse(row.policy) as Policy).expires_at,
    )
    settle(core, peer.id, { proof: 'socket', delivered: wasSent.map(({ position }) => position), refused: [] }, now)
    after = rows.at(-1)?.position ?? upTo
  }
}
