// One NATS peer: what it hears goes through admission, and what it is sent comes from the feed reader.
import { setTimeout as sleep } from 'node:timers/promises'
import type { JsMsg } from '@nats-io/jetstream'
import type { Msg } from '@nats-io/transport-node'
import { sha256 } from '#primitives'
import { Refusal } from '../../base/refusal.js'
import { matchesTopic } from '../../envelope/topic.js'
import type { NatsConfig } from '../../gateway/config.js'
import type { Outgoing } from '../../gateway/delivery/feed.js'
import type { Gateway } from '../../gateway/gateway.js'
import type { Core } from '../../gateway/runtime.js'
import type { Peer } from '../../gateway/setup.js'
import { type Access, Connection } from './connection.js'
import { CoreListener } from './core.js'
import { type BusMessage, DIALECTS, type Heard } from './dialect.js'
import { consume } from './jetstream.js'
import type { Listening } from './listening.js'
import { IMPORTED_BY, type Mailbox } from './outlet.js'

/** Everything that a bus is made from. When any of it changes, the bus is replaced. */
export interface BusPlan {
  peer: string
  config: NatsConfig
  access: Access
  subjects: string[]
}

export class Bus implements Mailbox {
  readonly connection: Connection
  readonly gateway: string
  readonly jetstream: boolean
  readonly #listener: CoreListener
  #consuming: Promise<unknown> = Promise.resolve()
  #dropped = 0

  /** `core` is that of shard 0, which keeps the link's state and the aliases. */
  constructor(
    private readonly plan: BusPlan,
    private readonly front: Gateway,
    private readonly core: Core,
    onConnected: () => void,
  ) {
    const { peer, config, access, subjects } = plan
    const { stream } = config
    this.gateway = core.setup.id
    this.jetstream = stream !== undefined
    const listening: Listening = {
      subjects,
      admit: (messages) => this.#admit(messages),
      up: () => core.links.up(peer, 'nats'),
      down: (reason) => core.links.down(peer, 'nats', reason),
      dropped: (count) => this.#countDropped(count),
    }
    if (!stream)
      core.runtime.log('warn', 'at-most-once', {
        peer,
        reason: 'Core NATS keeps nothing while either side is away. Set nats.stream for JetStream.',
      })
    this.#listener = new CoreListener(listening)
    this.connection = new Connection(access, {
      down: listening.down,
      up: (nats, signal) => {
        const durable = `stampgate-${sha256(`${this.gateway} ${peer}`).slice(0, 16)}`
        if (stream && subjects.length > 0)
          this.#consuming = this.#consuming.then(() => consume(nats, stream, durable, listening, signal))
        else this.#listener.listen(nats, signal)
        onConnected()
      },
    })
  }

  say(item: Outgoing): BusMessage {
    return DIALECTS[this.plan.config.kind].say(item, this.#peer, this.core)
  }

  async stop(): Promise<void> {
    await this.connection.stop()
    await Promise.all([this.#consuming, this.#listener.stop()])
  }

  get #peer(): Peer {
    const peer = this.core.setup.peers.get(this.plan.peer)
    if (!peer) throw new Refusal('peer-removed', `${this.plan.peer} is no longer a peer.`)
    return peer
  }

  async #admit(messages: (Msg | JsMsg)[]): Promise<void> {
    const { store } = this.core
    const heard = messages.flatMap((message) => this.#hear(message) ?? [])
    const aliases = heard.flatMap((each) => each.aliases ?? [])
    // First, because a reply can come as soon as the envelope is out.
    if (aliases.length > 0) await store.commit((now) => store.aliases.remember(this.plan.peer, aliases, now))
    const submissions = heard.map((each, index) => ({ ...each, index }))
    for (;;) {
      try {
        await this.front.admit({ id: this.plan.peer }, submissions)
        return
      } catch (error) {
        if (!(error instanceof Refusal) || error.code !== 'too-many-refusals') throw error
        await sleep(50)
      }
    }
  }

  #hear(message: Msg | JsMsg): Heard | undefined {
    const { config, subjects } = this.plan
    const { subject } = message
    const isPlumbing = ['$', '_INBOX.', `${config.inbox_prefix ?? '_INBOX'}.`].some((prefix) =>
      subject.startsWith(prefix),
    )
    if (isPlumbing || !matchesTopic(subjects, subject) || importedBy(message) === this.gateway) return undefined
    const heard = DIALECTS[config.kind].hear(message, this.#peer, this.core)
    return heard && 'info' in message ? { ...heard, heardAt: message.info.timestampNanos / 1e6 } : heard
  }

  /** A flood of drops shares one commit and one line in the log. */
  #countDropped(count: number): void {
    const { store, runtime } = this.core
    this.#dropped += count
    if (this.#dropped > count) return
    const record = (): void => {
      runtime.log('warn', 'dropped', { peer: this.plan.peer, count: this.#dropped })
      store.counters.add('dropped', this.plan.peer, this.#dropped)
      this.#dropped = 0
    }
    store.commit(record).catch(() => (this.#dropped = 0))
  }
}

/** Headers are parsed on first use, and garbage in them must not stop the messages behind. */
function importedBy(message: Msg | JsMsg): string | undefined {
  try {
    return message.headers?.get(IMPORTED_BY)
  } catch {
    return undefined
  }
}
