// A gateway on Node: its folder, its stores, its port and its brokers.

import { rmSync } from 'node:fs'
import { hostname } from 'node:os'
import { setImmediate as nextTurn } from 'node:timers/promises'
import type { HttpBindings } from '@hono/node-server'
import type { Hono } from 'hono'
import { createApp } from '../api/app.js'
import type { AppOptions, Side } from '../api/options.js'
import type { Clock } from '../base/clock.js'
import { attempt, invalidField, Refusal, reasonOf } from '../base/refusal.js'
import { withRevocations } from '../chain/revocations.js'
import type { Setup } from '../config/setup.js'
import { consoleRoutes } from '../console/routes.js'
import type { Presence } from '../gateway/cluster.js'
import { stopping } from '../gateway/commit/writer.js'
import { PartMemory } from '../gateway/files/part-memory.js'
import { Gateway } from '../gateway/gateway.js'
import { Host } from '../gateway/host.js'
import type { Log } from '../gateway/log.js'
import type { Runtime } from '../gateway/runtime.js'
import type { View } from '../store/cluster.js'
import type { Stores } from '../store/stores.js'
import { Alarm } from './alarm.js'
import { certificateOf } from './certificate.js'
import { machineClock } from './clock.js'
import { copyIdOf, copyIdOfFile } from './copy-id.js'
import { inFile } from './files.js'
import type { Folder } from './folder.js'
import { JournalFile } from './journal.js'
import { Listener } from './listener.js'
import { networkFor } from './network.js'
import { announce, runningAt } from './running.js'
import { ScheduledRotation } from './scheduled-rotation.js'
import { SignatureThread } from './signature-thread.js'
import { documentsIn, keepDocument } from './signed-files.js'
import { openStores } from './stores.js'
import { systemUser } from './system-user.js'
import { upgrade } from './upgrade.js'
import { watch } from './watch.js'

const MEMORY_BUDGET = 128 * 1_048_576
const PARTS_IN_MEMORY = 16
const GRACE_MS = 3000

type Claim = 'always' | 'if-changed'

/** The parts that a service must shut down when it stops. */
interface Parts {
  host: Host
  stores: Stores
  alarm: Alarm
  signatures: SignatureThread
  journal: JournalFile
}

export class Service {
  readonly gateway: Gateway
  readonly app: Hono
  readonly #listener: Listener
  readonly #rotation: ScheduledRotation
  #watcher?: { stop(): void }
  #stopped?: Promise<void>
  #announced?: string
  #isStarted = false
  /** Why the last reload was refused, until one succeeds. */
  #refusedReload?: Refusal

