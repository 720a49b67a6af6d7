// Records what a hub's sockets read, from their start until they close or are lost in a crash.

import type { Setup } from '../../config/setup.js'
import type { Untold } from '../../store/records.js'
import { type ErasableRecord, REPEAT_WINDOW_MS } from '../../store/records.js'
import type { OpenRange, SentRange } from '../../store/state.js'
import type { Transaction } from '../commit/transaction.js'
import type { Writer } from '../commit/writer.js'
import { consumersOf, reviseConsumers, UNNAMED, withClosed, withOpened } from '../consumers/consumers.js'
import { atMost, beginRange, endRange, isSameFilter, rangeOf } from '../consumers/ranges.js'
import type { Session } from '../consumers/session.js'
import { mayBeOn, mayHaveForgotten } from '../erasure/forgotten.js'
import { expiryOf, reviseAllUntold } from '../erasure/notices.js'
import type { Replica } from '../replica.js'

export interface ConsumerSessionsOptions {
  writer: Pick<Writer, 'peer' | 'submit'>
  replica?: Pick<Replica, 'id' | 'others'>
  setup(): Setup
}

interface Closed {
  hub: string
  name: string
  range: SentRange & OpenRange
}

/** Call this before the socket is sent anything. */
export async function openConsumer(tx: Transaction, hub: string, session: Session, replica?: string): Promise<void> {
  const { name = UNNAMED, topics, start: from, hearsErasures: hears = false } = session
  beginRange(tx, hub, { topics, from, replica })
  await reviseConsumers(tx, hub, (all) =>
    withOpened(all, { name, topics, from, to: from, openAt: [replica ?? ''], hears }),
  )
}

/**
 * Handles a subscription that has no consumer record. It may have received envelopes, and has had no notices of their
 * erasure. With `hasOffset`, release 0.1.0 stored only its offset, so it may have received anything. Otherwise a
 * restore may have lost its record.
 */
export async function adoptName(tx: Transaction, hub: string, session: Session, hasOffset: boolean): Promise<void> {
  const { name = UNNAMED, topics = ['>'] } = session
  if (!(hasOffset || mayHaveForgotten(tx)) || (await consumersOf(tx, hub)).some((consumer) => consumer.name === name))
    return
  if (hasOffset) await reviseConsumers(tx, hub, (all) => [...all, { name, from: 0, to: 0, openAt: [], hears: false }])
  const mayHaveTaken = (record: ErasableRecord): boolean =>
    record.erasure?.unsure === true && mayBeOn(topics, record.topic) && expiryOf(record) > tx.now - REPEAT_WINDOW_MS
  await reviseAllUntold(tx, hub, ['queued', 'parked', 'delivered'], (untold, record) =>
    hasOffset || mayHaveTaken(record) ? [...untold.filter((each) => each.name !== name), { hub, name }] : untold,
  )
}

export class ConsumerSessions {
  /** Closed sockets whose end has not been committed yet. */
  readonly #closed = new Set<Closed>()

  /** `sessionsOf` gives a peer's sockets that are open here. */
  constructor(
    private readonly options: ConsumerSessionsOptions,
    private readonly sessionsOf: (peer: string) => Session[],
  ) {}

  end(hub: string, session: Session): void {
    const range = { ...rangeOf(session), replica: this.options.replica?.id }
    this.#closed.add({ hub, name: session.name ?? UNNAMED, range })
    this.write().catch(() => undefined)
  }

  /**
   * Commits the ends of closed sockets. After a failure, this is retried when the next socket closes or starts, and so
   * before any ack that depends on it.
   */
  async write(): Promise<void> {
    if (this.#closed.size === 0) return
    const written = await this.options.writer.submit(async (tx) => {
      const closed = [...this.#closed]
      for (const { hub, range } of closed) endRange(tx, hub, range, this.sessionsOf(hub))
      for (const hub of new Set(closed.map((each) => each.hub))) await this.#closeConsumers(tx, hub, () => false)
      return closed
    })
    for (const closed of written) this.#closed.delete(closed)
  }

  /** Ends the ranges of sockets that were lost in a crash: those of our previous process, or of a dead replica. */
  endLost(): void {
    const { setup, writer, replica } = this.options
    const isLost = (peer: string, open: OpenRange): boolean =>
      open.replica === replica?.id
        ? !replica && !this.sessionsOf(peer).some((session) => isSameFilter(session, open))
        : !this.#isAlive(open.replica)
    for (const peer of setup().peers.keys()) {
      if (!writer.peer(peer).reading.some((open) => isLost(peer, open))) continue
      writer
        .submit((tx) => {
          for (const lost of atMost(tx.peer(peer), (open) => isLost(peer, open))) endRange(tx, peer, lost, [])
          return this.#closeConsumers(tx, peer, (other) => !this.#isAlive(other))
        })
        .catch(() => undefined)
    }
  }

  /** Removes a deleted subscription, so that no erasure waits for its acknowledgement. */
  forget(hub: string, name: string): void {
    const giveUp = (each: Untold): Untold => (each.name === name ? { ...each, code: 'subscription-deleted' } : each)
    this.options.writer
      .submit(async (tx) => {
        await reviseConsumers(tx, hub, (all) => all.filter((consumer) => consumer.name !== name))
        await reviseAllUntold(tx, hub, ['queued', 'parked'], (untold) => untold.map(giveUp))
      })
      .catch(() => undefined)
  }

  #closeConsumers(tx: Transaction, hub: string, isGone: (replica: string) => boolean): Promise<void> {
    const here = this.options.replica?.id ?? ''
    const open = new Set(this.sessionsOf(hub).map(({ name = UNNAMED }) => name))
    const isClosed = (name: string, at: string): boolean => (at === here ? !open.has(name) : isGone(at))
    return reviseConsumers(tx, hub, (all) => withClosed(all, tx.peer(hub).tail, isClosed))
  }

  #isAlive(other?: string): boolean {
    return this.options.replica?.others.some(({ id, isAlive }) => isAlive && id === other) ?? false
  }
}
