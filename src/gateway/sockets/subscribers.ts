// The life of a subscriber's socket: opened, authenticated, heard from, closed.

import { attempt, Refusal, reasonOf } from '../../base/refusal.js'
import { isoTime } from '../../base/time.js'
import { type Bearer, unauthenticated } from '../../chain/jwt.js'
import { PONG, type SubscriberFrame, subscriberFrame } from '../../client/protocol.js'
import { authenticate, stillEntitled } from '../auth.js'
import { cursorAt, positionOf } from '../delivery/cursor.js'
import type { Core } from '../runtime.js'
import { acknowledge } from './acks.js'
import { Pump } from './pump.js'
import { MAX_QUERY_LENGTH, readSubscribeQuery } from './query.js'
import { HEARTBEAT_ROUND_MS, newSession, type Session, type Socket } from './session.js'

/** Room for an ack whose receipts answer a whole window. */
export const MAX_FRAME_BYTES = 524_288

const AUTH_WITHIN_MS = 5000
const MAX_UNAUTHENTICATED = 1024
const SILENCE_MS = HEARTBEAT_ROUND_MS + 5000

export class Subscribers {
  readonly #sessions = new Map<Socket, Session>()
  /** Those that have yet to authenticate, oldest first. */
  readonly #strangers = new Map<Socket, Session>()
  readonly #pump: Pump
  #round = 0

  constructor(private readonly core: Core) {
    this.#pump = new Pump(core, this.#sessions, (socket, reason) => this.#close(socket, reason))
  }

  get nextDue(): number {
    const [oldest] = this.#strangers.values()
    const nextRound = (Math.floor(Date.now() / HEARTBEAT_ROUND_MS) + 1) * HEARTBEAT_ROUND_MS
    const deadline = (oldest?.openedAt ?? Number.POSITIVE_INFINITY) + AUTH_WITHIN_MS
    return this.#sessions.size > 0 ? Math.min(deadline, nextRound, this.#pump.nextDue) : deadline
  }

