// Records what a hub's sockets are sent, from their start until they close or are lost in a crash.

import { groupBy } from '../../base/collections.js'
import { DELETED, type SentRange } from '../../store/records.js'
import type { Transaction } from '../commit/transaction.js'
import { reviseConsumer, UNNAMED } from '../consumers/consumers.js'
import { covers, isExact, withClosed, withLost, withOpened } from '../consumers/ranges.js'
import type { Session } from '../consumers/session.js'
import type { ShardContext } from '../context.js'
import { addToNotices, adoptAfterRestore, deleteConsumer } from '../erasure/consumers.js'

/** Sessions whose socket has closed. A job that was already waiting must not open a range for one of them. */
const ended = new WeakSet<Session>()

/** Call this before each send. If other hosts took this one for dead, they closed its ranges, and it opens them again. */
export async function keepRangeOpen(options: ShardContext, hub: string, session: Session): Promise<void> {
  const epoch = options.writer.peer(hub).openRanges?.[options.cluster.id]?.epoch
  if (epoch === undefined || epoch !== session.epoch)
    await options.writer.submit((tx) => openRange(options, tx, hub, session))
}

async function openRange(options: ShardContext, tx: Transaction, hub: string, session: Session): Promise<void> {
  const { topics, start: from, hearsErasures, hearsSubjects, peeks } = session
  const openAt = options.cluster.id
  await reviseConsumer(tx, hub, nameOf(session), (consumer) => {
    if (ended.has(session)) return consumer
    session.epoch = tx.peer(hub).openRanges?.[openAt]?.epoch ?? tx.shard.version
    const answersNotices = peeks ? consumer.answersNotices : hearsErasures || hearsSubjects
    return { ...consumer, answersNotices, sent: withOpened(consumer.sent, { topics, from, openAt }) }
  })
}

export class ConsumerSessions {
  /** Closed sockets whose end has not been committed yet, each with its hub. */
  readonly #closed = new Map<Session, string>()
  /** The job that will commit those ends, until it begins. */
  #next?: Promise<void>

  /** `sessionsOf` gives a peer's sockets that are open here. */
  constructor(
    private readonly options: ShardContext,
    private readonly sessionsOf: (peer: string) => Session[],
  ) {}

  /** Call this before the socket is sent anything. `hasOffset` says whether its name had an offset before this socket. */
  async start(tx: Transaction, hub: string, session: Session, hasOffset: boolean): Promise<void> {
    if (!(await tx.consumer(hub, nameOf(session)))?.sent.length) await adopt(tx, hub, session, hasOffset)
    await openRange(this.options, tx, hub, session)
  }

  end(hub: string, session: Session): void {
    ended.add(session)
    if (session.epoch === undefined) return
    this.#closed.set(session, hub)
    this.write().catch(() => undefined)
  }

