// One NATS peer: what it hears goes through admission, and what it is sent comes from the feed reader.
import { setTimeout as sleep } from 'node:timers/promises'
import type { NatsConnection } from '@nats-io/transport-node'
import { sha256 } from '#primitives'
import { Refusal } from '../../base/refusal.js'
import type { Result } from '../../client/protocol.js'
import { matchesTopic } from '../../envelope/topic.js'
import type { NatsConfig } from '../../gateway/config.js'
import type { Outgoing } from '../../gateway/delivery/feed.js'
import type { Gateway } from '../../gateway/gateway.js'
import type { Core } from '../../gateway/runtime.js'
import type { Peer, Setup } from '../../gateway/setup.js'
import { readFact, writeFact } from '../../store/schema.js'
import type { Bookmark } from './bookmark.js'
import { beforeRetry, Connection } from './connection.js'
import { CoreListener } from './core.js'
import { type BusMessage, DIALECTS, type Heard } from './dialect.js'
import { brokerReason } from './errors.js'
import { consume, type Reading, type Stored } from './jetstream.js'
import type { Received } from './listening.js'
import { IMPORTED_BY, type Mailbox } from './outlet.js'
import type { BusPlan } from './plan.js'
import { inspectPublishing } from './stream.js'

export class Bus implements Mailbox {
  readonly connection: Connection
  readonly gateway: string
  readonly config: NatsConfig
  readonly #listener: CoreListener
  /** One reader at a time, because they share a bookmark. */
  #consuming: Promise<unknown>
  #dropped = 0

  /** `core` is that of shard 0, which keeps the link's state. `predecessor` settles when the replaced bus has stopped. */
  constructor(
    private readonly plan: BusPlan,
    private readonly front: Gateway,
    private readonly core: Core,
    predecessor: Promise<unknown>,
    onConnected: () => void,
  ) {
    const { peer, config, access, subjects } = plan
    this.gateway = core.setup.id
    this.config = config
    this.#consuming = predecessor
    if (!config.stream)
      core.runtime.log('warn', 'at-most-once', {
        peer,
        reason: 'Core NATS keeps nothing while either side is away. Set nats.stream for JetStream.',
      })
    this.#listener = new CoreListener({
      subjects,
      admit: async (messages) => void (await this.#submit(messages.flatMap((message) => this.#hear(message) ?? []))),
      up: () => this.#up(),
      down: (reason) => this.#down(reason),
      dropped: (count) => this.#countDropped(count),
    })
    this.connection = new Connection(access, {
      down: (reason) => this.#down(reason),
      up: (nats, signal) => {
        if (config.stream) this.#consuming = this.#consuming.then(() => this.#useJetStream(nats, signal))
        else this.#listener.listen(nats, signal)
        onConnected()
      },
    })
  }

  say(item: Outgoing): BusMessage {
    return DIALECTS[this.config.kind].say(item, this.#peer, this.core)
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

  #up(): void {
    this.core.links.up(this.plan.peer, 'nats')
  }

  #down(reason: string): void {
    this.core.links.down(this.plan.peer, 'nats', reason)
  }

  async #useJetStream(nats: NatsConnection, signal: AbortSignal): Promise<void> {
    for (let failures = 1; !signal.aborted; failures++) {
      const up = (): void => {
        failures = 1
        this.#up()
      }
      try {
        if (this.plan.subjects.length === 0) return await inspectPublishing(nats, this.plan).then(up)
        await consume(nats, this.plan, this.#reading(up), signal)
      } catch (error) {
        if (!signal.aborted) this.#down(`Stream ${this.config.stream}: ${brokerReason(error)}`)
      }
      await beforeRetry(failures, signal)
    }
  }

  #reading(up: () => void): Reading {
    const { store, runtime } = this.core
    const { peer } = this.plan
    const fact = `nats ${peer}`
    return {
      up,
      bookmark: () => readFact<Bookmark>(store.sql, fact),
      save: async (bookmark, losses) => {
        await store.commit(() => {
          writeFact(store.sql, fact, bookmark)
          for (const { count } of losses) store.counters.add('dropped', peer, count)
        })
        for (const loss of losses) runtime.log('warn', 'dropped', { peer, ...loss })
      },
      intake: () => {
        const { setup } = this.core
        return {
          version: sha256(JSON.stringify([setup.terms.cards_sha256, setup.terms.routes])),
          admit: (messages, bookmark) => this.#admitStored(messages, bookmark, setup),
        }
      },
    }
  }

  /** Returns those that wait for a card. Each is recorded as refused once, and not again when it is tried again. */
  async #admitStored(messages: Stored[], { read, setAside }: Bookmark, setup: Setup): Promise<Stored[]> {
    const items = messages.flatMap((message) => {
      const heard = this.#hear(message)
      // While some wait, `setup` decides, and not a reload that lands during this admission and would let these overtake.
      return heard ? [{ message, heard, lack: setAside.length > 0 ? heard.lacksCard?.(setup) : undefined }] : []
    })
    const submitted = items.filter(({ message, lack }) => !lack || message.seq > read)
    const results = await this.#submit(
      submitted.map(({ heard, lack }) => (lack ? { ...heard, refusal: lack.toJSON() } : heard)),
    )
    for (const [index, item] of submitted.entries())
      if (results[index]?.status === 'refused') item.lack ??= item.heard.lacksCard?.(setup)
    const lacks = submitted.flatMap(({ lack }) => lack ?? [])
    if (lacks.length > 0)
      this.core.runtime.log('warn', 'set-aside', {
        peer: this.plan.peer,
        count: lacks.length,
        reason: `${lacks[0]?.message} They wait in the stream, and are read again after \`stampgate myelin import\`.`,
      })
    return items.filter(({ lack }) => lack).map(({ message }) => message)
  }

  async #submit(heard: Heard[]): Promise<Result[]> {
    const { store } = this.core
    const aliases = heard.flatMap((each) => each.aliases ?? [])
    // First, because a reply can come as soon as the envelope is out.
    if (aliases.length > 0) await store.commit((now) => store.aliases.remember(this.plan.peer, aliases, now))
    const submissions = heard.map(({ body, encoding, heardAt, refusal }, index) => ({
      index,
      body,
      encoding,
      heardAt,
      refusal,
    }))
    for (;;) {
      try {
        return (await this.front.admit({ id: this.plan.peer }, submissions)).results
      } catch (error) {
        if (!(error instanceof Refusal) || error.code !== 'too-many-refusals') throw error
        await sleep(50)
      }
    }
  }

  #hear(message: Received): Heard | undefined {
    const { config, subjects } = this.plan
    const { subject } = message
    const isPlumbing = ['$', '_INBOX.', `${config.inbox_prefix ?? '_INBOX'}.`].some((prefix) =>
      subject.startsWith(prefix),
    )
    if (isPlumbing || !matchesTopic(subjects, subject) || importedBy(message) === this.gateway) return undefined
    const heard = DIALECTS[config.kind].hear(message, this.#peer, this.core)
    return heard && { ...heard, heardAt: message.storedAt }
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
function importedBy(message: Received): string | undefined {
  try {
    return message.headers?.get(IMPORTED_BY)
  } catch {
    return undefined
  }
}
