// What a subscriber's ack settles.
import type { Ack } from '../../client/protocol.js'
import { matchesTopic } from '../../envelope/topic.js'
import { checkReceipts } from '../../evidence/receipt.js'
import type { Policy } from '../../sovereignty/policy.js'
import type { FeedRow } from '../../store/feeds.js'
import { positionOf, unknownCursor } from '../delivery/cursor.js'
import { type Settlement, settle, settlementsOf } from '../delivery/settle.js'
import type { Core } from '../runtime.js'
import type { Peer } from '../setup.js'
import type { Session } from './session.js'

const STEP = 1024

/** The acks of one socket that wait for the same commit. They share one ledger entry, however many they are. */
interface Pending {
  taken: number[]
  receipted: Settlement[]
  upTo: number
  committed: Promise<unknown>
}

const pendingOf = new WeakMap<Session, Pending>()

/** Opens the session's window at once, and resolves when the ack is durable. Throws if the ack is not in order. */
export function acknowledge(core: Core, peer: Peer, session: Session, ack: Ack): Promise<unknown> {
  const upTo = positionOf(core.store, peer.id, ack.cursor)
  if (upTo > session.position) throw unknownCursor()
  const since = ack.since === undefined || peer.gateway ? undefined : positionOf(core.store, peer.id, ack.since)
  const beyond = session.positions.findIndex((position) => position > upTo)
  const positions = session.positions.slice(0, beyond < 0 ? undefined : beyond)
  if (positions.length === 0 && since === undefined) return Promise.resolve()

  const receipted = receiptsIn(core, peer, positions, ack)
  session.positions.splice(0, positions.length)
  for (const size of session.sizes.splice(0, positions.length)) session.unackedBytes -= size
  session.progressAt = Date.now()
  session.proven = true
  // A gateway's place moves only with its receipts, so that what it did not answer for is sent again.
  session.owesReceipt ||= peer.gateway && !receipted
  if (peer.gateway && !receipted) return Promise.resolve()

  const pending = pendingOf.get(session) ?? beginPending(core, peer, session)
  if (receipted) pending.receipted.push(...receipted)
  else pending.taken.push(...positions)
  pending.upTo = Math.max(pending.upTo, upTo)
  return since === undefined
    ? pending.committed
    : Promise.all([pending.committed, settleEarlier(core, peer, session, since, upTo)])
}

function beginPending(core: Core, peer: Peer, session: Session): Pending {
  const committed = core.store.commit((now) => {
    pendingOf.delete(session)
    for (const settlement of pending.receipted) settle(core, peer.id, settlement, now)
    settle(core, peer.id, { proof: 'socket', delivered: pending.taken, refused: [] }, now)
    if (session.name !== undefined && !session.owesReceipt) core.store.names.save(peer.id, session.name, pending.upTo)
  })
  const pending: Pending = { taken: [], receipted: [], upTo: 0, committed }
  pendingOf.set(session, pending)
  return pending
}

function receiptsIn(
  { setup, store, links }: Core,
  peer: Peer,
  positions: number[],
  ack: Ack,
): Settlement[] | undefined {
  const given = ack.receipts ?? (ack.receipt === undefined ? undefined : [ack.receipt])
  if (!given) return undefined
  const { receipts } = checkReceipts(given, store.feeds.sentAt(peer.id, positions), peer.id, setup.id, setup.trust)
  for (const { at } of receipts) links.sawClock(peer.id, Date.parse(at))
  return settlementsOf(receipts, positions)
}

/** Rows that an earlier socket was sent and that are still queued. A socket goes over each stretch once, in steps. */
async function settleEarlier(core: Core, peer: Peer, session: Session, since: number, upTo: number): Promise<void> {
  const { topics, caughtUpTo = 0 } = session
  session.caughtUpTo = Math.max(caughtUpTo, upTo)
  const wasSent = ({ position, topic, policy }: FeedRow, now: number): boolean =>
    position <= upTo && (!topics || matchesTopic(topics, topic)) && now < (JSON.parse(policy) as Policy).expires_at
  for (let after = Math.max(since, caughtUpTo); after < upTo; ) {
    await core.store.commit((now) => {
      const rows = core.store.feeds.rowsAfter(peer.id, after, STEP, true)
      const delivered = rows.filter((row) => wasSent(row, now)).map(({ position }) => position)
      settle(core, peer.id, { proof: 'socket', delivered, refused: [] }, now)
      after = rows.at(-1)?.position ?? upTo
    })
  }
}
