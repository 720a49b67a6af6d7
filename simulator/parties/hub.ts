// What every hub has: a process, and the client library.

import { Client, type ClientOptions } from '../../src/node/index.js'
import { gatewayOf } from '../model/flow.js'
import type { Message } from '../model/history.js'
import { erasuresThatMayCover, permit, personOf } from '../model/people.js'
import { Process } from '../runtime/scheduler.js'
import type { World } from '../world.js'
import { tokenOf } from './keys.js'

export class Hub {
  process: Process
  readonly gateway: string

  constructor(
    protected readonly world: World,
    readonly id: string,
  ) {
    this.gateway = gatewayOf(id)
    const skewsMs = world.plan.sites.find(({ gateway }) => gateway === this.gateway)?.skewsMs ?? []
    this.process = new Process(id, { offset: Math.min(...skewsMs) })
  }

  protected newClient(options: Partial<ClientOptions> = { token: tokenOf(this.id) }): Client {
    const { keys } = this.world
    const cards = keys.firstDay ? { cards: keys.firstDay } : { cards: keys.trust, reloadCards: () => keys.trust }
    return new Client({ url: `https://${this.gateway}`, gateway: this.gateway, id: this.id, ...cards, ...options })
  }

  /** Chooses whom these envelopes are about. In the calm they must arrive, so no erasure may cover those people. */
  protected choosePeople(...messages: [Message, ...Message[]]): void {
    const { random, plan, history, features, isCalm } = this.world
    if (!plan.traits.has('subjects')) return
    const someone = (): string => personOf(random.pick(messages[0].flow.way), random.pick([1, 1, 2]))
    const people = [...new Set(Array.from({ length: random.pick([0, 1, 1, 1, 1, 2]) }, someone))]
    const erasures = erasuresThatMayCover(history, people, features.has('clock-jump'))
    if (isCalm && erasures.length > 0) return
    for (const message of messages) {
      message.people = people
      for (const erasure of erasures) permit(message, erasure)
      if (people.length > 0) history.detail(`envelope ${message.number} is about ${people.join(' and ')}`)
    }
  }

  /** The ids of the hub's own organisation are bare. */
  protected idsOf({ people }: Message): string[] {
    return people.map((person) => person.replace(this.gateway.replace('.gateway', ':'), ''))
  }

  protected headerFor(message: Message): object {
    return message.people.length > 0 ? { 'stampgate-data-subject': this.idsOf(message).join() } : {}
  }

  /** Runs `work` in the hub's own process. */
  protected run<T>(work: () => Promise<T>): Promise<T> {
    return this.world.scheduler.inside(this.process, work)
  }

  /** A plain HTTP request with the hub's token, as from curl. Undefined if it gets no answer in time. */
  protected async request(method: string, path: string, headers: object = {}, body?: string, timeoutMs = 10_000) {
    const timeout = new AbortController()
    const cancel = this.world.scheduler.after(timeoutMs, () => timeout.abort())
    const all = { ...headers, authorization: `Bearer ${tokenOf(this.id)}` }
    return this.world.network
      .fetch(`https://${this.gateway}${path}`, { method, headers: all, body, signal: timeout.signal })
      .catch(() => undefined)
      .finally(cancel)
  }
}
