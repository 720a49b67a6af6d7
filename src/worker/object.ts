// A shard as a Durable Object. It may be evicted at any idle moment, so it rebuilds itself from storage and sockets.
import { DurableObject } from 'cloudflare:workers'
import type { DurableObjectState, WebSocket } from '@cloudflare/workers-types'
import type { Sql } from '../base/sql.js'
import type { Bearer } from '../chain/jwt.js'
import { standardNetwork } from '../client/network.js'
import { PING, PONG } from '../client/protocol.js'
import { asRefusal, problem } from '../gateway/http/problem.js'
import { Shard, type ShardCalls } from '../gateway/shard.js'
import type { Session, Socket } from '../gateway/sockets/session.js'
import { claim, type Layout, layoutOf } from '../store/owner.js'
import { type Deployment, type Env, log, MEMORY_BUDGET } from './deployment.js'
import { objectSocket } from './socket.js'
import { objectSql } from './sql.js'

/** Each alarm is a billed write, so those that are due close together ring as one. */
const ALARM_GRAIN_MS = 250
const AFTER_FAULT_MS = 30_000

/** How the Worker in front says who is upgrading. Only it can reach an object, so this needs no proof. */
export const BEARER = 'stampgate-bearer'

export abstract class ShardObject extends DurableObject<Env> {
  readonly #sql: Sql
  readonly #sockets = new Map<WebSocket, Socket>()
  #shard?: Shard
  #alarmAt = Number.POSITIVE_INFINITY

  protected abstract deployment(): Deployment

  constructor(ctx: DurableObjectState, env: Env) {
    super(ctx, env)
    this.#sql = objectSql(ctx.storage)
    ctx.setWebSocketAutoResponse(new WebSocketRequestResponsePair(PING, PONG))
  }

  layout(): Layout {
    return layoutOf(this.#sql)
  }

  start(shard: number): void {
    const { id, config } = this.deployment().setup
    claim(this.#sql, { gateway: id, shard, shards: config.shards })
    this.#awake()
  }

  call(method: keyof ShardCalls, args: unknown[]): Promise<unknown> {
    const awake = this.#awake()
    return Reflect.apply(awake[method], awake, args) as Promise<unknown>
  }

  fetch(request: Request): Response {
    try {
      const bearer = (JSON.parse(request.headers.get(BEARER) ?? '') as Bearer | null) ?? undefined
      const { subscribers } = this.#awake()
      const search = new URL(request.url).search.slice(1)
      if (bearer) subscribers.checkLimits(bearer, search)
      const { 0: theirs, 1: ours } = new WebSocketPair()
      this.ctx.acceptWebSocket(ours)
      subscribers.open(this.#wrap(ours), search, bearer)
      return new Response(null, { status: 101, webSocket: theirs } as ResponseInit)
    } catch (error) {
      return problem(asRefusal(error, log))
    }
  }

  webSocketMessage(ws: WebSocket, data: string | ArrayBuffer): void {
    this.#awake().subscribers.receive(this.#wrap(ws), data)
  }

  webSocketClose(ws: WebSocket): void {
    const socket = this.#wrap(ws)
    this.#sockets.delete(ws)
    this.#shard?.subscribers.closed(socket)
    socket.close(1000, '')
  }

  webSocketError(ws: WebSocket): void {
    this.webSocketClose(ws)
  }

  /** Never throws, because the platform gives up on an alarm after six failures. */
  alarm(): void {
    this.#alarmAt = Number.POSITIVE_INFINITY
    try {
      this.#awake().tick()
    } catch (error) {
      log('error', 'alarm-failed', { error: String(error) })
      this.#wakeAt(Date.now() + AFTER_FAULT_MS)
    }
  }

  #awake(): Shard {
    if (this.#shard) return this.#shard
    const deployment = this.deployment()
    const shard: Shard = new Shard(this.#sql, deployment.setup, {
      log,
      defer: (step) => void setTimeout(step, 0),
      wakeAt: (time) => this.#wakeAt(time),
      memoryBudget: MEMORY_BUDGET,
      dial: standardNetwork.dial,
      gateway: () => deployment.gateway([shard.core.shard, shard]),
    })
    for (const ws of this.ctx.getWebSockets()) {
      const session = ws.deserializeAttachment() as Session | null
      if (session) shard.subscribers.restore(this.#wrap(ws), session)
    }
    // This closes the sockets of peers that a new deployment has taken rights from.
    shard.configure(deployment.setup)
    this.#shard = shard
    return shard
  }

  #wrap(ws: WebSocket): Socket {
    const socket = this.#sockets.get(ws) ?? objectSocket(ws, this.ctx)
    this.#sockets.set(ws, socket)
    return socket
  }

  #wakeAt(time: number): void {
    const at = Math.ceil(Math.max(time, Date.now() + 1) / ALARM_GRAIN_MS) * ALARM_GRAIN_MS
    if (at >= this.#alarmAt) return
    this.#alarmAt = at
    void this.ctx.storage.setAlarm(at)
  }
}
