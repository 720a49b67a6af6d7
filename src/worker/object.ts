// A shard as a Durable Object. It may be evicted at any idle moment, so it rebuilds itself from storage and sockets.

import { DurableObject } from 'cloudflare:workers'
import type { DurableObjectState, WebSocket } from '@cloudflare/workers-types'
import { asRefusal, problem } from '../api/problem.js'
import { type Clock, wait } from '../base/clock.js'
import { ensure } from '../base/collections.js'
import { Refusal, reasonOf } from '../base/refusal.js'
import type { Bearer } from '../chain/jwt.js'
import { type Network, standardNetwork } from '../client/network.js'
import { PING, PONG } from '../client/protocol.js'
import { PORTABLE_CONNECTORS } from '../connectors/portable.js'
import type { Session, Socket } from '../gateway/consumers/session.js'
import { Host } from '../gateway/host.js'
import type { PeerTransports } from '../gateway/links/links.js'
import type { Log } from '../gateway/log.js'
import type { Runtime } from '../gateway/runtime.js'
import type { Shard } from '../gateway/shard.js'
import type { Driver } from '../store/sqlite/driver.js'
import { claim, claimKey, type Layout, layoutOf, ownerOf } from '../store/sqlite/owner.js'
import { SqliteStore } from '../store/sqlite/store.js'
import { upgrade } from '../store/sqlite/upgrade.js'
import { consoleLog, Deployment, type Env, outdated, type Part, type Release } from './deployment.js'
import { budgetOf } from './memory.js'
import { objectSocket } from './socket.js'
import { objectDriver } from './sql.js'
import { withLength } from './visible-breaks.js'

/** Each alarm is a billed write, so alarms that are due close together are merged. */
const ALARM_GRAIN_MS = 250
const RETRY_AFTER_FAULT_MS = 30_000

/** An invocation has limited CPU time, so a long upgrade of the store continues at the next alarm. */
const UPGRADE_STEPS = 40

/**
 * In these headers, the front Worker passes the identity behind a WebSocket upgrade and its own deployment. Objects can
 * trust them, because only that Worker can reach an object.
 */
export const BEARER = 'stampgate-bearer'
export const BUILT_AT = 'stampgate-built-at'

const NETWORK: Network = { ...standardNetwork, withLength }

const TRANSPORTS: Omit<PeerTransports, 'readFile'> = {
  connectors: PORTABLE_CONNECTORS,
  tlsOf: () => ({}),
  networkFor: () => NETWORK,
}

export abstract class ShardObject extends DurableObject<Env> {
  readonly #driver: Driver
  readonly #sockets = new Map<WebSocket, Socket>()
  readonly #log: Log
  /** After a deployment a busy object keeps its old code for minutes. Its terms and keys must not wait for that. */
  #adopted?: Deployment
  #host?: Promise<Host>
  #alarmAt = Number.POSITIVE_INFINITY

  /** The deployment that this object's code came with. */
  protected abstract deployment(): Deployment

  constructor(
    ctx: DurableObjectState,
    env: Env,
    private readonly clock: Clock,
  ) {
    super(ctx, env)
    this.#log = consoleLog(clock)
    this.#driver = objectDriver(ctx.storage, () => this.#memoryBudget)
    ctx.setWebSocketAutoResponse(new WebSocketRequestResponsePair(PING, PONG))
  }

