// One simulated federation: its machines, its parties and its history.

import { gatewayOf } from './model/flow.js'
import { History } from './model/history.js'
import type { Reader } from './model/policy.js'
import { Queue } from './model/queue.js'
import { Random } from './model/random.js'
import { Caller } from './parties/caller.js'
import { Directory } from './parties/directory.js'
import { Gateway } from './parties/gateway.js'
import { Keys } from './parties/keys.js'
import { Publisher } from './parties/publisher.js'
import { HttpService, type Recipient, Subscriber, Webhook } from './parties/recipients.js'
import { sinkOf } from './parties/settings.js'
import { HttpWorker, LibraryWorker } from './parties/workers.js'
import { type Plan, roleOf } from './plan.js'
import type { Disk } from './runtime/disk.js'
import { enter } from './runtime/environment.js'
import { Network } from './runtime/network.js'
import { Scheduler } from './runtime/scheduler.js'
import { tap } from './wiretap.js'

const RECIPIENTS = {
  reader: Subscriber,
  worker: Subscriber,
  pool: Subscriber,
  hook: Webhook,
  sink: Webhook,
  service: HttpService,
}
const WORKERS = { http: HttpWorker, library: LibraryWorker }

export class World {
  readonly scheduler = new Scheduler()
  readonly disks = new Map<string, Disk>()
  readonly network: Network
  readonly history: History
  readonly keys: Keys
  readonly directory?: Directory
  /** For the choices of the scenario and of the hubs. */
  readonly random: Random
  readonly gateways: Gateway[] = []
  readonly publishers: Publisher[] = []
  readonly callers: Caller[] = []
  readonly recipients: Recipient[] = []
  /** The actions that have begun and not ended. */
  readonly tasks = new Set<{ name: string }>()
  /** How often each fault has been injected. */
  readonly faults: Record<string, number> = {}
  /** Whether the faults have stopped. */
  isCalm = false

  constructor(
    readonly seed: number,
    readonly plan: Plan,
    /** The names of the actions that are switched on. */
    readonly features: Set<string>,
    /** Holds every gateway's files. */
    readonly dir: string,
  ) {
    const skews = plan.sites.flatMap(({ skewsMs }) => skewsMs)
    this.random = this.randomFor('scenario')
    this.history = new History(() => this.scheduler.now, Math.max(0, ...skews) - Math.min(0, ...skews))
    this.keys = new Keys(plan)
    if (plan.traits.has('directory')) this.directory = new Directory(plan.sites.map(({ gateway }) => gateway))
    this.network = new Network(this.scheduler, this.randomFor('network'))
    this.network.watch = (packet) => tap(this.history, packet)
    enter({ scheduler: this.scheduler, network: this.network, random: this.randomFor('product'), disks: this.disks })
  }

  async start(): Promise<void> {
    const { sites, flows, pool } = this.plan
    await this.keys.create()
    this.gateways.push(...sites.map((site) => new Gateway(this, site)))
    for (const flow of flows)
      if (flow.kind === 'calls') this.callers.push(new Caller(this, flow))
      else this.publishers.push(new Publisher(this, flow))
    const hubs = flows.flatMap((flow) => flow.hubs).filter((hub) => hub !== pool?.hub || pool.subscribes)
    for (const hub of new Set([...hubs, ...hubs.filter((hub) => roleOf(hub) === 'reader').map(sinkOf)]))
      this.recipients.push(new RECIPIENTS[roleOf(hub) as keyof typeof RECIPIENTS](this, hub))
    for (const queue of pool?.queues ?? []) {
      const skews = this.gateway(gatewayOf(queue.hub)).replicas.map(({ skewMs }) => skewMs)
      this.history.queues.push(new Queue(this.history, queue, Math.max(...skews) - Math.min(...skews)))
      this.recipients.push(...queue.workers.map((kind) => new WORKERS[kind](this, queue)))
    }
    await Promise.all(this.gateways.map((gateway) => gateway.start()))
    // The clocks part only once every ledger has begun. Otherwise a short run would leave the ledgers no time in common.
    await this.sleep(100)
    for (const replica of this.gateways.flatMap(({ replicas }) => replicas)) replica.clock.offset = replica.skewMs
    for (const recipient of this.recipients) recipient.start()
    // The first pulls create the queues.
    if (pool) await this.sleep(200)
  }

  /** Closes every store's files. */
  end(): void {
    for (const { replicas, disk } of this.gateways) {
      for (const { process } of replicas) process.kill()
      disk.database?.close()
    }
  }

  /** Starts work that goes on beside the rest. The run does not end before it has. */
  spawn(name: string, work: () => Promise<unknown>): void {
    const task = { name }
    this.tasks.add(task)
    void work().finally(() => this.tasks.delete(task))
  }

  /** Counts a fault, and tells of it. */
  inject(kind: string, text: string): void {
    this.faults[kind] = (this.faults[kind] ?? 0) + 1
    this.history.tell(text)
  }

  gateway(id: string | undefined): Gateway {
    return this.gateways.find((each) => each.id === id) as Gateway
  }

  partnersOf({ id }: Gateway): Gateway[] {
    const links = this.plan.links.filter(({ from, to }) => from === id || to === id)
    return this.gateways.filter((each) => each.id !== id && links.some(({ from, to }) => [from, to].includes(each.id)))
  }

  readonly readerOf = (party: string): Reader => this.plan.readers.get(party) as Reader

  randomFor(purpose: string): Random {
    return new Random(this.seed, purpose)
  }

  sleep(ms: number): Promise<void> {
    return this.scheduler.sleep(ms)
  }
}
