import { Refusal } from '../../base/refusal.js'
import type { Outlet } from '../../gateway/delivery/courier.js'
import type { Gateway } from '../../gateway/gateway.js'
import type { Setup } from '../../gateway/setup.js'
import type { Shard } from '../../gateway/shard.js'
import type { Folder } from '../folder.js'
import { Bus } from './bus.js'
import { NatsOutlet } from './outlet.js'
import { type BusPlan, planBus } from './plan.js'

/** Keeps one bus for each NATS peer. */
export class Buses {
  readonly #running = new Map<string, { key: string; bus: Bus }>()
  #retiring: Promise<unknown> = Promise.resolve()

  constructor(
    private readonly gateway: Gateway,
    private readonly shards: Shard[],
  ) {}

  /** Reads the files that the buses need, which may throw. The function returned makes the change, and cannot. */
  prepare(setup: Setup, folder: Folder): () => void {
    const plans = [...setup.peers.values()].flatMap(({ id, nats }) => (nats ? [planBus(setup, id, nats, folder)] : []))
    return () => this.#run(new Map(plans.map((plan) => [JSON.stringify(plan), plan])))
  }

  outlet(peer: string): Outlet {
    return new NatsOutlet(() => {
      const bus = this.#running.get(peer)?.bus
      if (!bus) throw new Refusal('broker-down', 'The connection to the broker is being replaced.')
      return bus
    })
  }

  async stop(): Promise<void> {
    this.#run(new Map())
    await this.#retiring
  }

  #run(plans: Map<string, BusPlan>): void {
    for (const [peer, { key, bus }] of this.#running) {
      if (plans.delete(key)) continue
      this.#running.delete(peer)
      this.#retiring = Promise.all([this.#retiring, bus.stop()])
    }
    const { core } = this.shards[0] as Shard
    const hurry = (): void => {
      for (const shard of this.shards) shard.hurry()
    }
    for (const [key, plan] of plans)
      this.#running.set(plan.peer, { key, bus: new Bus(plan, this.gateway, core, this.#retiring, hurry) })
  }
}
