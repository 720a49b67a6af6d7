// Moves envelopes from the feeds to the sockets, within each socket's window and one budget for all.

import { Refusal } from '../../base/refusal.js'
import { WINDOW } from '../../client/protocol.js'
import { hasDeliveryLink, type Peer, type Setup } from '../../config/setup.js'
import { stillEntitled } from '../auth.js'
import type { CallsContext } from '../calls/call-sender.js'
import type { Session, Socket } from '../consumers/session.js'
import type { FeedQuery, Page } from '../delivery/feed.js'
import type { Outcome, Scheduler, Sender } from '../delivery/scheduler.js'
import { Budget, heldBy, PAGE } from './budget.js'
import { keepRangeOpen } from './consumer-sessions.js'
import { withReadableAttributes } from './frames.js'

const FRAMES_PER_TURN = 8192

/** When other sockets are waiting for memory, a socket that has made no progress for this long is closed. */
const STALL_MS = 2000

export interface SocketsContext extends CallsContext {
  scheduler: Scheduler
  /** While the clock is in doubt or the database is unreachable, sockets stay open and are sent nothing. */
  maySend(): boolean
}

interface Read {
  key: string
  setup: Setup
  page: Page
  frames: string[]
}

/** What one pass over the sockets keeps track of. */
interface Turn {
  budget: Budget
  /** Peers with a socket that is waiting for memory. */
  starved: Set<string>
  last?: Read
  frames: number
}

export class SocketSender implements Sender<string> {
  readonly type = 'envelope'
  /** Whether the current pass has left something to send. */
  #hasMore = false

  /** `close` ends a socket for a refusal, or for any fault. */
  constructor(
    private readonly options: SocketsContext,
    private readonly sessions: Map<Socket, Session>,
    private readonly close: (socket: Socket, reason: unknown) => void,
  ) {}

  /** One pass serves all sockets, so that they share reads and the memory budget. */
  keys(): string[] {
    return this.sessions.size > 0 && this.options.maySend() ? ['all'] : []
  }

  async send(): Promise<Outcome> {
    this.#hasMore = false
    await this.#turn()
    return this.#hasMore ? 'done' : 'idle'
  }

  async #turn(): Promise<void> {
    const turn: Turn = { budget: new Budget(this.options.memoryBudget(), this.sessions), starved: new Set(), frames: 0 }
    for (const [socket, session] of [...this.sessions]) {
      try {
        if (this.sessions.has(socket)) await this.#serve(socket, session, turn)
      } catch (error) {
        this.close(socket, error)
      }
      if (turn.frames >= FRAMES_PER_TURN) break
    }
    if (turn.starved.size === 0) return
    this.#evictStalled((peer) => turn.budget.isSpent || turn.starved.has(peer))
    this.options.wakeIn(STALL_MS / 2)
  }

  async #serve(socket: Socket, session: Session, turn: Turn): Promise<void> {
    const { setup, writer, outbox, clock, wakeIn } = this.options
    const peer = stillEntitled(setup(), session.bearer ?? { id: '' }, clock.now())
    if (peer.gateway) this.options.health.of(peer.id).checkCard()
    const retryIn = isLink(peer) ? outbox.retryIn(peer.id) : Number.POSITIVE_INFINITY
    if (retryIn > 0) wakeIn(retryIn)
    const window = Math.min(WINDOW.envelopes, isLink(peer) ? outbox.windowFor(peer.id) : Number.POSITIVE_INFINITY)
    const count = Math.min(window - session.positions.length, PAGE.count)
    if ((session.position < writer.peer(peer.id).tail || retryIn <= 0) && count > 0) {
      const bytes = turn.budget.allowance(socket, session, peer.id)
      if (bytes === 0 && heldBy(socket, session) === 0) turn.starved.add(peer.id)
      if (bytes === 0) return
      const maxBytes = Math.min(WINDOW.bytes - session.unackedBytes, 2 * PAGE.bytes)
      const { position: after, topics } = session
      turn.last = await this.#read(
        peer,
        { after, count, bytes: Math.min(bytes, maxBytes), maxBytes, topics },
        turn.last,
      )
      const { page, frames } = turn.last
      if (!peer.gateway) await keepRangeOpen(this.options, peer.id, session)
      const isStale = outbox.isStale(peer.id, page.items)
      if (isStale) this.#hasMore = true
      if (isStale || !this.sessions.has(socket)) return isLink(peer) ? outbox.abandon(peer.id) : undefined

      if (page.position > after || (retryIn <= 0 && outbox.retryIn(peer.id) > 0)) this.#hasMore = true
      const before = heldBy(socket, session)
      if (before === 0) session.progressAt = clock.now()
      this.#send(socket, session, page, frames)
      turn.budget.charge(peer.id, heldBy(socket, session) - before)
      turn.frames += frames.length
      // Move the socket to the end of the round-robin order.
      if (this.sessions.delete(socket)) this.sessions.set(socket, session)
    }
    this.#sendEndFrames(socket, session, writer.peer(peer.id).tail)
  }

  /**
   * Reuses the last read if the query is the same. Sockets at the same position are adjacent in the order, so they
   * share one read.
   */
  async #read(peer: Peer, query: FeedQuery, last?: Read): Promise<Read> {
    const { outbox, setup } = this.options
    const key = `${peer.id} ${JSON.stringify(query)}`
    if (last?.key === key && last.setup === setup()) return last
    const page = await (isLink(peer) ? outbox.forLink(peer.id, query) : outbox.forSubscriber(peer.id, query))
    const frames = page.items.map(({ cursor, text }) => {
      const frame = `{"type":"envelope","cursor":"${cursor}","envelope":${text}}`
      return peer.gateway ? frame : withReadableAttributes(frame)
    })
    return { key, setup: setup(), page, frames }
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

  /** Sends the `gap` and `live` frames that are due at the end of the backlog or of the feed. */
  #sendEndFrames(socket: Socket, session: Session, tail: number): void {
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

  #evictStalled(mayEvict: (peer: string) => boolean): void {
    for (const [socket, session] of [...this.sessions]) {
      const stalled = heldBy(socket, session) > 0 && Math.abs(this.options.clock.now() - session.progressAt) > STALL_MS
      if (!stalled || !mayEvict(session.bearer?.id ?? '')) continue
      const advice =
        'This socket stopped reading or acknowledging while others needed its memory. Connect again and resume.'
      this.close(socket, new Refusal('slow-reader', advice, { retryAfter: 1 }))
      socket.abort()
      this.#hasMore = true
    }
  }
}

/** Whether this peer is a partner that pulls. The gateway retries the envelopes that such a peer refuses. */
export function isLink(peer: Peer): boolean {
  return peer.gateway && !hasDeliveryLink(peer)
}

function gapFrame(session: Session): string {
  const count = session.gap
  session.gap = 0
  return `{"type":"gap","count":${count}}`
}
