// The one way out of a shard. Sockets and links of every kind get their envelopes here, and report back here.

import { ensure, groupBy, sum } from '../../base/collections.js'
import { WINDOW } from '../../client/protocol.js'
import { BEHIND_FILE, isSetAside } from '../../store/records.js'
import { isRecovering, RECOVERING } from '../commit/items.js'
import type { Decide } from '../commit/writer.js'
import type { ShardContext } from '../context.js'
import {
  dropExpired,
  type FeedQuery,
  type Gate,
  type Outgoing,
  type Page,
  type PendingWrites,
  type Read,
  readFeed,
} from './feed.js'
import { LinkOrder } from './link-order.js'
import { mayMove, mustWait, parkBehind } from './recovering.js'
import { restamp } from './restamp.js'
import { type Parked, park, type Settlement, settle } from './settle.js'
import { overtakenFiles } from './transfers.js'
import { BacklogWindows, callsInWindow } from './windows.js'

/** After a longer read, this process may have been frozen, and may not have heard of another replica's erasure. */
const LONG_READ_MS = 2000

interface OutboxOptions extends ShardContext {
  /** Nothing may be sent until a restored store has caught up with its journal. */
  recovery: { ready(): Promise<void> }
}

export type OutboxContext = ShardContext & { outbox: Outbox }

export class Outbox {
  readonly #links = new Map<string, LinkOrder>()
  readonly #windows: BacklogWindows
  /** For the first envelope of each page, what `#version` was just before the page was read. */
  readonly #readAt = new WeakMap<Outgoing, string>()

  constructor(private readonly options: OutboxOptions) {
    this.#windows = new BacklogWindows(options.clock)
  }

  /** Milliseconds until `forLink` has a retry to offer. */
  retryIn(peer: string): number {
    return this.#linkTo(peer).retryIn
  }

  /** How many envelopes a link may have in flight to the peer now. */
  windowFor(peer: string): number {
    return this.#windows.of(peer)
  }

  /**
   * Whether any envelope of a page may have been erased since the read. Call it just before sending, with no await in
   * between.
   */
  isStale(peer: string, items: Outgoing[]): boolean {
    const [first] = items
    return first !== undefined && this.#readAt.get(first) !== this.#version(peer)
  }

