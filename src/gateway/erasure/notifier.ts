// Sends erasure notices, and retries until each peer has answered for itself and for every gateway downstream.

import { ensure } from '../../base/collections.js'
import { hasDeliveryLink, type Setup } from '../../config/setup.js'
import { type ErasureAnswer, MAX_ERASURES } from '../../evidence/erasure.js'
import { isErasable } from '../../store/records.js'
import type { StoreReader } from '../../store/store.js'
import type { Writer } from '../commit/writer.js'
import { untoldAt } from '../consumers/consumers.js'
import type { Runtime } from '../runtime.js'
import { type Answer, takeAnswers } from './answers.js'
import { type PendingErasure, pendingErasures, unable } from './requests.js'

/** A peer that cannot confirm is still retried now and then, in case it has been upgraded or been given a card. */
const AGAIN_MS = { least: 500, most: 60_000, ifUnable: 3_600_000 }

/** Sends notices to one peer. Resolves with the answers received so far, and throws if the peer is unreachable. */
export type Channel = (erasures: PendingErasure[]) => Promise<ErasureAnswer[]>

/** Sends notices over a peer's sockets. Its answers also name the subscription that each is from. */
export type SocketChannel = (erasures: PendingErasure[]) => Answer[]

export interface NotifierOptions extends Pick<Runtime, 'clock' | 'wakeIn' | 'nextTurn'> {
  store: StoreReader
  writer: Pick<Writer, 'submit' | 'peers' | 'shard'>
  setup(): Setup
  /** Returns undefined unless the peer has a socket on this host. */
  socketTo(peer: string): SocketChannel | undefined
}

/** Sends notices to one peer by its link and its sockets, and records the answers. */
type Sender = (erasures: PendingErasure[]) => Promise<void>

/** Times are by `Clock.elapsed`. */
interface Round {
  /** The position of the last notice that has been sent at least once. */
  sentThrough: number
  againAt: number
  waitMs: number
  unableAgainAt: number
  isRunning: boolean
}

export class Notifier {
  readonly #links = new Map<string, Channel>()
  readonly #rounds = new Map<string, Round>()
  /** `kick` has nothing to do until the shard's notice counter differs from `#seen`, or `#dueAt` has come. */
  #seen = 0
  #dueAt = Number.POSITIVE_INFINITY

  constructor(private readonly options: NotifierOptions) {}

  get dueIn(): number {
    return this.#dueAt - this.options.clock.elapsed()
  }

  /** Registers the peer's link. Returns a function that unregisters it. */
  useLink(peer: string, channel: Channel): () => void {
    this.#links.set(peer, channel)
    this.hurry(peer)
    return () => this.#links.get(peer) === channel && this.#links.delete(peer)
  }