  layout(): Layout {
    return layoutOf(this.#driver)
  }

  async start(shard: number, release: Release): Promise<void> {
    const isNewer = (release?.builtAt ?? 0) > this.#current.builtAt
    const { id, config } = (isNewer ? this.#adopt(release) : this.#current).setup
    claim(this.#driver, { gateway: id, shard, shards: config.shards })
    const host = await this.#ensureHost()
    if (host.base !== this.#current.setup) host.configure(this.#current.setup)
  }

  async call(method: string, args: unknown[], builtAt: number, part?: Part): Promise<unknown> {
    if (builtAt > this.#current.builtAt) throw outdated()
    const shard = await this.#shard()
    const target = part ? shard[part] : shard
    return Reflect.apply(Reflect.get(target, method), target, args)
  }

  async fetch(request: Request): Promise<Response> {
    const { builtAt } = this.#current
    if (Number(request.headers.get(BUILT_AT)) > builtAt)
      return new Response(null, { status: 503, headers: { [BUILT_AT]: String(builtAt) } })
    try {
      const bearer = (JSON.parse(request.headers.get(BEARER) ?? '') as Bearer | null) ?? undefined
      const { subscribers } = await this.#shard()
      const search = new URL(request.url).search.slice(1)
      if (bearer) await subscribers.checkLimits(bearer, search)
      const { 0: theirs, 1: ours } = new WebSocketPair()
      this.ctx.acceptWebSocket(ours)
      await subscribers.open(this.#wrap(ours), search, bearer)
      return new Response(null, { status: 101, webSocket: theirs } as ResponseInit)
    } catch (error) {
      return problem(asRefusal(error, this.#log))
    }
  }

  async webSocketMessage(ws: WebSocket, data: string | ArrayBuffer): Promise<void> {
    await (await this.#shard()).subscribers.receive(this.#wrap(ws), data)
  }

  async webSocketClose(ws: WebSocket): Promise<void> {
    const socket = this.#wrap(ws)
    const session = ws.deserializeAttachment() as Session | null
    const wasAsleep = this.#host === undefined
    const { subscribers } = await this.#shard()
    // A closed socket may be missing from the sockets that the object restores when it wakes.
    if (wasAsleep && session) subscribers.restore(socket, session)
    subscribers.closed(socket)
    this.#sockets.delete(ws)
    socket.close(1000, '')
  }

  webSocketError(ws: WebSocket): Promise<void> {
    return this.webSocketClose(ws)
  }

  /** Never throws, because the platform gives up on an alarm after six failures. */
  async alarm(): Promise<void> {
    this.#alarmAt = Number.POSITIVE_INFINITY
    try {
      await (await this.#ensureHost()).tick()
    } catch (error) {
      if (error instanceof Refusal && error.code === 'upgrading') return
      this.#log('error', 'alarm-failed', { error: reasonOf(error) })
      this.#wakeIn(RETRY_AFTER_FAULT_MS)
    }
  }

  get #current(): Deployment {
    return this.#adopted ?? this.deployment()
  }

  get #memoryBudget(): number {
    return budgetOf(String(this.ctx.id), this.clock.now())
  }

  #adopt(release: Release): Deployment {
    this.#adopted = new Deployment(release, this.env, this.clock)
    return this.#adopted
  }

  async #shard(): Promise<Shard> {
    return (await this.#ensureHost()).shards[0] as Shard
  }

  #ensureHost(): Promise<Host> {
    this.#host ??= this.#open().catch((error: unknown) => {
      this.#host = undefined
      throw error
    })
    return this.#host
  }

  async #open(): Promise<Host> {
    const { clock } = this
    const log = this.#log
    const { shard: index } = ownerOf(this.#driver)
    this.#driver.key = this.#current.storeKey
    claimKey(this.#driver, this.#driver.key)
    this.#upgradeStore(index)
    const store = new SqliteStore(this.#driver, (table) => log('error', 'store-damaged', { shard: index, table }))
    const runtime: Runtime = {
      clock,
      log,
      nextTurn: () => wait(clock, 0),
      wakeIn: (ms) => this.#wakeIn(ms),
      memoryBudget: () => this.#memoryBudget,
      hibernates: true,
      bucket: this.#current.files.bucket,
    }
    const gateway = () => this.#current.gateway(() => host.setup, [index, shard])
    const host: Host = await Host.open(this.#current.setup, {
      stores: new Map([[index, store]]),
      runtime,
      reach: { ...TRANSPORTS, readFile: (path) => this.#current.readFile(path) },
      gateway,
    })
    const shard: Shard = host.shards[0] as Shard
    for (const ws of this.ctx.getWebSockets()) {
      const session = ws.deserializeAttachment() as Session | null
      if (session) shard.subscribers.restore(this.#wrap(ws), session)
    }
    // This closes the sockets of peers that have lost rights in the new deployment.
    host.configure(this.#current.setup)
    return host
  }

  #upgradeStore(shard: number): void {
    let steps = 0
    for (const { done, total } of upgrade(this.#driver, this.clock.now())) {
      this.#log('info', 'migrating', { shard, done, total })
      if (++steps < UPGRADE_STEPS) continue
      this.#wakeIn(0)
      throw new Refusal('upgrading', `The store is being upgraded, with ${total - done} rows to go. Try again.`, {
        retryAfter: 2,
      })
    }
  }

  #wrap(ws: WebSocket): Socket {
    return ensure(this.#sockets, ws, () => objectSocket(ws, this.ctx, this.clock))
  }

  #wakeIn(ms: number): void {
    const at = Math.ceil((this.clock.now() + Math.max(ms, 1)) / ALARM_GRAIN_MS) * ALARM_GRAIN_MS
    // A deadline that never comes needs no alarm.
    if (at >= this.#alarmAt || at > 2 ** 42) return
    this.#alarmAt = at
    void this.ctx.storage.setAlarm(at)
  }
}
