// Turns a subscriber's acks into recorded deliveries and refusals.

import type { Ack } from '../../client/protocol.js'
import { hasDeliveryLink, type Peer } from '../../config/setup.js'
import { matchesTopic } from '../../envelope/topic.js'
import { checkReceipts, keysIn } from '../../evidence/receipt.js'
import { envelopesOf } from '../../store/store.js'
import { wentBack } from '../commit/writer.js'
import { reviseConsumer } from '../consumers/consumers.js'
import { mayHaveBeenSent } from '../consumers/ranges.js'
import type { Session } from '../consumers/session.js'
import { positionsOf, unknownCursor } from '../delivery/cursor.js'
import type { OutboxContext } from '../delivery/outbox.js'
import { type Settlement, settle, settlementsOf } from '../delivery/settle.js'
import { ITEMS_PER_STEP } from '../runtime.js'
import type { ConsumerSessions } from './consumer-sessions.js'

/** The acks of one socket that wait for the same commit. They share one ledger entry, however many they are. */
interface Pending {
  taken: Settlement
  receipted: Settlement[]
  upTo: number
  committed: Promise<void>
}

export class Acks {
  readonly #pending = new WeakMap<Session, Pending>()
  /** Sessions with an ack whose commit may have failed. A later ack must not move their offset past those envelopes. */
  readonly #unrecorded = new WeakSet<Session>()

  constructor(
    private readonly options: OutboxContext,
    private readonly consumerSessions: Pick<ConsumerSessions, 'sentEarlier'>,
  ) {}

  /** Resolves once the session's window is open again. `committed` follows when the ack is durable. */
  async take(peer: Peer, session: Session, ack: Ack): Promise<{ committed?: Promise<unknown> }> {
    const { store, writer, clock } = this.options
    const { losses } = writer
    const positionsIn = (cursors: string[]): Promise<number[]> =>
      positionsOf(store, peer.id, writer.peer(peer.id).tail, cursors)
    const [upTo = 0, since] = await positionsIn(
      ack.since === undefined || peer.gateway ? [ack.cursor] : [ack.cursor, ack.since],
    )
    // A puller may acknowledge a retried envelope beyond the position that its new socket has read to.
    const readTo = session.position
    if (upTo > readTo && !session.positions.includes(upTo)) throw unknownCursor()
    const refusedPositions = await positionsIn(ack.refused?.map(({ cursor }) => cursor) ?? [])
    const refusals = new Map(refusedPositions.map((position, index) => [position, ack.refused?.[index]?.code ?? '']))
    const positions = session.positions.slice(0, coveredBy(upTo, session.positions))
    if (positions.length === 0 && since === undefined) return {}

    const given = ack.receipts ?? (ack.receipt === undefined ? undefined : [ack.receipt])
    const receipted = given && (await receiptsIn(this.options, peer, positions, given))
    if (writer.losses !== losses) throw wentBack()
    session.positions.splice(0, positions.length)
    for (const size of session.sizes.splice(0, positions.length)) session.unackedBytes -= size
    session.progressAt = clock.now()
    session.proven = true
    if (session.peeks) return {}
    if (peer.gateway && !receipted) {
      // A gateway's offset moves only with its receipts, so that envelopes without a receipt are sent again.
      session.owesReceipt = true
      this.options.outbox.abandon(peer.id)
      return {}
    }

    const pending = this.#pending.get(session) ?? this.#begin(peer, session)
    // A hub's link, such as a webhook, sends only what is still queued. So there an ack moves only the subscriber's offset.
    const settlesFeed = !hasDeliveryLink(peer)
    if (receipted) pending.receipted.push(...receipted)
    else if (settlesFeed) sortIntoSettlement(positions, refusals, pending.taken)
    pending.upTo = Math.max(pending.upTo, Math.min(upTo, readTo))
    if (since === undefined || !settlesFeed) return pending
    const earlier = this.#settleEarlier(peer, session, { from: since, to: upTo }, refusals)
    return { committed: Promise.all([pending.committed, earlier]) }
  }

