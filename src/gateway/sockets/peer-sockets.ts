// One peer's sockets on one shard, as the transport of its calls, call failures and erasure notices. These bypass the
// feed and its window, and each is answered by a frame of its own.

import { attempt, Refusal } from '../../base/refusal.js'
import { type Taken, WINDOW } from '../../client/protocol.js'
import { hasDeliveryLink, type Peer } from '../../config/setup.js'
import { matchesTopic } from '../../envelope/topic.js'
import { FILES, RECOVERY, STREAMS } from '../../evidence/greeting.js'
import { stillEntitled } from '../auth.js'
import { CallSender, type CallTarget, type CallTransport } from '../calls/call-sender.js'
import type { Destination } from '../calls/claims.js'
import { callNoticeSenders } from '../calls/notice-senders.js'
import type { Session, Socket } from '../consumers/session.js'
import { positionsOf } from '../delivery/cursor.js'
import type { Outgoing } from '../delivery/feed.js'
import { NoticeSender, type NoticeTransport } from '../delivery/notice-sender.js'
import type { Outcome, Schedule } from '../delivery/scheduler.js'
import type { Settlement } from '../delivery/settle.js'
import { type Report, refusedAs } from '../delivery/transport.js'
import type { Answer } from '../erasure/answers.js'
import { type PendingErasure, unable } from '../erasure/requests.js'
import { FileSender } from '../files/file-sender.js'
import { askToErase } from '../partner/erase.js'
import { offerFrame, partnerOverSocket } from '../partner/socket-transport.js'
import { receiptsIn } from './acks.js'
import { FileOffers } from './file-offers.js'
import { withReadableAttributes } from './frames.js'
import { tellSubscribers } from './notice-frames.js'
import type { SocketsContext } from './socket-sender.js'

/** A partner that takes erasure requests sends `calls` right after our hello, before it acknowledges anything. */
const CALLS_FRAME_WITHIN_MS = 15_000

export class PeerSockets implements CallTransport, NoticeTransport {
  readonly isShared = true
  readonly capacity = { count: 1, bytes: 1 }
  /** In the order in which they take turns at calls. */
  readonly #sockets = new Map<Socket, Session>()
  readonly #schedules: Schedule[]
  readonly #notices: Schedule
  readonly files: FileOffers

  constructor(
    private readonly options: SocketsContext,
    private readonly id: string,
  ) {
    const { scheduler } = options
    const partner = () => {
      const [socket] = (this.isReady && this.#peer.gateway && this.#socketForCalls()) || []
      return socket && partnerOverSocket(socket)
    }
    this.#notices = scheduler.add(new NoticeSender(options, id, this))
    this.files = new FileOffers(options, id, () =>
      this.isReady && this.#peer.gateway ? this.#socketForCalls(undefined, true) : undefined,
    )
    this.#schedules = [
      scheduler.add(new FileSender(options, id, this.files)),
      this.#notices,
      scheduler.add(new CallSender(options, id, this)),
      ...callNoticeSenders(options, id, partner).map((sender) => scheduler.add(sender)),
    ]
  }

  /** A partner that has a push link gets everything over that link. */
  get isReady(): boolean {
    const peer = this.options.setup().peers.get(this.id)
    return peer !== undefined && !(peer.gateway && hasDeliveryLink(peer)) && this.options.maySend()
  }

  get takesCalls(): boolean {
    return this.isReady && this.#socketForCalls(undefined, true) !== undefined
  }

  get lacksStreams(): boolean {
    const [, session] = this.#socketForCalls(undefined, true) ?? []
    return session !== undefined && !session.features?.includes(STREAMS)
  }

  get destination(): Destination | undefined {
    const [, session] = this.#socketForCalls(undefined, true) ?? []
    return this.#peer.gateway ? session && { token: session.store ?? '', isChecked: isChecked(session) } : 'hub'
  }

  add(socket: Socket, session: Session): void {
    this.#sockets.set(socket, session)
  }

