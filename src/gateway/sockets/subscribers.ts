// Manages subscribers' sockets: opening, authentication, incoming frames and closing.

import { ensure } from '../../base/collections.js'
import { attempt, Refusal, reasonOf } from '../../base/refusal.js'
import { isoTime } from '../../base/time.js'
import { type Bearer, unauthenticated } from '../../chain/jwt.js'
import { PONG, type SubscriberFrame, subscriberFrame } from '../../client/protocol.js'
import { addTo } from '../../store/state.js'
import { authenticate, endOfCredential, stillEntitled } from '../auth.js'
import { HEARTBEAT_ROUND_MS, newSession, type Session, type Socket } from '../consumers/session.js'
import { cursorAt } from '../delivery/cursor.js'
import type { Schedule } from '../delivery/scheduler.js'
import { recordAnswers } from '../erasure/answers.js'
import { Acks } from './acks.js'
import { ConsumerSessions } from './consumer-sessions.js'
import { erasureAnswersIn } from './notice-frames.js'
import { callTaken, PeerSockets } from './peer-sockets.js'
import { MAX_QUERY_LENGTH } from './query.js'
import { isLink, SocketSender, type SocketsContext } from './socket-sender.js'
import { checkLimits, findStart } from './start.js'

/** Room for an ack whose receipts answer a whole window. */
export const MAX_FRAME_BYTES = 524_288

const AUTH_WITHIN_MS = 5000
const MAX_UNAUTHENTICATED = 1024
const SILENCE_MS = HEARTBEAT_ROUND_MS + 5000

interface NameChange {
  peer: string
  name: string
  at: number
  isDeleted: boolean
}

export class Subscribers {
  readonly #sessions = new Map<Socket, Session>()
  /** Sockets that have yet to authenticate, oldest first. */
  readonly #unauthenticated = new Map<Socket, Session>()
  /** Authenticated sockets whose start has not been committed yet. */
  readonly #starting = new Map<Socket, Session>()
  /** Each socket's frames are handled one at a time. This is the promise of its last frame. */
  readonly #lastFrame = new WeakMap<Socket, Promise<void>>()
  readonly #consumerSessions: ConsumerSessions
  readonly #envelopes: Schedule
  readonly #acks: Acks
  readonly #byPeer = new Map<string, PeerSockets>()
  #round = 0

  constructor(private readonly options: SocketsContext) {
    this.#envelopes = options.scheduler.add(
      new SocketSender(options, this.#sessions, (socket, reason) => this.#fail(socket, reason)),
    )
    this.#consumerSessions = new ConsumerSessions(options, (peer) => this.#sessionsOf(peer))
    this.#acks = new Acks(options, this.#consumerSessions)
  }

  /** Milliseconds until `tick` must be called. */
  get dueIn(): number {
    const now = this.options.clock.now()
    const [oldest] = this.#unauthenticated.values()
    const nextRound =
      this.#sessions.size > 0 ? HEARTBEAT_ROUND_MS - (now % HEARTBEAT_ROUND_MS) : Number.POSITIVE_INFINITY
    return Math.min((oldest?.openedAt ?? Number.POSITIVE_INFINITY) + AUTH_WITHIN_MS - now, nextRound)
  }