  countOf(peer: string, exceptName?: string): number {
    let count = 0
    for (const { bearer, name } of this.#sessions.values())
      if (bearer?.id === peer && (name === undefined || name !== exceptName)) count++
    return count
  }

  /** Throws if the peer is at a limit. A runtime asks before it upgrades, so that the answer can be a 429. */
  checkLimits(bearer: Bearer, search: string): void {
    const { setup, store } = this.core
    const { sockets, subscription_names } = setup.limits(stillEntitled(setup, bearer))
    const name = new URLSearchParams(search).get('name') ?? undefined
    if (this.countOf(bearer.id, name) >= sockets)
      throw new Refusal('too-many-sockets', `${bearer.id} has its ${sockets} sockets open. Close one first.`, {
        retryAfter: 5,
      })
    if (
      name !== undefined &&
      store.names.position(bearer.id, name) === undefined &&
      store.names.count(bearer.id) >= subscription_names
    )
      throw new Refusal(
        'too-many-names',
        `${bearer.id} has its ${subscription_names} subscription names. Free one with DELETE /v1/subscriptions/NAME.`,
      )
  }

  /** Without `bearer` the first frame must authenticate. */
  open(socket: Socket, search: string, bearer?: Bearer): void {
    const session = newSession(search.slice(0, MAX_QUERY_LENGTH + 1))
    const [oldest] = this.#strangers.keys()
    // The oldest has had longest to speak, so a flood cannot keep newcomers out.
    if (oldest && this.#strangers.size >= MAX_UNAUTHENTICATED) this.#close(oldest, tooSlow())
    this.#strangers.set(socket, session)
    if (bearer) this.#guard(socket, () => this.#start(socket, session, bearer))
    else socket.save?.(session)
    this.core.runtime.wakeAt(this.nextDue)
  }

  /** Takes back a socket that outlasted hibernation. Call `review` once all are back. */
  restore(socket: Socket, session: Session): void {
    ;(session.bearer ? this.#sessions : this.#strangers).set(socket, session)
  }

  receive(socket: Socket, data: unknown): void {
    const session = this.#sessions.get(socket) ?? this.#strangers.get(socket)
    if (!session) return
    this.#guard(socket, () => {
      const { setup } = this.core
      const frame = readFrame(data)
      if (!session.bearer) {
        if (frame?.type !== 'auth')
          throw unauthenticated('The first frame must be {"type":"auth","token":"…"}. Send that.')
        this.#start(socket, session, authenticate(setup, frame.token))
      } else if (!frame)
        throw new Refusal('malformed', 'The frame is not understood. Send {"type":"ack","cursor":"…"} as text.')
      else if (frame.type === 'ping' && !socket.buffered?.()) socket.send([PONG])
      else if (frame.type === 'ack') {
        acknowledge(this.core, stillEntitled(setup, session.bearer), session, frame).catch((error: unknown) =>
          this.#fail(socket, error),
        )
        socket.save?.(session)
        this.#pump.request()
      }
    })
  }

  /** The runtime has written out all that it held for this socket. */
  drained(socket: Socket): void {
    const session = this.#sessions.get(socket)
    if (session) session.progressAt = Date.now()
    this.#pump.request()
  }

  closed(socket: Socket): void {
    this.#strangers.delete(socket)
    if (this.#sessions.delete(socket)) this.#pump.request()
  }

  pump(): void {
    this.#pump.request()
  }

  /** Closes the sockets of peers that have lost their rights. */
  review(): void {
    for (const [socket, { bearer }] of [...this.#sessions])
      this.#guard(socket, () => stillEntitled(this.core.setup, bearer as Bearer))
  }

  /** Closes sockets that have not authenticated in time, and once a round those that are dead. */
  tick(now: number): void {
    for (const [socket, { openedAt }] of [...this.#strangers])
      if (Math.abs(now - openedAt) >= AUTH_WITHIN_MS) this.#close(socket, tooSlow())
    this.#pump.request()
    const round = Math.floor(now / HEARTBEAT_ROUND_MS)
    if (round === this.#round) return
    this.#round = round
    for (const socket of [...this.#sessions.keys()]) {
      if (Math.abs(now - (socket.heardAt() ?? now)) <= SILENCE_MS) socket.probe()
      else {
        this.#close(
          socket,
          new Refusal('silent', 'Nothing was heard from this socket. Connect again and resume.', { retryAfter: 0 }),
        )
        socket.abort()
      }
    }
  }

  closeAll(reason: Refusal, which: (session: Session) => boolean = () => true): void {
    for (const [socket, session] of [...this.#sessions, ...this.#strangers])
      if (which(session)) this.#close(socket, reason)
  }

  #start(socket: Socket, session: Session, bearer: Bearer): void {
    const { setup, store, shard } = this.core
    const { shards } = setup.config
    const hello = { type: 'hello', gateway: setup.id, peer: bearer.id, shard, shards, time: isoTime(Date.now()) }
    this.checkLimits(bearer, session.search)
    // Acks from an earlier socket of this name may be waiting for their commit.
    store.flush()
    const start = attempt(() => this.#startOf(bearer.id, session))
    socket.send([
      JSON.stringify({ ...hello, cursor: start instanceof Refusal ? undefined : cursorAt(store, bearer.id, start) }),
    ])
    if (start instanceof Refusal) throw start

    if (session.name !== undefined) {
      const replaced = new Refusal(
        'replaced',
        'A newer socket has taken this name. Give each subscriber a name of its own.',
      )
      this.closeAll(replaced, (other) => other.bearer?.id === bearer.id && other.name === session.name)
    }
    Object.assign(session, { search: '', bearer, position: start, backlogEnd: store.feeds.tail(bearer.id) })
    this.#strangers.delete(socket)
    this.#sessions.set(socket, session)
    socket.save?.(session)
    this.#pump.request()
    this.core.runtime.wakeAt(this.nextDue)
  }

  /** Reads the session's query into it, and returns the position that it starts after. */
  #startOf(peer: string, session: Session): number {
    const { setup, store } = this.core
    const { topics, after, name } = readSubscribeQuery(session.search, setup.config.shards)
    Object.assign(session, { topics, name })
    const remembered = name === undefined ? undefined : store.names.position(peer, name)
    const start =
      after === 'start' || after === 'now'
        ? (remembered ?? (after === 'now' ? store.feeds.tail(peer) : 0))
        : positionOf(store, peer, after)
    if (name !== undefined && remembered === undefined) store.transact(() => store.names.save(peer, name, start))
    return start
  }

  #guard(socket: Socket, step: () => unknown): void {
    try {
      step()
    } catch (error) {
      this.#fail(socket, error)
    }
  }

  #fail(socket: Socket, error: unknown): void {
    if (!(error instanceof Refusal)) this.core.runtime.log('error', 'socket-fault', { error: reasonOf(error) })
    this.#close(
      socket,
      error instanceof Refusal
        ? error
        : new Refusal('internal', 'The gateway failed. Connect again.', { retryAfter: 1 }),
    )
  }

  #close(socket: Socket, reason: Refusal): void {
    const peer = this.#sessions.get(socket)?.bearer?.id
    if (peer && reason.code !== 'stopping') this.core.runtime.log('info', 'socket-closed', { peer, code: reason.code })
    this.closed(socket)
    socket.send([JSON.stringify({ type: 'error', ...reason.toJSON() })])
    socket.close(reason.code === 'stopping' ? 1001 : reason.retryAfter === undefined ? 1008 : 1013, reason.code)
  }
}

function readFrame(data: unknown): SubscriberFrame | undefined {
  try {
    return typeof data === 'string' && data.length <= MAX_FRAME_BYTES
      ? subscriberFrame.parse(JSON.parse(data))
      : undefined
  } catch {
    return undefined
  }
}

function tooSlow(): Refusal {
  return new Refusal('unauthenticated', 'No auth frame came within 5 s. Send {"type":"auth","token":"…"} first.', {
    retryAfter: 0,
  })
}
