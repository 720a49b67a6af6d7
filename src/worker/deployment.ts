// What a deployment is made of, and where its objects live.

import type { DurableObjectNamespace, DurableObjectStub, R2Bucket } from '@cloudflare/workers-types'
import type { Clock } from '../base/clock.js'
import { Refusal } from '../base/refusal.js'
import type { SignedDocument } from '../chain/document.js'
import { readPrivateKeys } from '../chain/signer.js'
import { Trust } from '../chain/trust.js'
import { jurisdictionOf } from '../config/edge.js'
import { readConfig } from '../config/schema.js'
import { Setup } from '../config/setup.js'
import { PORTABLE_CONNECTORS } from '../connectors/portable.js'
import type { FileStorage } from '../gateway/files/incoming.js'
import { PartMemory } from '../gateway/files/part-memory.js'
import { Gateway } from '../gateway/gateway.js'
import { type Log, logLine } from '../gateway/log.js'
import type { ShardCalls } from '../gateway/shard.js'
import type { Layout } from '../store/sqlite/owner.js'
import { StoreKey } from '../store/store-key.js'
import { r2Bucket } from './bucket.js'
import { PARTS_IN_MEMORY } from './memory.js'

/** Below the platform's 10 GB, so that erasure and delivery still have room to write. */
const STORE_CEILING = 9e9

/** The public files of a gateway's folder, which go into the bundle. */
export interface Bundle {
  config?: unknown
  cards?: unknown[]
  documents?: SignedDocument[]
  /** The build time, which decides which of two deployments is newer. */
  builtAt?: number
}

/** A deployment in the form that the front Worker sends to an object that still runs an earlier deployment. */
export interface Release extends Bundle {
  keys?: string
  files?: string
}

export interface Env {
  SHARDS: DurableObjectNamespace
  /** Without it, the gateway takes no files. */
  FILES?: R2Bucket
  /** Secrets. */
  STAMPGATE_KEYS?: string
  STAMPGATE_ADMIN_TOKEN?: string
  STAMPGATE_READONLY_TOKEN?: string
  STAMPGATE_STORE_KEY?: string
  /** The secret files that links read: JSON of their texts by path, in base64. */
  STAMPGATE_FILES?: string
  /** Lets local workerd, which has no jurisdictions, run without one. Where they exist it has no effect. */
  STAMPGATE_LOCAL?: string
}

/** The methods that an object offers to the front Worker and to other objects. */
export interface ShardStub extends Pick<DurableObjectStub, 'fetch'> {
  layout(): Promise<Layout>
  start(shard: number, release: Release): Promise<void>
  /** Refuses with `outdated` if the object's deployment is older than the sender's. */
  call(method: string, args: unknown[], builtAt: number, part?: Part): Promise<unknown>
}

/** A group of a shard's methods. */
const PARTS = ['witnessing', 'recovery', 'erasing', 'queues', 'calls', 'uploads', 'releases', 'documents'] as const
export type Part = (typeof PARTS)[number]

export function consoleLog(clock: Clock): Log {
  return (level, ...rest) => console[level](logLine(clock.now(), level, ...rest))
}

export function outdated(): Refusal {
  return new Refusal('outdated', 'A Durable Object is still switching to the new deployment. Try again.', {
    retryAfter: 1,
  })
}

export class Deployment {
  readonly setup: Setup
  readonly builtAt: number
  readonly storeKey: StoreKey
  readonly files: FileStorage
  readonly #jurisdiction?: 'eu' | 'us'

  /** Throws a refusal with the reason if this deployment cannot run. */
  constructor(
    private readonly release: Release,
    private readonly env: Env,
    readonly clock: Clock,
  ) {
    const { config, cards, documents, keys, builtAt = 0 } = release
    if (!config)
      throw new Refusal('no-folder', 'No gateway was built into this Worker. Run `stampgate init`, then deploy again.')
    if (!keys) throw missingSecret('STAMPGATE_KEYS')
    if (!env.STAMPGATE_STORE_KEY) throw missingSecret('STAMPGATE_STORE_KEY')
    this.storeKey = new StoreKey(env.STAMPGATE_STORE_KEY)
    const secrets = {
      storeKey: this.storeKey,
      keys: readPrivateKeys(keys),
      adminToken: env.STAMPGATE_ADMIN_TOKEN,
      readOnlyToken: env.STAMPGATE_READONLY_TOKEN,
    }
    this.setup = new Setup(readConfig(config, PORTABLE_CONNECTORS), new Trust(cards), secrets, clock.now(), {
      storeCeiling: STORE_CEILING,
      documents,
    })
    this.builtAt = builtAt
    this.files = { bucket: env.FILES && r2Bucket(env.FILES), memory: new PartMemory(clock, PARTS_IN_MEMORY) }
    this.#jurisdiction = jurisdictionOf(this.setup, clock.now())
  }

  readFile(path: string): string {
    const files: Record<string, string> = JSON.parse(Buffer.from(this.release.files ?? '', 'base64').toString() || '{}')
    if (!Object.hasOwn(files, path)) throw missingSecret('STAMPGATE_FILES')
    return files[path] as string
  }

  /** A stub is valid for one request only, so each use creates a new stub. */
  stub(shard: number): ShardStub {
    const objects = this.#objects()
    return objects.get(objects.idFromName(`${this.setup.id}/${shard}`)) as unknown as ShardStub
  }

  /** A gateway whose shards are the objects. An object passes `own` to reach its own shard directly. */
  gateway(setup: () => Setup, own?: [shard: number, calls: ShardCalls]): Gateway {
    const shards = Array.from({ length: this.setup.config.shards }, (_, shard) =>
      shard === own?.[0] ? own[1] : this.#remote(shard),
    )
    return new Gateway(setup, shards, this.clock, this.files)
  }

  start(shard: number): Promise<void> {
    return this.stub(shard).start(shard, this.release).catch(rethrow)
  }

  /** Sends a request to an object. If the object answers that it is outdated, sends it this deployment and retries. */
  async upToDate<T>(shard: number, call: (stub: ShardStub) => Promise<T>): Promise<T> {
    try {
      return await call(this.stub(shard)).catch(rethrow)
    } catch (error) {
      if (!(error instanceof Refusal) || error.code !== 'outdated') throw error
      await this.start(shard)
      return call(this.stub(shard)).catch(rethrow)
    }
  }

  #remote(shard: number, part?: Part): ShardCalls {
    const get = (_: object, method: string): unknown =>
      PARTS.includes(method as Part)
        ? this.#remote(shard, method as Part)
        : (...args: unknown[]) =>
            this.upToDate(shard, (stub) =>
              stub.call(method, method === 'admit' ? withCopiedBodies(args) : args.filter(isData), this.builtAt, part),
            )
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

function missingSecret(secret: string): Refusal {
  return new Refusal('misconfigured', `The secret ${secret} is not set. Deploy with --secrets-file secrets/worker.env.`)
}

/** An error from an object keeps its members but loses its class. */
export function rethrow(error: Error & Partial<Refusal>): never {
  throw typeof error.code === 'string' ? new Refusal(error.code, error.message.replace(/^Refusal: /, ''), error) : error
}

function isData(value: unknown): boolean {
  return typeof value !== 'function'
}

/**
 * Each line of a batch is a view of the whole body. Without a copy of the line, each shard would be sent the whole
 * body.
 */
function withCopiedBodies(args: unknown[]): Parameters<ShardCalls['admit']> {
  const [bearer, submissions, forStore] = args as Parameters<ShardCalls['admit']>
  return [bearer, submissions.map((each) => ({ ...each, body: each.body.slice() })), forStore]
}
