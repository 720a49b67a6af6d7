// Runs a link for each connector that a peer's settings name, and gives each shard's scheduler the link's senders.

import { ensure } from '../../base/collections.js'
import { type Refusal, reasonOf } from '../../base/refusal.js'
import type { Network } from '../../client/network.js'
import type { Peer, Setup } from '../../config/setup.js'
import type { ErasureAnswer } from '../../evidence/erasure.js'
import { GREETING_MS } from '../../evidence/greeting.js'
import { CallSender } from '../calls/call-sender.js'
import { endOrphanedStreams } from '../calls/endings.js'
import { callNoticeSenders } from '../calls/notice-senders.js'
import { NoticeSender } from '../delivery/notice-sender.js'
import type { Schedule, Sender } from '../delivery/scheduler.js'
import { FileSender } from '../files/file-sender.js'
import type { Gateway } from '../gateway.js'
import type { Health } from '../health.js'
import type { OwnApi } from '../partner/api.js'
import type { Runtime } from '../runtime.js'
import { featuresOf } from '../runtime.js'
import type { Shard } from '../shard.js'
import type { CallContext, Connector, Ingress, Link, ReadFile } from './connector.js'
import { DirectoryPoll } from './directory-poll.js'
import { InFlight } from './in-flight.js'
import { LaneSender } from './lane-sender.js'
import { LinkFeed } from './link-feed.js'
import { sendNoticesOver } from './link-notices.js'
import { LinkSender } from './link-sender.js'
import { ownApi } from './own-api.js'
import { Rounds } from './rounds.js'
import { UnderWay } from './under-way.js'