  /** Adds each peer's open sockets to these counts. */
  countInto(counts: Record<string, number>): Record<string, number> {
    for (const { bearer } of [...this.#sessions.values(), ...this.#starting.values()])
      addTo(counts, bearer?.id ?? '', 1)
    return counts
  }

  /** Brings each peer's last contact up to date with the pings that only the runtime sees. */
  noteContacts(): void {
    for (const [socket, session] of this.#sessions) this.#noteContact(socket, session)
  }

  /** Throws if the peer may not have this socket. A runtime asks before the upgrade, so that it can answer 429. */
  checkLimits(bearer: Bearer, search: string): Promise<void> {
    return checkLimits(this.options, bearer, search, () => this.#sessionsOf(bearer.id))
  }

  /** Without `bearer` the first frame must authenticate. */
  open(socket: Socket, search: string, bearer?: Bearer): Promise<void> {
    const session = newSession(search.slice(0, MAX_QUERY_LENGTH + 1), this.options.clock.now())
    const [oldest] = this.#unauthenticated.keys()
    // Evict the oldest, which has had the most time to authenticate. A flood then cannot keep new sockets out.
    if (oldest && this.#unauthenticated.size >= MAX_UNAUTHENTICATED) this.#close(oldest, authTimeout())
    this.#unauthenticated.set(socket, session)
    socket.save?.(session)
    this.options.wakeIn(this.dueIn)
    return this.#enqueue(socket, async () => bearer && (await this.#start(socket, session, bearer)))
  }

  /** Takes back a socket that outlasted hibernation. Call `review` once all are back. */
  restore(socket: Socket, session: Session): void {
    if (session.bearer) this.#add(socket, session, session.bearer.id)
    else this.#unauthenticated.set(socket, session)
  }

  /** Never rejects. A frame is handled even if its socket closes right after it. */
  receive(socket: Socket, data: unknown): Promise<void> {
    const session = this.#sessionOf(socket)
    if (session?.bearer) this.options.health.of(session.bearer.id).heard()
    return session ? this.#enqueue(socket, () => this.#handle(socket, session, readFrame(data))) : Promise.resolve()
  }

  /** The runtime has written out all that it held for this socket. */
  drained(socket: Socket): void {
    const session = this.#sessions.get(socket)
    if (session) session.progressAt = this.options.clock.now()
    this.options.scheduler.wake()
  }

  closed(socket: Socket): void {
    const { setup, outbox, health } = this.options
    const session = this.#sessions.get(socket) ?? this.#starting.get(socket)
    for (const sockets of [this.#unauthenticated, this.#starting, this.#sessions]) sockets.delete(socket)
    if (session?.bearer && this.#byPeer.get(session.bearer.id)?.remove(socket) === 0)
      this.#byPeer.delete(session.bearer.id)
    const peer = session?.bearer && setup().peers.get(session.bearer.id)
    if (!session || !peer) return
    this.#noteContact(socket, session)
    health.of(peer.id).unsubscribed()
    this.#envelopes.wake()
    if (isLink(peer)) outbox.abandon(peer.id)
    if (!peer.gateway) this.#consumerSessions.end(peer.id, session)
  }

  /** Call when the settings have changed. */
  hurry(): void {
    for (const sockets of this.#byPeer.values()) sockets.hurry()
  }

  endLostRanges(): void {
    this.#consumerSessions.endLost()
  }

  /** Closes the sockets that used a name before it was deleted, or taken over by a newer socket. */
  releaseName({ peer, name, at, isDeleted }: NameChange): void {
    const advice = isDeleted
      ? 'This subscription name was deleted. Subscribe again if that was not meant.'
      : 'A newer socket has taken this name. Give each subscriber a name of its own.'
    for (const [socket, session] of [...this.#sessions, ...(isDeleted ? this.#starting : [])])
      if (session.bearer?.id === peer && session.name === name && session.openedAt <= at)
        this.#close(socket, new Refusal('replaced', advice))
  }

  /** Runs `releaseName` in every process of the cluster. */
  releaseNameEverywhere(peer: string, name: string, isDeleted: boolean): void {
    const { clock, cluster, index: shard } = this.options
    this.releaseName({ peer, name, isDeleted, at: Number.POSITIVE_INFINITY })
    cluster.send({ type: 'name', shard, peer, name, isDeleted, at: clock.now() })
  }

  deleteName(peer: string, name: string): Promise<void> {
    this.releaseNameEverywhere(peer, name, true)
    return this.#consumerSessions.delete(peer, name)
  }

  /** Closes the sockets of peers that have lost their rights, and asks to be woken when the next credential ends. */
  review(): void {
    const { setup, clock, wakeIn, time } = this.options
    if (time.doubt) return
    for (const [socket, { bearer }] of [...this.#sessions]) {
      const peer = attempt(() => stillEntitled(setup(), bearer as Bearer, clock.now()))
      if (peer instanceof Refusal) this.#close(socket, peer)
      else wakeIn(endOfCredential(setup(), bearer as Bearer) - clock.now())
    }
  }

  /** Closes sockets that have not authenticated in time. Once in each heartbeat round, it also closes dead sockets. */
  tick(): void {
    const now = this.options.clock.now()
    for (const [socket, { openedAt }] of [...this.#unauthenticated])
      if (Math.abs(now - openedAt) >= AUTH_WITHIN_MS) this.#close(socket, authTimeout())
    this.review()
    const round = Math.floor(now / HEARTBEAT_ROUND_MS)
    if (round === this.#round) return
    this.#round = round
    for (const socket of [...this.#sessions.keys()]) {
      if ((socket.silentFor() ?? 0) <= SILENCE_MS) socket.probe()
      else {
        this.#close(
          socket,
          new Refusal('silent', 'The client has sent nothing on this socket for too long. Connect again and resume.', {
            retryAfter: 0,
          }),
        )
        socket.abort()
      }
    }
  }

  closeAll(reason: Refusal): void {
    for (const [socket] of [...this.#sessions, ...this.#starting, ...this.#unauthenticated]) this.#close(socket, reason)
  }

  #noteContact(socket: Socket, { bearer }: Session): void {
    const silence = socket.silentFor()
    if (bearer && silence !== undefined) this.options.health.of(bearer.id).heard(silence)
  }

  async #handle(socket: Socket, session: Session, frame: SubscriberFrame | undefined): Promise<void> {
    const { setup, clock } = this.options
    const fail = (error: unknown): void => this.#fail(socket, error)
    if (!session.bearer) {
      if (frame?.type !== 'auth')
        throw unauthenticated('The first frame must be {"type":"auth","token":"…"}. Send that.')
      session.hearsErasures = frame.erasures === true
      session.hearsSubjects = frame.subjects === true
      await this.options.cluster.confirm()
      await this.#start(socket, session, authenticate(setup(), frame.token, clock.now()))
    } else if (!frame)
      throw new Refusal('malformed', 'The frame is not understood. Send {"type":"ack","cursor":"…"} as text.')
    else if (frame.type === 'ping' && !socket.buffered?.()) socket.send([PONG])
    else if (session.peeks && frame.type !== 'ack') return
    else if (frame.type === 'calls' && this.#sessions.has(socket) && !session.bearer.scope) {
      // A partner that does not name its store may have a different store behind each socket.
      Object.assign(session, { takesCalls: true, features: frame.features, store: frame.store ?? crypto.randomUUID() })
      socket.save?.(session)
      this.#byPeer.get(session.bearer.id)?.hurry()
    } else if (frame.type === 'told' || frame.type === 'erasure-answers') {
      const peer = stillEntitled(setup(), session.bearer, clock.now())
      recordAnswers(this.options.writer, peer.id, erasureAnswersIn(frame, peer, session)).catch(fail)
    } else if (frame.type === 'taken') {
      const peer = stillEntitled(setup(), session.bearer, clock.now())
      callTaken(this.options, peer, frame, this.#byPeer.get(peer.id)?.files).catch(fail)
    } else if (frame.type === 'ack') {
      const peer = stillEntitled(setup(), session.bearer, clock.now())
      const { committed } = await this.#acks.take(peer, session, frame)
      committed?.catch(fail)
      if (this.#sessions.has(socket)) socket.save?.(session)
      this.#envelopes.wake()
    }
  }

  async #start(socket: Socket, session: Session, bearer: Bearer): Promise<void> {
    const { setup, store, writer, health, index: shard, clock, cluster, outbox } = this.options
    const { id: gateway, config } = setup()
    await this.checkLimits(bearer, session.search)
    if (!this.#unauthenticated.delete(socket)) return
    health.of(bearer.id).subscribed(bearer.signedAt)
    session.bearer = bearer
    this.#starting.set(socket, session)

    const hello = { type: 'hello', gateway, peer: bearer.id, shard, shards: config.shards, time: isoTime(clock.now()) }
    const failure = await findStart(this.options, this.#consumerSessions, bearer.id, session).catch(
      (error: unknown) => error,
    )
    // After a temporary failure, send no hello. It would have no cursor, and without one the subscriber could not
    // acknowledge earlier envelopes when it reconnects.
    if (failure && !(failure instanceof Refusal && failure.retryAfter === undefined)) throw failure
    const cursor = failure ? undefined : await cursorAt(store, bearer.id, session.start)
    if (!this.#starting.has(socket)) return
    socket.send([JSON.stringify({ ...hello, cursor, calls: true })])
    if (failure) throw failure

    if (session.name !== undefined) this.releaseNameEverywhere(bearer.id, session.name, false)
    if (cluster.isShared && isLink(setup().peer(bearer.id))) outbox.forgetRetryGroups(bearer.id)
    const backlogEnd = writer.peer(bearer.id).tail
    this.#starting.delete(socket)
    const sockets = this.#add(socket, session, bearer.id)
    // Notices of erasures go before `live`, because a subscriber may disconnect at that frame.
    if (!setup().peer(bearer.id).gateway) await sockets.flushNotices()
    if (!this.#sessions.has(socket)) return
    Object.assign(session, { search: '', backlogEnd })
    socket.save?.(session)
    this.#envelopes.wake()
    this.options.wakeIn(Math.min(this.dueIn, endOfCredential(setup(), bearer) - clock.now()))
  }

  #add(socket: Socket, session: Session, peer: string): PeerSockets {
    const sockets = ensure(this.#byPeer, peer, () => new PeerSockets(this.options, peer))
    sockets.add(socket, session)
    this.#sessions.set(socket, session)
    return sockets
  }

  #enqueue(socket: Socket, step: () => Promise<unknown>): Promise<void> {
    const before = this.#lastFrame.get(socket) ?? Promise.resolve()
    const done = before.then(step).then(
      () => undefined,
      (error: unknown) => this.#fail(socket, error),
    )
    this.#lastFrame.set(socket, done)
    return done
  }

  #sessionOf(socket: Socket): Session | undefined {
    return this.#sessions.get(socket) ?? this.#starting.get(socket) ?? this.#unauthenticated.get(socket)
  }

  #sessionsOf(peer: string): Session[] {
    return [...this.#sessions.values(), ...this.#starting.values()].filter(({ bearer }) => bearer?.id === peer)
  }

  #fail(socket: Socket, error: unknown): void {
    if (!(error instanceof Refusal)) this.options.log('error', 'socket-fault', { error: reasonOf(error) })
    const fault = new Refusal('internal', 'The gateway failed. Connect again.', { retryAfter: 1 })
    this.#close(socket, error instanceof Refusal ? error : fault)
  }

  #close(socket: Socket, reason: Refusal): void {
    if (!this.#sessionOf(socket)) return
    const peer = this.#sessions.get(socket)?.bearer?.id
    if (peer && reason.code !== 'stopping') this.options.log('info', 'socket-closed', { peer, code: reason.code })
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

function authTimeout(): Refusal {
  return new Refusal('unauthenticated', 'No auth frame came within 5 s. Send {"type":"auth","token":"…"} first.', {
    retryAfter: 0,
  })
}