  /** Resets the backoff for one peer or for all, because the peer may have come back or changed. */
  hurry(peer?: string): void {
    for (const [id, round] of this.#rounds)
      if ((peer ?? id) === id) Object.assign(round, { againAt: 0, waitMs: AGAIN_MS.least, unableAgainAt: 0 })
    this.#seen = 0
  }

  kick(): void {
    const { writer, clock } = this.options
    const { notices: made = 0 } = writer.shard
    if (made === this.#seen && this.dueIn > 0) return
    this.#seen = made
    this.#dueAt = Number.POSITIVE_INFINITY
    for (const [peer, { notices }] of writer.peers) {
      const sender = notices && notices.queued + notices.parked > 0 ? this.#senderTo(peer) : undefined
      if (!notices || !sender) continue
      const fresh = { sentThrough: 0, againAt: 0, waitMs: AGAIN_MS.least, unableAgainAt: 0, isRunning: false }
      const round = ensure(this.#rounds, peer, () => fresh)
      const dueAt = Math.min(
        notices.queued > 0 ? round.againAt : Number.POSITIVE_INFINITY,
        notices.parked > 0 ? round.unableAgainAt : Number.POSITIVE_INFINITY,
      )
      if (!round.isRunning && (notices.tail > round.sentThrough || dueAt <= clock.elapsed()))
        void this.#run(peer, sender, round, notices.tail)
      // If a Durable Object is evicted during a round, only an alarm wakes it again.
      this.#dueAt = Math.min(this.#dueAt, round.isRunning ? clock.elapsed() + AGAIN_MS.most : dueAt)
    }
  }

  /** Call when a socket of the peer is ready for notices. For a hub, it resolves once all pending notices are sent. */
  async meet(peer: string): Promise<void> {
    const { setup, writer, clock, wakeIn } = this.options
    const { queued = 0, parked = 0 } = writer.peers.get(peer)?.notices ?? {}
    if (queued + parked === 0) return
    if (setup().peer(peer).gateway) {
      this.hurry(peer)
      return wakeIn(0)
    }
    const sender = this.#overSockets(peer)
    if (sender) for (const state of ['parked', 'queued'] as const) await this.#send(peer, sender, state, 0)
    // No round is scheduled while a hub is away. Schedule one now, to repeat whatever the hub does not acknowledge.
    if (!writer.peers.get(peer)?.notices?.queued) return
    this.#dueAt = Math.min(this.#dueAt, clock.elapsed() + AGAIN_MS.least)
    wakeIn(AGAIN_MS.least)
  }

  async take(peer: string, answers: Answer[]): Promise<void> {
    if (answers.length === 0) return
    await this.options.writer.submit((tx) => takeAnswers(tx, peer, answers), {
      digests: answers.map(({ digest }) => digest),
    })
  }

  #senderTo(id: string): Sender | undefined {
    const peer = this.options.setup().peers.get(id)
    if (!peer) return (erasures) => this.take(id, unable(erasures, 'peer-removed'))
    const link = hasDeliveryLink(peer) ? this.#links.get(id) : undefined
    const sockets = peer.gateway && hasDeliveryLink(peer) ? undefined : this.#overSockets(id)
    if (!link) return sockets
    const isForLink = ({ record: { erasure } }: PendingErasure): boolean =>
      !erasure?.hubs.includes(id) || untoldAt(erasure, id).some(({ name }) => name === undefined)
    return async (erasures) => {
      await sockets?.(erasures)
      const forLink = erasures.filter(isForLink)
      if (forLink.length > 0) await this.take(id, await link(forLink))
    }
  }

  #overSockets(peer: string): Sender | undefined {
    const channel = this.options.socketTo(peer)
    return channel && ((erasures) => this.take(peer, channel(erasures)))
  }

  async #run(peer: string, sender: Sender, round: Round, tail: number): Promise<void> {
    const { clock, wakeIn } = this.options
    const [now, from] = [clock.elapsed(), round.sentThrough]
    const [isWhole, withUnable] = [round.againAt <= now, round.unableAgainAt <= now]
    if (tail > from) round.waitMs = AGAIN_MS.least
    Object.assign(round, {
      isRunning: true,
      sentThrough: tail,
      againAt: Math.min(isWhole ? Number.POSITIVE_INFINITY : round.againAt, now + round.waitMs),
    })
    if (isWhole || withUnable) round.waitMs = Math.min(round.waitMs * 1.5, AGAIN_MS.most)
    if (withUnable) round.unableAgainAt = now + AGAIN_MS.ifUnable
    try {
      // A subscriber that never offered to acknowledge notices is still sent each new one.
      await this.#send(peer, sender, 'parked', withUnable ? 0 : from)
      await this.#send(peer, sender, 'queued', isWhole ? 0 : from)
    } catch {
      // The link's own status reports why the peer is unreachable.
      if (withUnable) round.unableAgainAt = now + round.waitMs
    }
    round.isRunning = false
    this.#seen = 0
    wakeIn(0)
  }

  async #send(peer: string, sender: Sender, state: 'queued' | 'parked', from: number): Promise<void> {
    const { store, writer, nextTurn } = this.options
    if (!writer.peers.get(peer)?.notices?.[state]) return
    for (let after = from; ; await nextTurn()) {
      const items = await store.feed(peer, after, MAX_ERASURES.requests, state, 'notice')
      if (items.length === 0) return
      const records = (await store.records(items.map(({ envelope }) => envelope))).filter(isErasable)
      await sender(await pendingErasures(store, records))
      after = items.at(-1)?.position as number
    }
  }
}
