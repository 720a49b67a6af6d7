// One organisation's gateway, as its operator sees it: a folder and a process for each replica, and the admin API.

import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { stringify } from 'smol-toml'
import type { SignedDocument } from '../../src/chain/document.js'
import type { Card } from '../../src/index.js'
import { Folder } from '../../src/node/folder.js'
import { Service } from '../../src/node/service.js'
import { keepDocument } from '../../src/node/signed-files.js'
import type { Episode } from '../model/history.js'
import { KEY_MARK, numbersIn } from '../model/payload.js'
import { PERSON_ID } from '../model/people.js'
import type { Site } from '../plan.js'
import { Database } from '../runtime/database.js'
import { Disk } from '../runtime/disk.js'
import { Process } from '../runtime/scheduler.js'
import type { World } from '../world.js'
import { sha256, tokenOf } from './keys.js'
import { ADMIN, Operators } from './operators.js'
import { type Override, settingsOf } from './settings.js'

/** Matches the answer to an operator's request that has changed something. */
const EFFECT = /"(redriven|discarded|pruned)":[1-9]|"already":false|^\{"time"|"request":/

export interface Answer {
  /** 0 if nothing answered. */
  status: number
  body: Buffer
}

export class Gateway {
  readonly id: string
  readonly disk: Disk
  readonly replicas: Replica[]
  readonly operators: Operators
  readonly overrides: Override[] = []
  /** The cards that its operator has taken. */
  readonly cards: Map<string, Card>
  /** Exports of entries that its operator has pruned. */
  readonly archives: Buffer[] = []
  /** The newest version of the directory that its operator has taken. */
  joined?: SignedDocument
  hasRefusedDocument = false
  #isBusy = false

  constructor(
    private readonly world: World,
    private readonly site: Site,
  ) {
    const { dir, scheduler, network, disks, keys } = world
    this.id = site.gateway
    this.operators = new Operators(this.id)
    this.cards = new Map(keys.cards)
    this.joined = world.directory?.versions[0]
    this.disk = new Disk(world.randomFor(`disk of ${this.id}`))
    if (site.skewsMs.length > 1)
      this.disk.database = new Database(join(dir, this.id), this.disk, scheduler, world.randomFor('database'))
    this.replicas = site.skewsMs.map((skewMs, index) => new Replica(world, this.id, `${index}.${this.id}`, skewMs))
    for (const { folder } of this.replicas) disks.set(folder.dir, this.disk)
    network.hosts.set(this.id, () => this.replicas.map(({ process }) => process))
    this.writeFolders()
  }

  /** Where its store's files are. */
  get dataDir(): string {
    return this.disk.database?.dataDir ?? (this.replicas[0] as Replica).folder.dataDir
  }

  /** For work that stops or starts its processes. It is skipped while other such work is under way. */
  async exclusively(work: () => Promise<void>): Promise<void> {
    if (this.#isBusy) return
    this.#isBusy = true
    await work()
    this.#isBusy = false
  }

  async start(): Promise<void> {
    for (const replica of this.replicas) await replica.start()
  }

  writeFolders(): void {
    const { plan, keys, features, directory } = this.world
    const settings = stringify({
      ...settingsOf(plan, this.site, this.overrides, features.has('hub-reposts')),
      federation: directory?.setting,
      operators: this.operators.settings,
    })
    for (const { folder } of this.replicas) {
      for (const dir of [folder.keysDir, folder.secretsDir]) mkdirSync(dir, { recursive: true })
      writeFileSync(folder.configFile, settings)
      writeFileSync(join(folder.keysDir, 'cards.json'), JSON.stringify([...this.cards.values()]))
      writeFileSync(join(folder.secretsDir, 'gateway.pem'), keys.pem(this.id))
      writeFileSync(folder.storeKeyFile, sha256(this.id).toString('base64'))
      for (const document of [keys.documents.get(this.id), this.joined])
        if (document) keepDocument(folder.keysDir, document)
      writeFileSync(folder.adminTokenFile, tokenOf(this.id))
    }
  }

  /** Puts the present settings and cards in force. It resolves once every replica runs with them. */
  async reload(): Promise<void> {
    this.writeFolders()
    for (const { host } of this.replicas)
      while ((await this.admin('POST', '/admin/reload', { host })).status !== 200) await this.world.sleep(1000)
  }

  /** As `stampgate join` does with a newer version. */
  join(directory: SignedDocument): Promise<void> {
    if (directory.version > (this.joined?.version ?? 0)) this.joined = directory
    return this.reload()
  }

  /** A request that the ledger should name comes from each of the operators in turn, unless `as` says who. */
  async admin(
    method: string,
    path: string,
    options: { body?: string; host?: string; as?: string } = {},
  ): Promise<Answer> {
    const { body, host = this.id, as } = options
    const request = this.operators.note(path, as)
    const person = request?.person ?? ADMIN
    const headers = { authorization: `Bearer ${this.operators.tokenOf(person)}` }
    const response = await this.world.network
      .fetch(`https://${host}${path}`, { method, headers, body })
      .catch(() => undefined)
    const answer = {
      status: response?.status ?? 0,
      body: Buffer.from((await response?.arrayBuffer()) ?? new ArrayBuffer(0)),
    }
    // A replica with outdated settings takes only the admin token.
    if (person !== ADMIN && !as && answer.status === 503 && answer.body.includes('settings-differ'))
      return this.admin(method, path, { ...options, as: ADMIN })
    // Only an auditor's export is refused if it cannot be recorded.
    if (request && answer.status === 200)
      request.hadEffect = request.entryType === 'exported' ? person !== ADMIN : EFFECT.test(answer.body.toString())
    return answer
  }

  /** Undefined unless the answer is 200. */
  async json<Body>(method: string, path: string): Promise<Body | undefined> {
    const { status, body } = await this.admin(method, path)
    return status === 200 ? JSON.parse(body.toString()) : undefined
  }
}

export class Replica {
  readonly folder: Folder
  readonly clock = { offset: 0 }
  process: Process
  #service?: Service
  #down?: Episode

  constructor(
    private readonly world: World,
    private readonly gateway: string,
    /** A name that leads to this replica alone. */
    readonly host: string,
    readonly skewMs: number,
  ) {
    this.folder = new Folder(join(world.dir, host))
    this.process = new Process(gateway)
    world.network.hosts.set(host, () => [this.process])
  }

  /** As a supervisor does, it tries until the gateway runs. With `crashAfter`, the first try dies at that step. */
  async start(crashAfter?: number): Promise<void> {
    const { scheduler, history } = this.world
    const process = new Process(this.gateway, this.clock)
    this.process = process
    if (crashAfter !== undefined) process.trap(crashAfter, () => process.served || process.kill())
    try {
      await scheduler.inside(process, async () => {
        this.#service = await Service.open(this.folder, this.log)
        await this.#service.start()
      })
      if (!process.isAlive) throw new Error('It was killed.')
    } catch (error) {
      process.kill()
      history.tell(`${this.host} fails to start: ${error}`)
      await scheduler.sleep(2000)
      return this.start()
    }
    process.onExit.add(() => {
      this.#down = history.begin('down', this.gateway)
    })
    if (!this.#down) return
    this.#down.until = scheduler.now
    history.tell(`${this.host} runs again`)
  }

  /** As on SIGTERM. */
  async stop(): Promise<void> {
    const { scheduler, history } = this.world
    await history.during('down', this.gateway, () => scheduler.inside(this.process, async () => this.#service?.stop()))
    this.process.kill()
  }

  /** As `stampgate backup` does it: it opens the store, and asks the app without a port. */
  backUpWhileStopped(): Promise<Buffer> {
    return this.command(async () => {
      const service = await Service.open(this.folder, this.log)
      const headers = { authorization: `Bearer ${tokenOf(this.gateway)}` }
      const backup = await (await service.app.request('/admin/backup', { headers })).arrayBuffer()
      await service.stop()
      return Buffer.from(backup)
    })
  }

  /** Runs one of the operator's commands, on this machine and by its clock. */
  async command<T>(work: () => Promise<T>): Promise<T> {
    const process = new Process(this.gateway, this.clock)
    return this.world.scheduler.inside(process, work).finally(() => process.kill())
  }

  readonly log = (level: string, event: string, fields?: object): void => {
    const { history } = this.world
    const line = `${this.host} logs ${level} ${event} ${JSON.stringify(fields ?? {})}`
    history.detail(line.replaceAll(this.world.dir, ''))
    for (const number of numbersIn(Buffer.from(line))) history.findCopy(`The log of ${this.gateway}`, number)
    if (line.includes(KEY_MARK)) history.violate(4, `the log of ${this.gateway} holds a partition key`)
    if (PERSON_ID.test(line)) history.violate(4, `the log of ${this.gateway} holds the id of a person`)
    if (event === 'document-refused') this.world.gateway(this.gateway).hasRefusedDocument = true
    if (event === 'restored') history.noticeLosses(this.gateway)
    if (event === 'ledger-diverged') history.noticeLosses((fields as { peer: string }).peer)
    if (event === 'recovered')
      history.recoveredAt.set(`${this.gateway} ${(fields as { peer: string }).peer}`, history.now())
    if (event === 'fault') history.violate(2, line)
  }
}
