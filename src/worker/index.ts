// The front Worker. It authenticates requests, distributes them to the objects, and merges their answers.

import type { DurableObjectState } from '@cloudflare/workers-types'
import type { Hono } from 'hono'
import { createApp } from '../api/app.js'
import type { AppOptions } from '../api/options.js'
import { asRefusal, problem } from '../api/problem.js'
import type { Connection } from '../api/reply-reader.js'
import { type Clock, systemClock } from '../base/clock.js'
import { Refusal } from '../base/refusal.js'
import { DOCUMENTS_PATH } from '../client/documents.js'
import { standardNetwork } from '../client/network.js'
import { consoleRoutes } from '../console/routes.js'
import { optionalBearer } from '../gateway/auth.js'
import type { Gateway } from '../gateway/gateway.js'
import { shardIn } from '../gateway/sockets/query.js'
import { checkLayout } from '../store/sqlite/owner.js'
import { type Bundle, consoleLog, Deployment, type Env, outdated, rethrow } from './deployment.js'
import { FrontSetup } from './front-setup.js'
import { MEMORY_BUDGET } from './memory.js'
import { BEARER, BUILT_AT, ShardObject } from './object.js'
import { withLength, withVisibleBreaks } from './visible-breaks.js'

export interface Handler {
  fetch(request: Request, env: Env, context?: Required<Pick<Connection, 'waitUntil'>>): Promise<Response>
  scheduled(controller: unknown, env: Env): Promise<void>
}

/** The two exports of a Worker for one gateway. `stampgate worker build` writes the module that calls this. */
export function createWorker(
  bundle: Bundle,
  clock: Clock = systemClock,
): { handler: Handler; Shard: abstract new (...args: never[]) => object } {
  let deployment: Deployment | undefined
  let front: FrontSetup | undefined
  let app: Hono | undefined
  const deployed = (env: Env): Deployment =>
    (deployment ??= new Deployment({ ...bundle, keys: env.STAMPGATE_KEYS, files: env.STAMPGATE_FILES }, env, clock))
  const frontOf = (env: Env): FrontSetup => (front ??= new FrontSetup(deployed(env)))
  const log = consoleLog(clock)

  /** Starts every object. Nothing else would start an object that only pulls, or an object whose alarm was lost. */
  async function startShards(env: Env): Promise<Hono> {
    try {
      const current = deployed(env)
      const { shards } = current.setup.config
      await checkLayout(shards, (shard) => current.stub(shard).layout().catch(rethrow))
      await Promise.all(Array.from({ length: shards }, (_, shard) => current.start(shard)))
      app ??= appFor(frontOf(env).gateway, {
        log,
        network: standardNetwork,
        memoryBudget: MEMORY_BUDGET,
        pipelineDepth: 1,
        now: async () => clock.now(),
        builtAt: current.builtAt,
        withLength,
      })
      return app
    } catch (error) {
      throw error instanceof Refusal && error.retryAfter === undefined
        ? new Refusal('misconfigured', error.message)
        : error
    }
  }

  const handler: Handler = {
    async fetch(request, env, context) {
      try {
        const ready = app ?? (await startShards(env))
        const connection: Connection = {
          waitUntil: (work) => context?.waitUntil(work),
          showBreaks: (response) => withVisibleBreaks(request, response, clock),
        }
        const isUpgrade = request.headers.get('upgrade')?.toLowerCase() === 'websocket'
        const { pathname } = new URL(request.url)
        await frontOf(env).refreshFor(request, pathname)
        const response = await (isUpgrade && pathname === '/v1/subscribe'
          ? upgrade(frontOf(env), request)
          : ready.fetch(request, connection))
        if (pathname === DOCUMENTS_PATH) frontOf(env).expire()
        return response
      } catch (error) {
        return problem(asRefusal(error, log))
      }
    },
    async scheduled(_controller, env) {
      await startShards(env)
      await frontOf(env).gateway.levelDocuments()
    },
  }

  class Shard extends ShardObject {
    constructor(ctx: DurableObjectState, env: Env) {
      super(ctx, env, clock)
    }

    protected deployment(): Deployment {
      return deployed(this.env)
    }
  }
  return { handler, Shard }
}

function upgrade({ deployment, setup }: FrontSetup, request: Request): Promise<Response> {
  const { clock, builtAt } = deployment
  const bearer = optionalBearer(setup, request.headers.get('authorization') ?? undefined, clock.now())
  const headers = { upgrade: 'websocket', [BEARER]: JSON.stringify(bearer ?? null), [BUILT_AT]: String(builtAt) }
  // Shard 0 explains a missing or wrong `shard`.
  return deployment.upToDate(shardIn(new URL(request.url).search, setup.config.shards) ?? 0, async (stub) => {
    const response = (await stub.fetch(request.url, { headers })) as unknown as Response
    if (response.headers.has(BUILT_AT)) throw outdated()
    return response
  })
}

function appFor(gateway: Gateway, options: AppOptions): Hono {
  return createApp(gateway, options).route('/', consoleRoutes(gateway, options))
}