  /** Opens the stores, which makes the app usable in this process. Nothing runs or listens until `start`. */
  static async open(folder: Folder, log: Log, clock: Clock = machineClock()): Promise<Service> {
    // Replicas must share one store key, so a replica never makes one. A read-only folder gets none either.
    if (!folder.config().store && attempt(() => folder.ensureStoreKey()) === true)
      log('warn', 'store-key-created', { file: folder.storeKeyFile })
    const own = folder.setup(undefined, undefined, clock.now())
    // Signed documents go into keys/, where commands and local clients see them too. A replica keeps them elsewhere,
    // because its keys/ must stay as its operator wrote it.
    const documentsDir = own.config.store ? folder.replicaDocumentsDir : folder.keysDir
    const kept = own.config.store ? documentsIn(documentsDir) : []
    const stores = await openStores(folder, own.config, clock, log)
    const journal = new JournalFile(folder.journalFile, log)
    const fileId = own.config.files && !own.config.store ? copyIdOfFile(folder.storeFile(0)) : undefined
    const signatures = new SignatureThread()
    const alarm = new Alarm(clock, () => {
      stores.tend?.()
      void service.parts.host.tick()
    })
    const runtime: Runtime = {
      clock,
      log,
      nextTurn,
      wakeIn: (ms) => alarm.set(ms),
      memoryBudget: () => MEMORY_BUDGET / Math.min(own.config.shards, 4),
      hibernates: false,
      checkSignatures: (checks) => signatures.check(checks),
      bucket: stores.bucket,
      copyId: () => {
        const { replica } = service.parts.host
        return own.config.files && replica ? copyIdOf(replica.instance) : fileId
      },
      journal,
      keepDocument: (document) => void attempt(() => keepDocument(documentsDir, document)),
      problems: () => [service.#rotation.problem, service.#refusedReload].flatMap((each) => each ?? []),
    }
    const openHost = async ({ byShard, cluster }: Stores): Promise<Host> => {
      const replication = cluster && {
        cluster,
        view: await cluster.meet<Presence>(),
        id: `${hostname()}-${process.pid}-${crypto.randomUUID().slice(0, 4)}`,
        clock: machineClock(),
        reload: () => service.reloadInBackground(),
      }
      const setup = replication ? readSetup(folder, clock, replication.view) : own
      return Host.open(setup, {
        stores: byShard,
        runtime,
        reach: folder.reach,
        gateway: () => service.gateway,
        replication,
      })
    }
    const host = await openHost(stores).catch(async (error: unknown) => {
      await stores.close()
      throw error
    })
    const service: Service = new Service(folder, { host, stores, alarm, signatures, journal }, own.hash, clock, log)
    // Documents are copied both ways. A restored database may lack a partner's revocation that the folder has, and the
    // folder lacks those that other replicas took while this one was down.
    await service.gateway.takeDocuments(kept)
    for (const { document } of own.config.store ? await service.gateway.shard(0).documents.held() : [])
      if (!kept.some(({ signature }) => signature === document.signature)) runtime.keepDocument?.(document)
    return service
  }

  private constructor(
    private readonly folder: Folder,
    private readonly parts: Parts,
    /** The hash of the folder's own setup as last read, without the revocations that other replicas have recorded. */
    private folderHash: string,
    private readonly clock: Clock,
    private readonly log: Log,
  ) {
    const { host, journal } = parts
    const { backup, bucket } = parts.stores
    this.gateway = new Gateway(() => host.setup, host.shards, clock, {
      bucket,
      memory: new PartMemory(clock, PARTS_IN_MEMORY),
      nextTurn,
    })
    this.#listener = new Listener((...request) => void upgrade(host, { clock, log }, ...request))
    this.#rotation = new ScheduledRotation({
      folder,
      clock,
      log,
      setup: () => host.base,
      now: () => host.now(),
      status: () => this.gateway.status(),
      reload: () => this.reload(),
    })
    const options: AppOptions = {
      log,
      network: networkFor(),
      commandUser: () => (this.#isStarted ? undefined : systemUser()),
      memoryBudget: MEMORY_BUDGET / 2,
      pipelineDepth: host.replica ? 1 : 4,
      confirm: () => host.replica?.confirm(),
      backup: backup && (() => backup(journal)),
      sideOf: (env) => (env as { side?: Side } | undefined)?.side,
      now: () => host.now(),
      reload: () => this.reload(),
      onUntimelyJwt: (signer, signedAt) => host.sawUntimelyJwt(signer, signedAt),
      onAuthenticated: (env, caller) =>
        env && this.#listener.connections.authenticated((env as HttpBindings).incoming.socket, caller),
    }
    this.app = createApp(this.gateway, options).route('/', consoleRoutes(this.gateway, options))
  }

  /** For a command that opens a stopped gateway: erases what has fallen due meanwhile. */
  eraseDue(): Promise<void> {
    return this.parts.host.eraseDue()
  }

