// Sends calls to peers that are connected by a socket. Calls bypass the feed and its window, and each is acknowledged
// separately.

import { ensure, groupBy } from '../../base/collections.js'
import { latest } from '../../base/latest.js'
import { attempt, Refusal } from '../../base/refusal.js'
import { type Taken, WINDOW } from '../../client/protocol.js'
import { hasDeliveryLink, type Peer } from '../../config/setup.js'
import { matchesTopic } from '../../envelope/topic.js'
import { RECOVERY } from '../../evidence/greeting.js'
import { stillEntitled } from '../auth.js'
import type { Claims, PartnerStore } from '../calls/claims.js'
import type { Session, Socket } from '../consumers/session.js'
import { positionsOf } from '../delivery/cursor.js'
import type { Outgoing } from '../delivery/feed.js'
import type { Outbox } from '../delivery/outbox.js'
import type { Settlement } from '../delivery/settle.js'
import { type AckOptions, receiptsIn } from './acks.js'
import { isLink, type SocketSenderOptions } from './socket-sender.js'

export type CallSocketsOptions = AckOptions &
  Pick<SocketSenderOptions, 'timekeeper' | 'replica'> & {
    claims: Claims
    outbox: Pick<Outbox, 'callWindow' | 'forCalls' | 'settleCalls' | 'forgetFailures'>
  }

type CallSocket = [Socket, Session]

export class CallSockets {
  /** The sockets that have asked for calls, in round-robin order. */
  readonly #sockets = new Map<Socket, Session>()
  /** By peer, the positions and failures that have been sent, or that none of its present sockets wants. */
  readonly #offered = new Map<string, Set<number | string>>()
  readonly #offerAll = latest(() => this.#offerNew())

  constructor(
    private readonly options: CallSocketsOptions,
    private readonly close: (socket: Socket, reason: unknown) => void,
  ) {}

  add(socket: Socket, session: Session): void {
    this.#sockets.set(socket, session)
    this.#offered.delete(session.bearer?.id ?? '')
    this.offer()
  }

  remove(socket: Socket): void {
    const peer = this.#sockets.get(socket)?.bearer?.id
    if (peer === undefined) return
    this.#sockets.delete(socket)
    this.#offered.delete(peer)
  }

  offer(): void {
    const { timekeeper, replica } = this.options
    if (this.#sockets.size > 0 && !timekeeper.doubt && !replica?.trouble) void this.#offerAll()
  }

  /** Handles a `taken` frame. A gateway sends its receipt. A hub confirms the request, or refuses it with a code. */
  async taken(peer: Peer, { cursor, receipts, code }: Taken): Promise<void> {
    const { store, writer, outbox } = this.options
    const { losses } = writer
    const positions = await positionsOf(store, peer.id, writer.peer(peer.id).tail, [cursor])
    const [item] = await store.itemsAt(peer.id, positions)
    if (!item?.call || !(peer.gateway || item.claimed)) return
    const said: Settlement = code
      ? { delivered: [], refused: [[item.position, code]] }
      : { proof: 'socket', delivered: positions, refused: [] }
    const settlements = peer.gateway ? await receiptsIn(this.options, peer, positions, receipts ?? []) : [said]
    await outbox.settleCalls(peer.id, settlements, losses)
  }

  async #offerNew(): Promise<void> {
    const byPeer = groupBy(this.#sockets, ([, { bearer }]) => bearer?.id ?? '')
    await Promise.all(
      [...byPeer].map(([id, sockets]) =>
        this.#offerTo(id).catch((error: unknown) => {
          for (const [socket] of sockets) this.close(socket, error)
        }),
      ),
    )
  }

  async #offerTo(id: string): Promise<void> {
    const { writer, outbox, setup, health } = this.options
    const calls = await outbox.callWindow(id)
    const { failures = [] } = writer.peer(id)
    const offered = ensure(this.#offered, id, () => new Set())
    if (offered.size + calls.length + failures.length === 0) return
    const live = new Set([...calls, ...failures.map(({ digest }) => digest)])
    for (const each of offered) if (!live.has(each)) offered.delete(each)
    const peer = setup().peer(id)
    if (hasDeliveryLink(peer) || !this.#socketFor(id)) return
    if (isLink(peer)) health.of(id).checkCard()

    const untold = failures.filter(({ digest }) => !offered.has(digest))
    const positions = calls.filter((position) => !offered.has(position))
    for (const each of live) offered.add(each)
    if (untold.length > 0) {
      this.#socketFor(id)?.[0].send(
        untold.map(({ until: _, ...failure }) => JSON.stringify({ type: 'call-failed', failure })),
      )
      outbox.forgetFailures(id, untold).catch(() => undefined)
    }
    if (positions.length > 0) await this.#send(peer, await outbox.forCalls(id, positions), offered)
  }

  async #send({ id, gateway }: Peer, all: Outgoing[], offered: Set<number | string>): Promise<void> {
    const { outbox, claims } = this.options
    // Replies for a hub do not go by socket. They go to the HTTP request that is waiting for them.
    const meant = all.filter(({ call }) => gateway || call === 'request')
    const wanted = meant.filter(({ topic }) => this.#socketFor(id, topic))
    for (const item of meant)
      if (!wanted.includes(item) && this.#socketFor(id, item.topic, true)) offered.delete(item.position)
    const to = gateway ? storeOf(this.#socketFor(id, undefined, true)?.[1]) : 'hub'
    if (!to) return
    const { fresh, repeats, inDoubt } = await claims.take(id, wanted, to)
    const unplaced: Settlement = { delivered: [], refused: [] }
    // A hub's request is in doubt while another replica's socket has it, and that replica will record the outcome.
    if (gateway) unplaced.refused = inDoubt.map(({ position }) => [position, 'outcome-unknown'])
    for (const [store, calls] of [[undefined, fresh] as const, ...repeats])
      for (const { position, cursor, topic, text } of calls) {
        const [socket, session] = this.#socketFor(id, topic) ?? this.#socketFor(id, topic, true) ?? []
        // The partner has reconnected meanwhile, and its new socket is offered everything again.
        if (to !== 'hub' && session?.store !== to.token) continue
        if (socket && session) {
          socket.send([`{"type":"call","cursor":"${cursor}",${store ? `"store":"${store}",` : ''}"envelope":${text}}`])
          if (this.#sockets.delete(socket)) this.#sockets.set(socket, session)
        } else unplaced.refused.push([position, 'service-unreachable'])
      }
    if (unplaced.refused.length > 0) await outbox.settleCalls(id, [unplaced])
  }

  #socketFor(peer: string, topic?: string, evenIfFull = false): CallSocket | undefined {
    const { setup, clock } = this.options
    for (const [socket, session] of this.#sockets) {
      const { bearer, topics } = session
      if (bearer?.id !== peer || (topic && topics && !matchesTopic(topics, topic))) continue
      if (!evenIfFull && (socket.buffered?.() ?? 0) > WINDOW.bytes) continue
      if (!(attempt(() => stillEntitled(setup(), bearer, clock.now())) instanceof Refusal)) return [socket, session]
    }
    return undefined
  }
}

function storeOf({ store, features }: Partial<Session> = {}): PartnerStore | undefined {
  return store === undefined ? undefined : { token: store, isChecked: features?.includes(RECOVERY) ?? false }
}