/** A stopping replica keeps its lease until its links have stopped, and meanwhile no replica sends anything. */
const WIND_DOWN_MS = 5000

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
  feeds: LinkFeed[]
  schedules: Schedule[]
  /** Run when the link stops. */
  cleanUps: (() => void)[]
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
  #stoppingLinks: Promise<unknown> = Promise.resolve()
  readonly #stopping = new AbortController()
  readonly #inFlight: InFlight
  /** Present only in the process that runs shard 0, so that the gateway has one round with each witness. */
  readonly rounds?: Rounds
  readonly #directory?: DirectoryPoll

  constructor(private readonly options: LinksOptions) {
    const { runtime, networkFor, shards } = options
    this.#inFlight = new InFlight(runtime.clock)
    if (shards[0]?.index !== 0) return
    const network = networkFor({})
    this.rounds = new Rounds({ ...options, clock: runtime.clock, network })
    this.#directory = new DirectoryPoll({ ...options, network })
  }

  get problem(): Refusal | undefined {
    return this.#directory?.problem
  }

  /** An outgoing socket does not keep a Durable Object alive, so a link with a socket needs a periodic alarm. */
  get dueIn(): number {
    const holdsSocket = [...this.#running.values()].some(({ link }) => link.stop)
    return Math.min(
      holdsSocket ? GREETING_MS : Number.POSITIVE_INFINITY,
      this.rounds?.dueIn ?? Number.POSITIVE_INFINITY,
      this.#directory?.dueIn ?? Number.POSITIVE_INFINITY,
    )
  }

  /**
   * Starts and stops links to match `plans`. A link with an unchanged plan keeps running. Without `plans`, all links
   * and witnessing stop.
   */
  run(plans?: LinkPlan[], graceMs = 0): void {
    this.rounds?.keep(plans?.map(({ peer }) => peer))
    this.#directory?.run(plans !== undefined)
    const wanted = new Map(
      plans?.map((each) => [JSON.stringify([each.peer, each.connector.via, each.plan, each.tls]), each]),
    )
    for (const [key, running] of this.#running) {
      if (wanted.delete(key)) continue
      this.#running.delete(key)
      this.#stoppingLinks = Promise.all([this.#stoppingLinks, this.#stop(running, graceMs)])
      this.options.health.of(running.peer).forget(running.connector.via)
    }
    // A new card may be what a link was waiting for.
    this.#greetAll()
    for (const [key, plan] of wanted) this.#running.set(key, this.#start(plan))
    this.#hurry()
  }

  tick(): void {
    for (const { feeds } of this.#running.values()) for (const feed of feeds) feed.tick()
    this.rounds?.tick()
    this.#directory?.tick()
  }

  /**
   * Call this when our clock has jumped. It asks partners for their time, and retries links that failed under the old
   * time.
   */
  compareClocks(): void {
    this.#greetAll()
    this.#hurry()
  }

  /** Aborts requests after `graceMs`, and then waits at most `WIND_DOWN_MS`. Any work left fails when the store closes. */
  stop(graceMs: number): Promise<void> {
    this.#stopping.abort()
    this.run(undefined, graceMs)
    return new Promise((resolve) => {
      const cancel = this.options.runtime.clock.after(graceMs + WIND_DOWN_MS, resolve)
      void this.#stoppingLinks.then(cancel).then(resolve)
    })
  }

  #greetAll(): void {
    for (const { link, signal } of this.#running.values()) link.greet?.(signal).catch(() => undefined)
  }

  #hurry(): void {
    for (const { schedules } of this.#running.values()) for (const schedule of schedules) schedule.hurry()
  }

  #start(planned: LinkPlan): Running {
    const { peer, connector, plan, tls } = planned
    const { runtime, networkFor, shards, setup, health } = this.options
    const first = shards[0]?.index === 0 ? shards[0] : undefined
    // Each link has its own signal, because Node warns about more than ten listeners on one.
    const signal = AbortSignal.any([this.#stopping.signal])
    const schedules: Schedule[] = []
    const link: Link = connector.open(plan, {
      ...runtime,
      peer,
      setup,
      health: health.of(peer),
      network: networkFor(tls),
      predecessor: this.#stoppingLinks,
      ingress: first && this.#ingress(planned, first),
      signal,
      ownApi: () => this.#ownApi(peer),
      documents: this.#documents(),
      features: featuresOf(runtime),
      payload: (digest, topic) => this.options.gateway().payload({ id: peer }, digest, topic),
      upload: (ticket) => this.options.gateway().upload({ id: peer }, ticket),
      greeted: (run, features) => link.partner && this.rounds?.greeted(peer, link.partner, run, features),
      storeToken: () => first?.sameStore.token,
      hurry: () => {
        for (const schedule of schedules) schedule.hurry()
      },
    })
    const running: Running = { ...planned, link, signal, feeds: [], schedules, cleanUps: [] }
    for (const shard of connector.delivers ? shards : [])
      for (const sender of this.#sendersOf(running, shard)) schedules.push(shard.scheduler.add(sender))
    return running
  }

  /** One sender for each type of item that the link can carry. */
  *#sendersOf(running: Running, shard: Shard): Iterable<Sender> {
    const { peer, connector, link } = running
    const { context } = shard
    const { index, claims, clock } = context
    const underWay = ensure(this.#underWay, peer, () => new UnderWay(clock))

    const transport = link.transport?.({
      index,
      admit: (submissions) => shard.admit({ id: peer }, submissions),
      fail: (notices) => shard.calls.takeFailures(peer, notices),
      awaitRead: (request, known) => shard.calls.awaitRead(request, known),
    })
    if (transport) {
      running.cleanUps.push(
        claims.claimOnArrival(peer, () => (transport.mustGreet ? undefined : transport.destination)),
      )
      yield new CallSender(context, peer, transport)
      if (link.partner) yield* callNoticeSenders(context, peer, () => link.partner)
      else context.writer.submit((tx) => endOrphanedStreams(tx, peer)).catch(() => undefined)
    }

    const route = { ...context, peer, link, underWay }
    yield new NoticeSender(context, peer, {
      sendNotices: async (erasures, signal) =>
        this.#cosignIfConfirmed(peer, await sendNoticesOver(route, erasures, signal)),
    })

    if (link.files) yield new FileSender(context, peer, link.files(index))
    const sink = link.sink?.(index)
    if (!sink) return
    const feed = new LinkFeed({ ...context, peer, via: connector.via, sink, inFlight: this.#inFlight, underWay })
    running.feeds.push(feed)
    const inOrder = new LinkSender(feed)
    yield inOrder
    if ((sink.capacity.lanes ?? 1) > 1) yield new LaneSender(feed, inOrder)
  }

  #documents(): CallContext['documents'] {
    const { documents } = (this.options.shards[0] as Shard).context
    return {
      tag: () => documents.tag,
      offer: (have) => documents.offer(have),
      take: (news, from) => this.options.gateway().takeDocuments(news, from),
    }
  }

  #ownApi(peer: string): OwnApi {
    const own = ownApi(this.options.gateway(), peer)
    return {
      ...own,
      erase: async (asked) => ({ answers: this.#cosignIfConfirmed(peer, (await own.erase(asked)).answers) }),
    }
  }

  /** Returns the answers unchanged. If one confirms an erasure, the next round of cosigning starts early. */
  #cosignIfConfirmed(peer: string, answers: ErasureAnswer[]): ErasureAnswer[] {
    if (answers.some(({ confirmations }) => confirmations.length > 0)) this.rounds?.hurry(peer)
    return answers
  }

  async #stop({ peer, link, schedules, cleanUps }: Running, graceMs: number): Promise<void> {
    for (const cleanUp of cleanUps) cleanUp()
    try {
      await Promise.all(schedules.map((schedule) => schedule.stop(graceMs)))
      await link.stop?.()
    } catch (error) {
      this.options.runtime.log('error', 'link-fault', { peer, error: reasonOf(error) })
    }
  }

  #ingress({ peer, connector }: LinkPlan, { store, writer }: Shard): Ingress {
    const name = `${connector.via} ${peer}`
    return {
      admit: (submissions) => this.options.gateway().admit({ id: peer }, submissions),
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