  /** Returns the URL that it listens on. */
  async start(): Promise<string> {
    const { folder } = this
    const { host } = this.parts
    const setup = host.base
    this.#isStarted = true
    try {
      folder.checkListen(setup.config)
      const { keyId, location } = inFile(folder.secretsDir, () => setup.signer(this.clock.now()))
      const certificate = certificateOf(folder, setup.config)
      // Listen first, so that a replica which cannot listen never puts its folder in force for the others.
      const { url, adminUrl, localUrl } = await this.#listener.start(this.app, setup.config, certificate)
      await this.#claimUnlessOutdated(setup)
      host.configure(setup)
      await host.replica?.meet()
      this.#announce(localUrl)
      this.#rotation.check()
      const tlsFiles = (): string[] => {
        const { config, peers } = this.gateway.setup
        return [config, ...peers.values()]
          .flatMap(({ tls = {} }) => Object.values<string>(tls))
          .map((file) => folder.path(file))
      }
      this.#watcher = watch(
        [folder.keysDir, folder.secretsDir],
        () => [folder.configFile, ...tlsFiles()],
        () => this.reloadInBackground('if-changed'),
      )
      this.log('info', 'listening', {
        gateway: setup.id,
        url,
        admin_url: adminUrl,
        location,
        key_id: keyId,
        shards: setup.config.shards,
        replica: host.replica?.id,
      })
      return url
    } catch (error) {
      await this.stop()
      throw error
    }
  }

  /**
   * Reads the folder again. If anything in it is wrong, this throws and the old setup stays in force. `claim` says when
   * the new setup is put in force for other replicas too. With `if-changed`, a new password in an outdated folder does
   * not bring old settings back.
   */
  async reload(claim: Claim = 'always'): Promise<void> {
    // A stopped replica would rejoin the others, and hold the lease for ever with its stores closed.
    if (this.#stopped) throw stopping()
    const { base: before, replica } = this.parts.host
    try {
      const own = readSetup(this.folder, this.clock)
      const setup = replica ? readSetup(this.folder, this.clock, replica.view) : own
      inFile(this.folder.configFile, () => checkReloadable(before, setup, this.clock.now()))
      const certificate = certificateOf(this.folder, setup.config)
      if (claim === 'always' || own.hash !== this.folderHash)
        this.parts.stores.cluster?.allowClaim(setup.hash, own.hash)
      this.parts.host.configure(setup)
      this.folderHash = own.hash
      this.#rotation.check()
      if (certificate) this.#listener.renew(certificate)
      const bound = ({ config }: Setup): string =>
        JSON.stringify([config.listen, config.admin_listen, Boolean(config.tls)])
      if (bound(setup) !== bound(before))
        this.log('warn', 'restart-needed', { reason: 'listen, admin_listen, or whether there is tls, has changed' })
      this.#refusedReload = undefined
      this.log('info', 'reloaded', { peers: setup.peers.size, routes: setup.terms.routes.length })
    } catch (error) {
      this.log('error', 'reload-refused', { error: reasonOf(error) })
      this.#refusedReload = new Refusal(
        'reload-refused',
        `${reasonOf(error)} The running gateway keeps its earlier configuration.`,
      )
      throw this.#refusedReload
    }
    await replica?.meet()
  }

  /** Reloads without waiting for the outcome, which goes to the log. */
  reloadInBackground(claim?: Claim): void {
    this.reload(claim).catch(() => undefined)
  }

  /** Finishes the requests in progress, then closes everything. */
  stop(): Promise<void> {
    this.#stopped ??= (async () => {
      const { host, stores, alarm, signatures, journal } = this.parts
      this.#watcher?.stop()
      this.#rotation.stop()
      await Promise.all([this.#listener.stop(GRACE_MS), host.stop(GRACE_MS)])
      alarm.clear()
      await signatures.stop()
      await host.close()
      journal.close()
      if (this.#announced && runningAt(this.folder) === this.#announced) rmSync(this.folder.addressFile)
      await stores.close()
    })()
    return this.#stopped
  }

  /**
   * A restart with an outdated folder must not bring back a removed peer or route. If the files were written after
   * those settings were replaced, the operator meant to put them back.
   */
  async #claimUnlessOutdated({ hash }: Setup): Promise<void> {
    const { cluster } = this.parts.stores
    const replacedAt = await cluster?.replacedAt(this.folderHash)
    if (replacedAt === undefined || replacedAt < this.folder.changedAt()) cluster?.allowClaim(hash, this.folderHash)
  }

  /** A replica's folder may be read-only. Commands then open the store directly. */
  #announce(url: string): void {
    const failure = attempt(() => announce(this.folder, url))
    if (failure && !this.parts.host.replica) throw failure
    this.#announced = url
  }
}

/** The folder's setup, with the revocations that any replica has recorded. */
function readSetup(folder: Folder, clock: Clock, view?: View<unknown>): Setup {
  return folder.setup(undefined, withRevocations(folder.trust(), view?.inForce?.revocations ?? {}), clock.now())
}

function checkReloadable(before: Setup, after: Setup, now: number): void {
  for (const setting of ['id', 'shards', 'store', 'store_password_file', 'files'] as const)
    if (after.config[setting] !== before.config[setting])
      throw invalidField(setting, 'cannot change while the gateway runs. Put it back.')
  const inUse = attempt(() => before.signer(now))
  // A missing signing key is an error, unless the key in use has been revoked. Then the operator wants signing to stop.
  if (!(inUse instanceof Refusal) && after.trust.key(after.id, inUse.keyId)?.revokedAt === undefined) after.signer(now)
}
