// The Worker in front: it authenticates, deals calls out to the objects, and merges their answers.
import type { Hono } from 'hono'
import { Refusal } from '../base/refusal.js'
import { authenticate, bearerToken } from '../gateway/auth.js'
import { createApp } from '../gateway/http/app.js'
import { asRefusal, problem } from '../gateway/http/problem.js'
import { shardIn } from '../gateway/sockets/query.js'
import { checkLayout } from '../store/owner.js'
import { type Bundle, Deployment, type Env, log, MEMORY_BUDGET, rethrow } from './deployment.js'
import { BEARER, ShardObject } from './object.js'

export interface Handler {
  fetch(request: Request, env: Env): Promise<Response>
  scheduled(controller: unknown, env: Env): Promise<void>
}

/** The two exports of a Worker for one gateway. `stampgate worker build` writes the module that calls this. */
export function createWorker(bundle: Bundle): { handler: Handler; Shard: abstract new (...args: never[]) => object } {
  let deployment: Deployment | undefined
  let app: Hono | undefined
  const deployed = (env: Env): Deployment => (deployment ??= new Deployment(bundle, env))

  /** Nothing else starts an object that only pulls, or one whose alarm was lost. */
  async function startShards(env: Env): Promise<Hono> {
    try {
      const current = deployed(env)
      const { shards } = current.setup.config
      await checkLayout(shards, (shard) => current.stub(shard).layout().catch(rethrow))
      await Promise.all(Array.from({ length: shards }, (_, shard) => current.stub(shard).start(shard).catch(rethrow)))
      app ??= createApp(current.gateway(), { log, memoryBudget: MEMORY_BUDGET, pipelineDepth: 1 })
      return app
    } catch (error) {
      throw error instanceof Refusal && error.retryAfter === undefined
        ? new Refusal('misconfigured', error.message)
        : error
    }
  }

  const handler: Handler = {
    async fetch(request, env) {
      try {
        const ready = app ?? (await startShards(env))
        const isUpgrade = request.headers.get('upgrade')?.toLowerCase() === 'websocket'
        return await (isUpgrade && new URL(request.url).pathname === '/v1/subscribe'
          ? upgrade(deployed(env), request)
          : ready.fetch(request))
      } catch (error) {
        return problem(asRefusal(error, log))
      }
    },
    async scheduled(_controller, env) {
      await startShards(env)
    },
  }

  class Shard extends ShardObject {
    protected deployment(): Deployment {
      return deployed(this.env)
    }
  }
  return { handler, Shard }
}

function upgrade(deployment: Deployment, request: Request): Promise<Response> {
  const { setup } = deployment
  const authorization = request.headers.get('authorization')
  const bearer = authorization === null ? null : authenticate(setup, bearerToken(authorization))
  // Shard 0 explains a missing or wrong `shard`.
  const stub = deployment.stub(shardIn(new URL(request.url).search, setup.config.shards) ?? 0)
  const headers = { upgrade: 'websocket', [BEARER]: JSON.stringify(bearer) }
  return stub.fetch(request.url, { headers }) as unknown as Promise<Response>
}