  /** The next page for a hub's socket. */
  async forSubscriber(peer: string, query: FeedQuery): Promise<Page> {
    const gate: Gate = (item, record) =>
      mayMove(this.options.writer.peer(peer), { item, record }) ? 'stop' : this.#forHubs(item, record)
    return (await this.#read(peer, query, () => gate, 'stop')).page
  }

  /** The envelopes at these positions, for a hub's work queue. One that is neither sent nor barred may be sent later. */
  forQueue(peer: string, positions: number[]): Promise<Read> {
    return this.#read(peer, { ...allAt(positions), withDiscarded: true }, () => this.#forHubs)
  }

  /** The envelope at this position, for a peer that asks for it or is sent its parts. */
  forFetch(peer: string, position: number, withDiscarded?: boolean): Promise<Read> {
    return this.#read(peer, { ...allAt([position]), withDiscarded })
  }

  /** Whether the partner has answered for all that must reach it before this file. */
  isNext(peer: string, position: number): Promise<boolean> {
    return this.#linkTo(peer).isNext(position)
  }

  /** The next page for a link. */
  forLink(peer: string, query: FeedQuery): Promise<Page> {
    return this.#linkTo(peer).next(query)
  }

  /**
   * The positions of the queued calls that may be in flight at once. A hub has no window, because it settles a request
   * only by replying.
   */
  async callWindow(peer: string): Promise<number[]> {
    const { store, writer, setup, clock } = this.options
    const { calls = [], waitingBytes } = writer.peer(peer)
    const mayOverflow = setup().peers.get(peer)?.gateway && sum(Object.values(waitingBytes)) > WINDOW.bytes
    return mayOverflow ? callsInWindow(store, peer, calls, clock.now()) : calls
  }

  /** Those of these calls that may be sent now. */
  async forCalls(peer: string, calls: number[]): Promise<Outgoing[]> {
    this.#windows.sent(peer, calls)
    return (await this.#read(peer, allAt(calls))).page.items
  }

  /** Records refusals at once, because they fail their calls. Deliveries wait briefly, to share a commit. */
  async settleCalls(peer: string, settlements: Settlement[], losses?: number): Promise<void> {
    this.#windows.answered(
      peer,
      settlements.flatMap(({ delivered }) => delivered),
    )
    if (settlements.some(({ refused }) => refused.length > 0)) return this.settle(peer, () => settlements, losses)
    if (settlements.length === 0) return
    await this.options.writer.submitUnhurried(async (tx) => {
      for (const settlement of settlements) await settle(tx, peer, settlement)
    }, losses)
  }

  /**
   * Records a peer's answers. `losses` is the value of `Writer.losses` from before the positions were read. `also` runs
   * in the same commit.
   */
  async settle(peer: string, settlements: () => Settlement[], losses?: number, also?: Decide<void>): Promise<void> {
    const answered: number[] = []
    const parked = await this.options.writer.submit(
      async (tx) => {
        const all: Parked[] = []
        for (const settlement of settlements()) {
          all.push(...(await settle(tx, peer, settlement)))
          answered.push(...settlement.delivered, ...settlement.refused.map(([position]) => position))
        }
        await also?.(tx)
        return all
      },
      undefined,
      losses,
    )
    this.#noteParked(peer, 'parked', parked)
    this.#links.get(peer)?.answered(answered)
  }

  /** Call when the envelopes that a link has in flight will get no answer. */
  abandon(peer: string): void {
    this.#links.get(peer)?.abandon()
  }

  /** Retries the parked envelopes of one peer, or of all peers, at once. */
  retryNow(peer?: string): void {
    for (const [id, link] of this.#links) if ((peer ?? id) === id) link.hurry(true)
    this.options.changed()
  }

  /** Call after a commit with an unknown outcome, or when another process may have served the peer in the meantime. */
  forgetRetryGroups(peer?: string): void {
    for (const [id, link] of this.#links) if ((peer ?? id) === id) link.forget()
  }

  #linkTo(peer: string): LinkOrder {
    return ensure(this.#links, peer, () => new LinkOrder(peer, (...read) => this.#read(peer, ...read), this.options))
  }

  /** A stamp made before the ledger's time was reset may be dated in the future. It would stop a hub that verifies stamps. */
  readonly #forHubs: Gate = ({ queuedAt, state }) => {
    if (!this.options.time.isPostdated(queuedAt)) return 'send'
    return state === 'queued' ? { hold: 'clock-skew' } : 'pass'
  }

  /** It changes whenever an envelope that the peer may be sent is erased on request, and at a restore. */
  #version(peer: string): string {
    const { writer } = this.options
    return `${writer.peer(peer).notices?.tail} ${writer.shard.trees.at(-1)?.seed}`
  }

  /**
   * Reads until it has a page with no pending writes, under terms that are still in force. After a restore, an envelope
   * may have to wait for a partner, but only a queued one can be parked. `atRestored` says what to do at the others.
   */
  async #read(id: string, query: FeedQuery, gate?: () => Gate, atRestored: 'pass' | 'stop' = 'pass'): Promise<Read> {
    const { store, writer, time, cluster, clock } = this.options
    const waiting = new Set<number>()
    const gateFor =
      (inner?: Gate): Gate =>
      (item, record) => {
        if (isRecovering(item)) return 'pass'
        if (!waiting.has(item.position)) return inner?.(item, record) ?? 'send'
        return item.state === 'queued' ? { hold: RECOVERING } : atRestored
      }
    for (;;) {
      await cluster.confirm()
      await this.options.recovery.ready()
      const version = this.#version(id)
      let now = time.ledgerTime(await time.now())
      const [setup, startedAt] = [this.options.setup(), clock.elapsed()]
      const read = await readFeed(
        store,
        { setup, peer: setup.peer(id), tail: writer.peer(id).tail, now, gate: gateFor(gate?.()) },
        query,
      )
      const source = {
        setup,
        peer: (each: string) => writer.peer(each),
        itemsOf: (ids: number[]) => store.itemsOf(ids),
      }
      for (const position of await mustWait(source, id, read.chosen)) waiting.add(position)
      if (read.chosen.some(({ item }) => waiting.has(item.position))) continue
      const isUnnoted = setup.peer(id).gateway && !writer.peer(id).wasSentSubjects
      if (isUnnoted && read.chosen.some(({ record }) => record.about)) {
        await this.#noteSubjects(id, read)
        continue
      }
      if (clock.elapsed() - startedAt > LONG_READ_MS) await writer.catchUp()
      const { page } = read
      // The page is not read again for an expiry, or a slow store might never deliver anything.
      do {
        if (!query.positions && [page, ...page.items].some(({ gap }) => gap > 0))
          await time.noteSkipped(id, page.position, now)
        await cluster.confirm()
        now = time.ledgerTime(await time.now())
      } while (dropExpired(read, now))
      if (page.items[0]) this.#readAt.set(page.items[0], version)
      if (Object.values(read.writes).some((positions) => positions.length > 0))
        await this.#writePending(id, read.writes)
      else if (setup === this.options.setup() && version === this.#version(id)) return read
    }
  }

  /** Records that a partner is about to get data about a person. Until then, no request to erase a person goes to it. */
  #noteSubjects(peer: string, { chosen }: Read): Promise<void> {
    const positions = chosen.flatMap(({ item, record }) => (record.about ? item.position : []))
    return this.options.writer.submit(async (tx) => {
      if ((await tx.itemsAt(peer, positions)).some(({ stamp }) => stamp)) tx.editPeer(peer).wasSentSubjects = true
    })
  }

  async #writePending(peer: string, writes: PendingWrites): Promise<void> {
    const [withheld, held] = await this.options.writer.submit(async (tx) => {
      if (tx.outdated) throw tx.outdated
      await restamp(tx, peer, writes.restamp)
      for (const position of await overtakenFiles(tx, peer, writes.hold)) writes.hold.push([position, BEHIND_FILE])
      return [await park(tx, peer, 'withheld', writes.withhold), await park(tx, peer, 'parked', writes.hold)]
    })
    this.#noteParked(peer, 'withheld', withheld ?? [])
    this.#noteParked(peer, 'parked', held ?? [])
    // An envelope that is queued again for a partner that has lost it may already have newer ones behind it.
    const recovering = held?.filter(({ code }) => code === RECOVERING) ?? []
    if (recovering.length > 0) await parkBehind(this.options.writer, peer, recovering)
    if (writes.hold.some(([, code]) => !isSetAside({ code }))) this.#links.get(peer)?.hurry()
  }

  #noteParked(peer: string, event: 'parked' | 'withheld', parked: Parked[]): void {
    if (event === 'parked') this.#links.get(peer)?.parked(parked)
    const news = parked.filter((each) => each.isNews && !isSetAside(each))
    for (const [code, { length: count }] of groupBy(news, (each) => each.code))
      this.options.log(code === 'content-damaged' ? 'error' : 'warn', event, { peer, code, count })
  }
}

function allAt(positions: number[]): FeedQuery {
  return { positions, after: 0, count: Number.POSITIVE_INFINITY, bytes: Number.POSITIVE_INFINITY }
}
