import type { Core } from '../runtime.js'
import type { Peer } from '../setup.js'
import { HEARTBEAT_ROUND_MS } from '../sockets/session.js'
import { Courier, type Outlet } from './courier.js'
import { Puller } from './pull.js'
import { PushOutlet } from './push.js'
import { WebhookOutlet } from './webhook.js'

/** Keeps one courier for each peer that we deliver to, and one puller for each that we subscribe to. */
export class Dispatch {
  /** Each is keyed by the settings that it was made from. */
  readonly #couriers = new Map<string, Courier>()
  readonly #pullers = new Map<string, Puller>()

  constructor(private readonly core: Core) {}

  /** An outgoing socket does not keep a Durable Object alive, so a puller needs the alarm to. */
  get nextDue(): number {
    const keepAlive = this.#pullers.size > 0 ? Date.now() + HEARTBEAT_ROUND_MS : Number.POSITIVE_INFINITY
    return Math.min(keepAlive, ...[...this.#couriers.values()].map(({ nextDue }) => nextDue))
  }

  /** Starts and stops links to match the setup. Those whose settings are unchanged run on. */
  configure(): void {
    const { core } = this
    const wanted = new Set<string>()
    for (const peer of core.setup.peers.values()) {
      const out = JSON.stringify([peer.id, peer.push_to, peer.webhook, peer.nats])
      const back = JSON.stringify([peer.id, peer.pull_from])
      wanted.add(out).add(back)
      const outlet = this.#couriers.has(out) ? undefined : this.#outletFor(peer)
      if (outlet) this.#couriers.set(out, new Courier(core, peer.id, outlet))
      // One shard pulls for all, and hands each envelope to the shard of its topic.
      if (peer.pull_from && core.shard === 0 && !this.#pullers.has(back))
        this.#pullers.set(back, new Puller(core, peer.id, peer.pull_from))
    }
    for (const links of [this.#couriers, this.#pullers]) {
      for (const [key, link] of links) {
        if (wanted.has(key)) continue
        links.delete(key)
        void link.stop(0)
      }
    }
  }

  hurry(): void {
    for (const courier of this.#couriers.values()) courier.hurry()
  }

  kick(): void {
    for (const courier of this.#couriers.values()) courier.kick()
  }

  async stop(graceMs: number): Promise<void> {
    await Promise.all([...this.#couriers.values(), ...this.#pullers.values()].map((link) => link.stop(graceMs)))
  }

  #outletFor(peer: Peer): Outlet | undefined {
    if (peer.push_to) return new PushOutlet(this.core, peer.id, peer.push_to)
    if (peer.webhook) return new WebhookOutlet(this.core, peer.id, peer.webhook)
    return peer.nats && this.core.runtime.natsOutlet?.(peer)
  }
}
