// A gateway on Node: its folder, its stores, its port and its brokers.
import { mkdirSync, rmSync } from 'node:fs'
import { createSecureContext } from 'node:tls'
import type { HttpBindings } from '@hono/node-server'
import type { Hono } from 'hono'
import { attempt, invalidField, Refusal, reasonOf } from '../base/refusal.js'
import type { Config } from '../gateway/config.js'
import { Gateway } from '../gateway/gateway.js'
import { createApp } from '../gateway/http/app.js'
import type { Log, Runtime } from '../gateway/runtime.js'
import type { Setup } from '../gateway/setup.js'
import { Shard } from '../gateway/shard.js'
import { checkLayout, claim, layoutOf } from '../store/owner.js'
import { Alarm } from './alarm.js'
import { dial } from './dial.js'
import { inFile, readText } from './files.js'
import type { Folder } from './folder.js'
import { type Certificate, Listener } from './listener.js'
import { Buses } from './nats/buses.js'
import { SignatureThread } from './signature-thread.js'
import { Sqlite } from './sqlite.js'
import { watch } from './watch.js'

const MEMORY_BUDGET = 128 * 1_048_576
const GRACE_MS = 3000

export class Service {
  readonly gateway: Gateway
  readonly app: Hono
  readonly #shards: Shard[]
  readonly #listener: Listener
  readonly #buses: Buses
  readonly #signatures = new SignatureThread()
  #watcher?: { stop(): void }
  #stopped?: Promise<void>

  /** Opens the stores, which makes the app usable in this process. Nothing runs or listens until `start`. */
  static async open(folder: Folder, log: Log): Promise<Service> {
    const setup = folder.setup()
    inFile(folder.dataDir, () => mkdirSync(folder.dataDir, { recursive: true, mode: 0o700 }))
    const stores: Sqlite[] = []
    const storeAt = (shard: number): Sqlite => {
      stores[shard] ??= new Sqlite(folder.storeFile(shard))
      return stores[shard]
    }
    try {
      const { shards } = setup.config
      await checkLayout(shards, (shard) => layoutOf(storeAt(shard)))
      for (let shard = 0; shard < shards; shard++) claim(storeAt(shard), { gateway: setup.id, shard, shards })
      return new Service(folder, setup, stores, log)
    } catch (error) {
      for (const store of stores) store.close()
      throw error
    }
  }

  private constructor(
    private readonly folder: Folder,
    setup: Setup,
    private readonly stores: Sqlite[],
    private readonly log: Log,
  ) {
    this.#shards = stores
      .slice(0, setup.config.shards)
      .map((store, index) => new Shard(store, setup, this.#runtime(index, setup)))
    this.gateway = new Gateway(setup, this.#shards)
    this.#listener = new Listener(this.#shards)
    this.#buses = new Buses(this.gateway, this.#shards)
    this.app = createApp(this.gateway, {
      log,
      memoryBudget: MEMORY_BUDGET,
      pipelineDepth: 4,
      reload: () => this.reload(),
      onAuthenticated: (env, caller) =>
        env && this.#listener.connections.authenticated((env as HttpBindings).incoming.socket, caller),
    })
  }

  /** Returns the URL that it listens on. */
  async start(): Promise<string> {
    const { folder } = this
    const { setup } = this.gateway
    try {
      folder.checkListen(setup.config)
      const { keyId, location } = inFile(folder.secretsDir, () => setup.signer(Date.now()))
      const certificate = certificateOf(folder, setup.config)
      // First, so that the terms are on record before any call is decided by them.
      this.#apply(setup)
      const { url, localUrl } = await this.#listener.start(this.app, setup.config.listen, certificate)
      folder.announce(localUrl)
      const tlsFiles = (): string[] =>
        Object.values(this.gateway.setup.config.tls ?? {}).map((file) => folder.path(file))
      this.#watcher = watch(
        [folder.keysDir, folder.secretsDir],
        () => [folder.configFile, ...tlsFiles()],
        () => attempt(() => this.reload()),
      )
      this.log('info', 'listening', { gateway: setup.id, url, location, key_id: keyId, shards: setup.config.shards })
      return url
    } catch (error) {
      await this.stop()
      throw error
    }
  }

  /** Reads the folder again. If anything in it is wrong, this throws and the old setup stays in force. */
  reload(): void {
    const before = this.gateway.setup
    try {
      const setup = this.folder.setup()
      inFile(this.folder.configFile, () => checkSuccessor(before, setup))
      const certificate = certificateOf(this.folder, setup.config)
      this.#apply(setup)
      if (certificate) this.#listener.renew(certificate)
      const bound = ({ config }: Setup): string => JSON.stringify([config.listen, Boolean(config.tls)])
      if (bound(setup) !== bound(before))
        this.log('warn', 'restart-needed', { reason: 'listen, or whether there is tls, has changed' })
      this.log('info', 'reloaded', { peers: setup.peers.size, routes: setup.terms.routes.length })
    } catch (error) {
      this.log('error', 'reload-refused', { error: reasonOf(error) })
      throw new Refusal('reload-refused', `${reasonOf(error)} The running gateway keeps its earlier configuration.`)
    }
  }

  /** Answers the calls in hand, then closes everything. */
  stop(): Promise<void> {
    this.#stopped ??= (async () => {
      this.#watcher?.stop()
      await Promise.all([this.#listener.stop(GRACE_MS), ...this.#shards.map((shard) => shard.stop(GRACE_MS))])
      await this.#buses.stop()
      await this.#signatures.stop()
      for (const { core } of this.#shards) core.store.flush()
      rmSync(this.folder.addressFile, { force: true })
      for (const store of this.stores) store.close()
    })()
    return this.#stopped
  }

  #apply(setup: Setup): void {
    const startBuses = this.#buses.prepare(setup, this.folder)
    for (const shard of this.#shards) shard.configure(setup)
    this.gateway.setup = setup
    startBuses()
  }

  #runtime(index: number, { config }: Setup): Runtime {
    const alarm = new Alarm(() => this.#shards[index]?.tick())
    return {
      log: this.log,
      defer: (step) => void setImmediate(step),
      wakeAt: (time) => alarm.set(time),
      memoryBudget: Math.max(MEMORY_BUDGET / config.shards, MEMORY_BUDGET / 4),
      dial,
      gateway: () => this.gateway,
      checkSignatures: (checks) => this.#signatures.check(checks),
      natsOutlet: (peer) => this.#buses.outlet(peer.id),
    }
  }
}

export function certificateOf(folder: Folder, { tls }: Config): Certificate | undefined {
  if (!tls) return undefined
  const certificate = { cert: readText(folder.path(tls.cert)), key: readText(folder.path(tls.key)) }
  try {
    createSecureContext(certificate)
    return certificate
  } catch (error) {
    throw invalidField('tls', `does not name a PEM certificate and its key (${reasonOf(error)}). Check both files.`)
  }
}

function checkSuccessor(before: Setup, after: Setup): void {
  for (const setting of ['id', 'shards'] as const)
    if (after.config[setting] !== before.config[setting])
      throw invalidField(setting, 'cannot change while the gateway runs. Put it back.')
  const inUse = attempt(() => before.signer(Date.now()))
  // A missing key is a mistake, unless the one in use has been revoked: then not signing is what was asked for.
  if (!(inUse instanceof Refusal) && after.trust.key(after.id, inUse.keyId)?.revokedAt === undefined)
    after.signer(Date.now())
}