  /** Commits the ends of closed sockets. After a failure, this is retried when the next socket closes or starts. */
  async write(): Promise<void> {
    if (this.#closed.size === 0) return
    this.#next ??= this.#commitClosed()
    await this.#next
  }

  /**
   * What the subscription's other sockets were sent, for an ack that covers earlier sockets. A socket on another host
   * counts up to the end of the feed.
   */
  async sentEarlier(tx: Transaction, hub: string, session: Session): Promise<SentRange[]> {
    const here = this.options.cluster.id
    const others = this.#unrecorded(hub).filter((other) => other !== session && other.name === session.name)
    const consumers = [await tx.consumer(hub, nameOf(session)), await tx.consumer(hub, DELETED)]
    const stored = consumers.flatMap((consumer) => consumer?.sent ?? [])
    return [...stored.filter((range) => isExact(range) && range.openAt !== here), ...others.map(rangeOf)]
  }

  /** Closes the ranges of sockets that were lost in a crash: those of our previous process, or of a dead host. */
  endLost(): void {
    const { setup, writer, cluster } = this.options
    const here = cluster.id
    for (const hub of setup().peers.keys()) {
      const inUse = (): number => new Set(this.#unrecorded(hub).map(({ name, topics }) => `${topics} ${name}`)).size
      const counts = Object.entries(writer.peer(hub).openRanges ?? {})
      if (!counts.some(([host, { count }]) => (host === here ? count > inUse() : !cluster.isAlive(host)))) continue
      writer
        .submit(async (tx) => {
          const sessions = groupBy(this.#unrecorded(hub), nameOf)
          const dead = Object.keys(tx.peer(hub).openRanges ?? {}).filter(
            (host) => host !== here && !cluster.isAlive(host),
          )
          for (const { name, sent } of await tx.consumers(hub)) {
            const isLost = (range: SentRange): boolean =>
              range.openAt === here ? !isInUse(range, sessions.get(name)) : dead.includes(range.openAt as string)
            await reviseConsumer(tx, hub, name, (each) => ({ ...each, sent: withLost(sent, isLost, tx.peer(hub)) }))
          }
        })
        .catch(() => undefined)
    }
  }

  /** Deletes a subscription, so that no erasure waits for its acknowledgement. */
  delete(hub: string, name: string): Promise<void> {
    return this.options.writer.submit((tx) => deleteConsumer(tx, hub, name))
  }

  async #commitClosed(): Promise<void> {
    const committed = this.options.writer.submit(async (tx) => {
      this.#next = undefined
      const closed = [...this.#closed]
      for (const [hub, own] of groupBy(closed, ([, id]) => id)) {
        const ending = new Set(own.map(([session]) => session))
        const staying = this.#unrecorded(hub).filter((session) => !ending.has(session))
        for (const session of ending) await this.#closeRange(tx, hub, session, staying)
      }
      return closed
    })
    committed.catch(() => {
      this.#next = undefined
    })
    for (const [session] of await committed) this.#closed.delete(session)
  }

  #closeRange(tx: Transaction, hub: string, session: Session, staying: Session[]): Promise<void> {
    const [here, { tail, queued }] = [this.options.cluster.id, tx.peer(hub)]
    // The feed is shorter than the socket's position if the store has gone back.
    const [from, to] = [Math.min(session.start, tail), Math.min(session.position, tail)]
    const added: SentRange[] = [{ topics: session.topics, from, to }]
    // A call's request is sent ahead of the socket's position.
    if (session.takesCalls && to < tail) added.push({ topics: session.topics, from: to, to: tail, isWidened: true })
    const others = staying.filter(({ name }) => name === session.name)
    return reviseConsumer(tx, hub, nameOf(session), (consumer) => {
      // The subscription has been deleted.
      if (consumer.sent.length === 0) return consumer
      const kept = consumer.sent.filter(
        (range) => range.openAt !== here || !covers(range, session) || isInUse(range, others),
      )
      return { ...consumer, sent: added.reduce((ranges, range) => withClosed(ranges, range, queued > 0), kept) }
    })
  }

  /** The sockets here that have opened a range, and whose end has not been committed. */
  #unrecorded(hub: string): Session[] {
    const closed = [...this.#closed].flatMap(([session, id]) => (id === hub ? session : []))
    return [...this.sessionsOf(hub).filter(({ epoch }) => epoch !== undefined), ...closed]
  }
}

/**
 * Handles a subscription that has no ranges on record. It may have received envelopes, and has had no notices of their
 * erasure. With `hasOffset`, release 0.1.0 stored only its offset, so it may have received anything. Otherwise a
 * restore may have lost its record.
 */
async function adopt(tx: Transaction, hub: string, session: Session, hasOffset: boolean): Promise<void> {
  const { name = UNNAMED, topics = ['>'] } = session
  if (!hasOffset) return adoptAfterRestore(tx, hub, name, topics)
  const everything: SentRange = { from: 0, to: tx.peer(hub).tail, isWidened: true }
  await reviseConsumer(tx, hub, name, (consumer) => ({ ...consumer, sent: [everything] }))
  await addToNotices(tx, hub, name, () => true)
}

function nameOf({ name = UNNAMED }: Session): string {
  return name
}

function rangeOf({ topics, start, position }: Session): SentRange {
  return { topics, from: start, to: position }
}

function isInUse(range: SentRange, sessions: Session[] = []): boolean {
  return sessions.some((session) => covers(range, session))
}