  /** Returns how many sockets are left. Without any, nothing more is sent. */
  remove(socket: Socket): number {
    const hadCalls = this.#sockets.get(socket)?.takesCalls
    this.#sockets.delete(socket)
    this.files.abandon()
    if (this.#sockets.size === 0) for (const schedule of this.#schedules) void schedule.stop()
    else if (hadCalls) this.hurry()
    return this.#sockets.size
  }

  /** Offers everything again, because the peer's sockets or the settings have changed. */
  hurry(): void {
    for (const schedule of this.#schedules) schedule.hurry()
  }

  /** Resolves once every socket has been sent its pending notices. */
  flushNotices(): Promise<void> {
    return this.#notices.flush()
  }

  async greet(): Promise<void> {
    if (this.#peer.gateway) this.options.health.of(this.id).checkCard()
  }

  /** A reply for a hub does not go by socket. It goes to the HTTP request that is waiting for it. */
  decline({ call, topic }: Outgoing): Outcome | undefined {
    if ((!this.#peer.gateway && call !== 'request') || !this.#socketForCalls(topic, true)) return 'sent'
    return this.#socketForCalls(topic) ? undefined : 'idle'
  }

  async sendCalls(calls: Outgoing[], signal: AbortSignal, { store, isRepeat, streams }: CallTarget): Promise<Report> {
    const call = calls[0] as Outgoing
    const { cursor, topic, text, file } = call
    const [socket, session] = this.#socketForCalls(topic) ?? this.#socketForCalls(topic, true) ?? []
    // The partner has reconnected meanwhile, and its new socket is offered everything again.
    if (store !== undefined && session?.store !== store && !(isRepeat && session && isChecked(session)))
      return { settlements: [] }
    if (!socket || !session) return refusedAs('service-unreachable', call)
    if (file && !session.features?.includes(FILES)) return refusedAs('envelope-too-large', call)
    const forStore = isRepeat ? store : undefined
    if (file && this.#peer.gateway) return this.files.sendFile(call, signal, forStore, streams)
    const frame = offerFrame('call', cursor, text, forStore, streams)
    socket.send([this.#peer.gateway ? frame : withReadableAttributes(frame)])
    if (this.#sockets.delete(socket)) this.#sockets.set(socket, session)
    return { settlements: [] }
  }

  async sendNotices(erasures: PendingErasure[]): Promise<Answer[]> {
    const { setup, clock } = this.options
    const sockets = [...this.#sockets].filter(([, { peeks }]) => !peeks)
    if (!this.#peer.gateway) return erasures.flatMap((erasure) => tellSubscribers(sockets, this.#peer, erasure))
    const [socket, session] = sockets.find(([, { takesCalls }]) => takesCalls) ?? []
    if (socket) {
      const partner = { id: this.id, features: session?.features, api: partnerOverSocket(socket) }
      return askToErase(partner, erasures, setup(), clock.now())
    }
    // A partner that is only slow must not be reported as unable. Earlier gateways in the chain would wait an hour to
    // retry.
    const isSilent = sockets.every(
      ([, { proven, openedAt }]) => proven || clock.now() - openedAt > CALLS_FRAME_WITHIN_MS,
    )
    return isSilent && sockets.length > 0 ? unable(erasures) : []
  }

  get #peer(): Peer {
    return this.options.setup().peer(this.id)
  }

  #socketForCalls(topic?: string, evenIfFull = false): [Socket, Session] | undefined {
    const { setup, clock } = this.options
    if (hasDeliveryLink(this.#peer)) return undefined
    for (const [socket, session] of this.#sockets) {
      const { bearer, topics, takesCalls } = session
      if (!bearer || !takesCalls || (topic && topics && !matchesTopic(topics, topic))) continue
      if (!evenIfFull && (socket.buffered?.() ?? 0) > WINDOW.bytes) continue
      if (!(attempt(() => stillEntitled(setup(), bearer, clock.now())) instanceof Refusal)) return [socket, session]
    }
    return undefined
  }
}

/**
 * Handles a `taken` frame. A gateway sends its receipt for a call or a file, or says why it cannot take a file now. A
 * hub confirms the request, or refuses it with a code.
 */
export async function callTaken(
  options: SocketsContext,
  peer: Peer,
  { cursor, receipts, code }: Taken,
  files?: FileOffers,
): Promise<void> {
  const { store, writer, outbox } = options
  const { losses } = writer
  const positions = await positionsOf(store, peer.id, writer.peer(peer.id).tail, [cursor])
  const [item] = await store.items(peer.id, positions)
  if (item && !item.call && peer.gateway) {
    const settlements = receipts && (await receiptsIn(options, peer, positions, receipts))
    if (settlements) await outbox.settle(peer.id, () => settlements, losses)
    return files?.answered(item.position, settlements ? undefined : (code ?? 'refused'))
  }
  if (!item?.call || !(peer.gateway || item.claimed)) return
  const fromHub: Settlement = code
    ? { delivered: [], refused: [[item.position, code]] }
    : { proof: 'socket', delivered: positions, refused: [] }
  const settlements = peer.gateway ? await receiptsIn(options, peer, positions, receipts ?? []) : [fromHub]
  await outbox.settleCalls(peer.id, settlements, losses)
  if (peer.gateway) files?.answered(item.position, code)
}

/** Whether the partner itself refuses a request that was meant for another store. */
function isChecked({ features }: Session): boolean {
  return features?.includes(RECOVERY) ?? false
}