  #begin({ id, gateway }: Peer, session: Session): Pending {
    const settlements = (): Settlement[] => {
      this.#pending.delete(session)
      return [...pending.receipted, pending.taken]
    }
    const committed = this.options.outbox.settle(id, settlements, undefined, async (tx) => {
      if (session.name === undefined || session.owesReceipt || this.#unrecorded.has(session)) return
      await reviseConsumer(tx, id, session.name, (consumer) => ({
        ...consumer,
        // A puller's retried envelopes lie behind its offset, which must not move back.
        offset: gateway ? Math.max(consumer.offset ?? 0, pending.upTo) : pending.upTo,
      }))
    })
    committed.catch(() => this.#unrecorded.add(session))
    const pending: Pending = {
      taken: { proof: 'socket', delivered: [], refused: [] },
      receipted: [],
      upTo: 0,
      committed,
    }
    this.#pending.set(session, pending)
    return pending
  }

  /**
   * Settles envelopes that an earlier socket was sent and that are still queued. A socket covers each range once, in
   * steps.
   */
  async #settleEarlier(
    { id }: Peer,
    session: Session,
    claimed: { from: number; to: number },
    refusals: Map<number, string>,
  ): Promise<void> {
    const { topics = ['>'], caughtUpTo = 0 } = session
    session.caughtUpTo = Math.max(caughtUpTo, claimed.to)
    for (let after = Math.max(claimed.from, caughtUpTo); after < claimed.to; ) {
      after = await this.options.writer.submit(async (tx) => {
        const { items, last = claimed.to } = await tx.feed(id, after, ITEMS_PER_STEP, 'queued')
        const records = await tx.envelopes(items.map(({ envelope }) => envelope))
        const ranges = await this.consumerSessions.sentEarlier(tx, id, session)
        const handled = items.filter(({ position, envelope, call }) => {
          const record = records.get(envelope)
          if (!record || call || position > claimed.to || tx.now >= record.policy.expires_at) return false
          return matchesTopic(topics, record.topic) && mayHaveBeenSent(ranges, { position }, record.topic)
        })
        const positions = handled.map(({ position }) => position)
        await settle(tx, id, sortIntoSettlement(positions, refusals, { proof: 'socket', delivered: [], refused: [] }))
        return last
      })
    }
  }
}

/**
 * The settlements in a gateway's receipts for these positions. Throws unless the receipts verify and cover every
 * position.
 */
export async function receiptsIn(
  options: OutboxContext,
  { id }: Peer,
  positions: number[],
  given: unknown[],
): Promise<Settlement[]> {
  const { store, setup } = options
  const health = options.health.of(id)
  for (const keyId of keysIn(given, id)) health.signedWith(keyId)
  const items = await store.items(id, positions)
  const records = await envelopesOf(store, items)
  const sent = items.map(({ envelope, signature }) => ({ digest: records.get(envelope)?.digest, signature }))
  const { receipts } = checkReceipts(given, sent, id, setup().id, setup().trust)
  for (const { at } of receipts) health.sawClock(Date.parse(at), true)
  return settlementsOf(
    receipts,
    items.map(({ position }) => position),
  )
}

/**
 * How many unacknowledged envelopes an ack covers. A puller's retries are out of order, so an exact match takes
 * priority.
 */
function coveredBy(upTo: number, positions: number[]): number {
  const place = positions.indexOf(upTo)
  if (place >= 0) return place + 1
  const beyond = positions.findIndex((position) => position > upTo)
  return beyond < 0 ? positions.length : beyond
}

/**
 * Sorts positions into delivered and refused. An envelope that expired at the subscriber is neither: it is recorded as
 * undelivered when it is erased.
 */
function sortIntoSettlement(positions: number[], refusals: Map<number, string>, into: Settlement): Settlement {
  for (const position of positions) {
    const code = refusals.get(position)
    if (code === undefined) into.delivered.push(position)
    else if (code !== 'expired') into.refused.push([position, code])
  }
  return into
}
