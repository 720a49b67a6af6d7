// What a deployment is made of, and where its objects live.
import type { DurableObjectNamespace, DurableObjectStub } from '@cloudflare/workers-types'
import { Refusal } from '../base/refusal.js'
import { readPrivateKeys } from '../chain/signer.js'
import { Trust } from '../chain/trust.js'
import { readConfig } from '../gateway/config.js'
import { jurisdictionOf } from '../gateway/edge.js'
import { Gateway } from '../gateway/gateway.js'
import { type Log, logLine } from '../gateway/runtime.js'
import { Setup } from '../gateway/setup.js'
import type { ShardCalls } from '../gateway/shard.js'
import type { Layout } from '../store/owner.js'

/** Below the platform's 10 GB, so that erasure and delivery still have room to write. */
const STORE_CEILING = 9e9

/** A small part of an isolate's 128 MB, since bytes are held as several copies on their way through. */
export const MEMORY_BUDGET = 16 * 1_048_576

/** The public half of a gateway's folder, which goes into the bundle. */
export interface Bundle {
  config?: unknown
  cards?: unknown[]
}

export interface Env {
  SHARDS: DurableObjectNamespace
  /** Secrets. */
  STAMPGATE_KEYS?: string
  STAMPGATE_ADMIN_TOKEN?: string
  /** Lets local workerd, which has no jurisdictions, run without one. Where they exist it has no effect. */
  STAMPGATE_LOCAL?: string
}

/** What an object offers to the Worker in front and to other objects. */
export interface ShardStub extends Pick<DurableObjectStub, 'fetch'> {
  layout(): Promise<Layout>
  start(shard: number): Promise<void>
  call(method: keyof ShardCalls, args: unknown[]): Promise<unknown>
}

export const log: Log = (level, event, fields) => console[level](logLine(level, event, fields))

export class Deployment {
  readonly setup: Setup
  readonly #jurisdiction?: 'eu' | 'us'

  /** Throws a refusal that says why, if this cannot run. */
  constructor(
    { config, cards }: Bundle,
    private readonly env: Env,
  ) {
    if (!config)
      throw new Refusal('no-folder', 'No gateway was built into this Worker. Run `stampgate init`, then deploy again.')
    if (!env.STAMPGATE_KEYS)
      throw new Refusal(
        'no-signing-key',
        'The secret STAMPGATE_KEYS is not set. Deploy with --secrets-file secrets/worker.env.',
      )
    const secrets = { keys: readPrivateKeys(env.STAMPGATE_KEYS), adminToken: env.STAMPGATE_ADMIN_TOKEN }
    this.setup = new Setup(readConfig(config), new Trust(cards), secrets, STORE_CEILING)
    this.#jurisdiction = jurisdictionOf(this.setup)
  }

  /** A stub belongs to one request, so each use makes its own. */
  stub(shard: number): ShardStub {
    const objects = this.#objects()
    return objects.get(objects.idFromName(`${this.setup.id}/${shard}`)) as unknown as ShardStub
  }

  /** The gateway over every object. `own` stands in for the one that is asking. */
  gateway(own?: [shard: number, calls: ShardCalls]): Gateway {
    const shards = Array.from({ length: this.setup.config.shards }, (_, shard) =>
      shard === own?.[0] ? own[1] : this.#remote(shard),
    )
    return new Gateway(this.setup, shards)
  }

  #remote(shard: number): ShardCalls {
    const get =
      (_: object, method: keyof ShardCalls): unknown =>
      (...args: unknown[]) =>
        this.stub(shard)
          .call(method, method === 'admit' ? detached(args) : args)
          .catch(rethrow)
    return new Proxy({}, { get }) as ShardCalls
  }

  #objects(): DurableObjectNamespace {
    if (!this.#jurisdiction) return this.env.SHARDS
    try {
      // The platform's types for this release of Wrangler do not list `us`.
      return this.env.SHARDS.jurisdiction(this.#jurisdiction as 'eu')
    } catch (error) {
      if (this.env.STAMPGATE_LOCAL === 'true' && /not implemented/i.test(String(error))) return this.env.SHARDS
      throw new Refusal(
        'misconfigured',
        `This runtime cannot keep storage in the jurisdiction ${this.#jurisdiction}. To try it locally, use \`stampgate worker dev\`.`,
      )
    }
  }
}

/** An error keeps its members on the way from an object, but not its class. */
export function rethrow(error: Error & Partial<Refusal>): never {
  throw typeof error.code === 'string' ? new Refusal(error.code, error.message.replace(/^Refusal: /, ''), error) : error
}

/** A line of a batch is a view of the whole body, all of which would be copied to each shard. */
function detached(args: unknown[]): Parameters<ShardCalls['admit']> {
  const [bearer, submissions] = args as Parameters<ShardCalls['admit']>
  return [bearer, submissions.map((each) => ({ ...each, body: each.body.slice() }))]
}
