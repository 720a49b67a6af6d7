// Runs a link for each connector that a peer's settings name. Each link has a link sender and a call sender on each
// shard.

import { ensure } from '../../base/collections.js'
import { reasonOf } from '../../base/refusal.js'
import type { Network } from '../../client/network.js'
import type { Peer, Setup } from '../../config/setup.js'
import type { ErasureAnswer } from '../../evidence/erasure.js'
import { GREETING_MS } from '../../evidence/greeting.js'
import type { Channel } from '../erasure/notifier.js'
import { noticeOf, type PendingErasure, unable } from '../erasure/requests.js'
import type { Gateway } from '../gateway.js'
import type { Health } from '../health.js'
import type { Runtime } from '../runtime.js'
import type { Shard } from '../shard.js'
import { CallSender } from './call-sender.js'
import type { Connector, Ingress, Link, ReadFile } from './connector.js'
import { InFlight } from './in-flight.js'
import { LinkSender } from './link-sender.js'
import { ownLedgerApi } from './own-ledger-api.js'
import { Rounds } from './rounds.js'
import { UnderWay } from './under-way.js'

type Tls = NonNullable<Peer['tls']>

/** How a runtime reaches peers. */
export interface PeerTransports {
  connectors: Connector[]
  readFile: ReadFile
  /** The certificates that a peer's `tls` names, as PEM. */
  tlsOf(peer: Peer): Tls
  networkFor(tls: Tls): Network
}

export interface LinkPlan {
  peer: string
  connector: Connector
  plan: unknown
  tls: Tls
}

export interface LinksOptions {
  runtime: Runtime
  networkFor: PeerTransports['networkFor']
  shards: Shard[]
  health: Health
  setup(): Setup
  /** The whole gateway, since an incoming envelope may belong to any shard. */
  gateway(): Gateway
}

interface Running extends LinkPlan {
  link: Link
  /** Aborts when the gateway stops. */
  signal: AbortSignal
  linkSenders: LinkSender[]
  callSenders: CallSender[]
  stopNotifying: (() => void)[]
}

/** Reads the files that the settings name, which may throw. */
export function planLinks(setup: Setup, { connectors, readFile, tlsOf }: PeerTransports): LinkPlan[] {
  return [...setup.peers.values()].flatMap((peer) =>
    connectors
      .filter((connector) => peer.links.includes(connector))
      .map((connector) => ({
        peer: peer.id,
        connector,
        plan: connector.plan(peer, setup, readFile),
        tls: tlsOf(peer),
      })),
  )
}

export class Links {
  readonly #running = new Map<string, Running>()
  /** Kept by peer, so that a replacement link knows what the old link still has in flight. */
  readonly #underWay = new Map<string, UnderWay>()
  #linkSenders: LinkSender[] = []
  #callSenders: CallSender[] = []
  #retiring: Promise<unknown> = Promise.resolve()
  readonly #stopping = new AbortController()
  readonly #inFlight: InFlight
  /** Present only in the process that runs shard 0, so that the gateway has one round with each witness. */
  readonly rounds?: Rounds

  constructor(private readonly options: LinksOptions) {
    const { runtime, networkFor, shards } = options
    this.#inFlight = new InFlight(runtime.clock)
    if (shards[0]?.index === 0) this.rounds = new Rounds({ ...options, clock: runtime.clock, network: networkFor({}) })
  }

