// Moves envelopes from the feeds to the sockets, within each socket's window and one budget for all.

import { attempt, Refusal } from '../../base/refusal.js'
import { WINDOW } from '../../client/protocol.js'
import { type FeedQuery, type Page, readFeed } from '../delivery/feed.js'
import type { Core } from '../runtime.js'
import type { Peer } from '../setup.js'
import type { Session, Socket } from './session.js'

const PAGE = { count: 256, bytes: 1_048_576 }
const FRAMES_PER_TURN = 8192

/** When others are waiting for memory, a socket that has taken nothing for this long gives its share up. */
const STALL_MS = 2000

interface Read {
  key: string
  page: Page
  frames: string[]
}

type Close = (socket: Socket, reason: Refusal) => void

export class Pump {
  /** When to look again, if some socket is waiting for memory. */
  nextDue: number = Number.POSITIVE_INFINITY
  #scheduled = false

  constructor(
    private readonly core: Core,
    private readonly sessions: Map<Socket, Session>,
    private readonly close: Close,
  ) {}

  /** Asks for a turn. Many requests share one. */
  request(): void {
    if (this.#scheduled || this.sessions.size === 0) return
    this.#scheduled = true
    this.core.runtime.defer(() => {
      this.#scheduled = false
      this.#turn()
    })
  }

  #turn(): void {
    const { setup, store, runtime } = this.core
    const budget = new Budget(runtime.memoryBudget, this.sessions)
    const starved = new Set<string>()
    let last: Read | undefined
    let sent = 0

    for (const [socket, session] of [...this.sessions]) {
      const peer = session.bearer && setup.peers.get(session.bearer.id)
      if (!peer) continue
      const count = Math.min(WINDOW.envelopes - session.positions.length, PAGE.count)
      if (session.position < store.feeds.tail(peer.id) && count > 0) {
        const bytes = budget.allowance(socket, session, peer.id)
        if (bytes === 0 && heldBy(socket, session) === 0) starved.add(peer.id)
        if (bytes === 0) continue
        const maxBytes = Math.min(WINDOW.bytes - session.unackedBytes, 2 * PAGE.bytes)
        const query = {
          after: session.position,
          count,
          bytes: Math.min(bytes, maxBytes),
          maxBytes,
          topics: session.topics,
        }
        const read = attempt(() => this.#read(peer, query, last))
        if (read instanceof Refusal) {
          this.close(socket, read)
          continue
        }
        last = read
        if (read.page.position > session.position) this.request()
        const before = heldBy(socket, session)
        if (before === 0) session.progressAt = Date.now()
        this.#send(socket, session, read.page, read.frames)
        budget.charge(peer.id, heldBy(socket, session) - before)
        // To the back of the line.
        if (this.sessions.delete(socket)) this.sessions.set(socket, session)
        sent += read.frames.length
      }
      this.#conclude(socket, session, store.feeds.tail(peer.id))
      if (sent >= FRAMES_PER_TURN) break
    }

    this.nextDue = starved.size > 0 ? Date.now() + STALL_MS / 2 : Number.POSITIVE_INFINITY
    if (starved.size === 0) return
    this.#evictStalled((peer) => budget.isSpent || starved.has(peer))
    runtime.wakeAt(this.nextDue)
  }

  /** Sockets in step stand next to each other in the line and share one read, so their number adds only the sending. */
  #read(peer: Peer, query: FeedQuery, last?: Read): Read {
    const key = `${peer.id} ${JSON.stringify(query)}`
    if (last?.key === key) return last
    const page = readFeed(this.core, peer, query)
    const frames = page.items.map(({ cursor, text }) => `{"type":"envelope","cursor":"${cursor}","envelope":${text}}`)
    return { key, page, frames }
  }

  #send(socket: Socket, session: Session, { items, position, gap }: Page, frames: string[]): void {
    let from = 0
    for (const [index, item] of items.entries()) {
      session.gap += item.gap
      if (session.gap > 0) {
        socket.send([...frames.slice(from, index), gapFrame(session)])
        from = index
      }
      session.positions.push(item.position)
      session.sizes.push(item.size)
      session.unackedBytes += item.size
    }
    if (items.length > 0) socket.send(from === 0 ? frames : frames.slice(from))
    session.position = position
    session.gap += gap
    socket.save?.(session)
  }

  /** Sends what is owed at the end of the backlog and at the end of the feed. */
  #conclude(socket: Socket, session: Session, tail: number): void {
    const nowLive = session.position >= (session.backlogEnd ?? Number.POSITIVE_INFINITY)
    const frames = session.gap > 0 && (nowLive || session.position >= tail) ? [gapFrame(session)] : []
    if (nowLive) {
      session.backlogEnd = undefined
      frames.push('{"type":"live"}')
    }
    if (frames.length === 0) return
    socket.send(frames)
    socket.save?.(session)
  }

  #evictStalled(isInTheWay: (peer: string) => boolean): void {
    for (const [socket, session] of [...this.sessions]) {
      const stalled = heldBy(socket, session) > 0 && Math.abs(Date.now() - session.progressAt) > STALL_MS
      if (!stalled || !isInTheWay(session.bearer?.id ?? '')) continue
      const advice =
        'This socket stopped reading or acknowledging while others needed its memory. Connect again and resume.'
      this.close(socket, new Refusal('slow-reader', advice, { retryAfter: 1 }))
      socket.abort()
      this.request()
    }
  }
}

/**
 * The memory that sockets hold. Below half of it, anyone reads at full speed. Above, each gets an equal share, and the
 * last quarter is kept for sockets that have shown they acknowledge. One peer counts as if it had half the memory.
 */
class Budget {
  readonly #byPeer = new Map<string, number>()
  #total = 0

  constructor(
    private readonly size: number,
    private readonly sessions: Map<Socket, Session>,
  ) {
    for (const [socket, session] of sessions) this.charge(session.bearer?.id ?? '', heldBy(socket, session))
  }

  get isSpent(): boolean {
    return this.#total >= this.size * 0.75
  }

  charge(peer: string, bytes: number): void {
    this.#total += bytes
    this.#byPeer.set(peer, (this.#byPeer.get(peer) ?? 0) + bytes)
  }

  allowance(socket: Socket, session: Session, peer: string): number {
    const used = Math.max(this.#total, 2 * (this.#byPeer.get(peer) ?? 0)) / this.size
    if (used < 0.5) return PAGE.bytes
    if (used >= (session.proven ? 1 : 0.75)) return 0
    const share = Math.ceil(this.size / 8 / this.sessions.size)
    return heldBy(socket, session) < share ? Math.min(share, PAGE.bytes) : 0
  }
}

function heldBy(socket: Socket, session: Session): number {
  return socket.buffered?.() ?? session.unackedBytes
}

function gapFrame(session: Session): string {
  const count = session.gap
  session.gap = 0
  return `{"type":"gap","count":${count}}`
}