  /** An outgoing socket does not keep a Durable Object alive, so a link with a socket needs a periodic alarm. */
  get dueIn(): number {
    const holdsSocket = [...this.#running.values()].some(({ link }) => link.stop)
    return [...this.#linkSenders, ...this.#callSenders].reduce(
      (due, { dueIn }) => Math.min(due, dueIn),
      Math.min(holdsSocket ? GREETING_MS : Number.POSITIVE_INFINITY, this.rounds?.dueIn ?? Number.POSITIVE_INFINITY),
    )
  }

  /**
   * Starts and stops links to match `plans`. A link with an unchanged plan keeps running. Without `plans`, all links
   * and witnessing stop.
   */
  run(plans?: LinkPlan[], graceMs = 0): void {
    this.rounds?.keep(plans?.map(({ peer }) => peer))
    const wanted = new Map(
      plans?.map((each) => [JSON.stringify([each.peer, each.connector.via, each.plan, each.tls]), each]),
    )
    for (const [key, running] of this.#running) {
      if (wanted.delete(key)) continue
      this.#running.delete(key)
      this.#retiring = Promise.all([this.#retiring, this.#stop(running, graceMs)])
      this.options.health.of(running.peer).forget(running.connector.via)
    }
    // A new card may be what a link was waiting for.
    this.#greetAll()
    for (const [key, plan] of wanted) this.#running.set(key, this.#start(plan))
    this.#linkSenders = [...this.#running.values()].flatMap(({ linkSenders }) => linkSenders)
    this.#callSenders = [...this.#running.values()].flatMap(({ callSenders }) => callSenders)
    for (const linkSender of this.#linkSenders) linkSender.hurry()
  }

  kick(): void {
    for (const callSender of this.#callSenders) callSender.kick()
    for (const linkSender of this.#linkSenders) linkSender.kick()
  }

  tick(): void {
    for (const linkSender of this.#linkSenders) linkSender.tick()
    this.rounds?.tick()
  }

  /**
   * Call this when our clock has jumped. It asks partners for their time, and retries links that failed under the old
   * time.
   */
  compareClocks(): void {
    this.#greetAll()
    for (const linkSender of this.#linkSenders) linkSender.hurry()
  }

  async stop(graceMs: number): Promise<void> {
    this.#stopping.abort()
    this.run(undefined, graceMs)
    await this.#retiring
  }

  #greetAll(): void {
    for (const { link, signal } of this.#running.values()) link.greet?.(signal).catch(() => undefined)
  }

  #start(planned: LinkPlan): Running {
    const { peer, connector, plan, tls } = planned
    const { runtime, networkFor, shards, setup } = this.options
    const health = this.options.health.of(peer)
    const [first] = shards
    const underWay = ensure(this.#underWay, peer, () => new UnderWay(runtime.clock))
    const shared = { ...runtime, peer, via: connector.via, health, inFlight: this.#inFlight, underWay }
    // Each link has its own signal, because Node warns about more than ten listeners on one.
    const signal = AbortSignal.any([this.#stopping.signal])
    const linkSenders: LinkSender[] = []
    const link: Link = connector.open(plan, {
      ...runtime,
      peer,
      setup,
      health,
      network: networkFor(tls),
      predecessor: this.#retiring,
      ingress: first?.index === 0 ? this.#ingress(planned, first) : undefined,
      signal,
      ownLedgerApi: () => ownLedgerApi(this.options.gateway(), peer),
      greeted: (run, features) => link.ledgerApi && this.rounds?.greeted(peer, link.ledgerApi, run, features),
      storeToken: () => (first?.index === 0 ? first.sameStore.token : undefined),
      hurry: () => {
        for (const linkSender of linkSenders) linkSender.hurry()
        for (const { notifier } of shards) notifier.hurry(peer)
        this.kick()
      },
    })
    const callSenders: CallSender[] = []
    for (const each of shards) {
      const { index: shard, outbox, writer, claims } = each
      const sink = link.sink?.(shard)
      const { losses } = writer
      const state = () => writer.peer(peer)
      if (sink) linkSenders.push(new LinkSender({ ...shared, shard, sink, outbox, state, losses }))
      const transport = link.transport?.({
        index: shard,
        admit: (submissions) => each.admit({ id: peer }, submissions),
        fail: (notices) => each.failCalls(peer, notices),
      })
      if (transport) callSenders.push(new CallSender({ ...shared, transport, outbox, claims, state, losses }))
    }
    const notify: Channel = (erasures) => this.#witnessed(peer, this.#notify({ link, signal }, underWay, erasures))
    const stopNotifying = connector.delivers ? shards.map(({ notifier }) => notifier.useLink(peer, notify)) : []
    return { ...planned, link, signal, linkSenders, callSenders, stopNotifying }
  }

  async #notify(
    { link, signal }: Pick<Running, 'link' | 'signal'>,
    underWay: UnderWay,
    erasures: PendingErasure[],
  ): Promise<ErasureAnswer[]> {
    // If an erasure request arrives before its envelope, a gateway refuses the envelope later. A hub does not, so its
    // notice must wait until the envelope is no longer in flight.
    if (link.askToErase) return link.askToErase(erasures, signal)
    if (!link.notify) return unable(erasures)
    const notices = erasures.map(noticeOf)
    await underWay.ended(notices.map(({ digest }) => digest))
    const answers = await link.notify(notices, signal)
    return answers.map((answer, index) => ({ ...answer, origin: notices[index]?.origin }))
  }

  /** Passes the answers on. If any confirms an erasure, it has both ledgers cosigned soon. */
  async #witnessed(peer: string, answering: Promise<ErasureAnswer[]>): Promise<ErasureAnswer[]> {
    const answers = await answering
    if (answers.some(({ confirmations }) => confirmations.length > 0)) this.rounds?.hurry(peer)
    return answers
  }

  async #stop({ peer, link, linkSenders, callSenders, stopNotifying }: Running, graceMs: number): Promise<void> {
    for (const stop of stopNotifying) stop()
    try {
      await Promise.all([...linkSenders, ...callSenders].map((each) => each.stop(graceMs)))
      await link.stop?.()
    } catch (error) {
      this.options.runtime.log('error', 'link-fault', { peer, error: reasonOf(error) })
    }
  }

  #ingress({ peer, connector }: LinkPlan, { store, writer }: Shard): Ingress {
    const name = `${connector.via} ${peer}`
    return {
      admit: (submissions, forStore) => this.options.gateway().admit({ id: peer }, submissions, forStore),
      fail: (notices) => this.options.gateway().failCalls(peer, notices),
      erase: (requests) => this.#witnessed(peer, this.options.gateway().takeErasures(peer, requests)),
      note: () => store.note(name),
      aliases: (aliases) => store.aliases(peer, aliases),
      keep: ({ note, aliases = [], dropped = 0, isInexact }) =>
        writer.submit((tx) => {
          if (note !== undefined) tx.change().notes.set(name, note)
          for (const [alias, id] of aliases) tx.change().aliases.push({ hub: peer, alias, id })
          if (dropped > 0) tx.editPeer(peer).dropped += dropped
          if (isInexact && !tx.peer(peer).isDroppedInexact) tx.editPeer(peer).isDroppedInexact = true
        }),
    }
  }
}
