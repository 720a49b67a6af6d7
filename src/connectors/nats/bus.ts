// The link to one NATS hub. It submits the hub's messages for admission, and publishes the hub's feed.

import { setTimeout as sleep } from 'node:timers/promises'
import type { NatsConnection } from '@nats-io/transport-node'
import { sha256 } from '#primitives'
import { sum } from '../../base/collections.js'
import { Refusal } from '../../base/refusal.js'
import type { Result } from '../../client/protocol.js'
import type { Setup } from '../../config/setup.js'
import { matchesTopic } from '../../envelope/topic.js'
import type { ErasureAnswer, ErasureNotice } from '../../evidence/erasure.js'
import type { Outgoing } from '../../gateway/delivery/feed.js'
import type { EnvelopeSink } from '../../gateway/delivery/transport.js'
import type { Ingress, Link, LinkContext } from '../../gateway/links/connector.js'
import type { Bookmark } from './bookmark.js'
import { Connection, waitBeforeRetry } from './connection.js'
import { CoreListener } from './core.js'
import { type BusMessage, DIALECTS, type InboundMessage } from './dialect.js'
import { brokerReason } from './errors.js'
import { type ConsumerCallbacks, consume, type Stored } from './jetstream.js'
import type { Received } from './listening.js'
import { notifyBus } from './notify.js'
import type { BusPlan } from './plan.js'
import type { Hub, NatsConfig } from './settings.js'
import { type BusHandle, IMPORTED_BY, NatsSink } from './sink.js'
import { inspectPublishing, SHARED_STREAM } from './stream.js'

export class Bus implements Link, BusHandle {
  readonly connection: Connection
  readonly gateway: string
  readonly config: NatsConfig
  readonly #listener: CoreListener
  /** One reader at a time, because they share a bookmark. */
  #consuming: Promise<unknown>
  #dropped = 0
  #hasLoggedShared = false
  #counting?: Promise<void>

  constructor(
    private readonly plan: BusPlan,
    private readonly context: LinkContext,
    private readonly ingress: Ingress,
  ) {
    const { peer, config, access, subjects } = plan
    this.gateway = context.setup().id
    this.config = config
    this.#consuming = context.predecessor
    if (!config.stream)
      context.log('warn', 'at-most-once', {
        peer,
        reason: 'Core NATS stores no messages while either side is disconnected. Set nats.stream for JetStream.',
      })
    this.#listener = new CoreListener({
      subjects,
      admit: async (messages) => void (await this.#submit(messages.flatMap((message) => this.#fromBus(message) ?? []))),
      up: () => this.#up(),
      down: (reason) => this.#down(reason),
      dropped: (count) => this.#countDropped(count),
    })
    this.connection = new Connection(access, {
      down: (reason) => this.#down(reason),
      up: (nats, signal) => {
        if (config.stream) this.#consuming = this.#consuming.then(() => this.#useJetStream(nats, signal))
        else this.#listener.listen(nats, signal)
        context.hurry()
      },
    })
  }

  sink(): EnvelopeSink {
    return new NatsSink(this)
  }

  async notify(notices: ErasureNotice[]): Promise<ErasureAnswer[]> {
    return notifyBus(this, notices)
  }

  toBus(item: Outgoing): BusMessage | Promise<BusMessage> {
    return DIALECTS[this.config.kind].toBus(item, this.#peer, this.context.setup(), this.ingress.aliases)
  }

  async stop(): Promise<void> {
    await this.connection.stop()
    await Promise.all([this.#consuming, this.#listener.stop()])
    await this.#counting
  }

  get #peer(): Hub {
    return this.context.setup().peer(this.plan.peer) as Hub
  }

  #up(): void {
    this.context.health.up('nats')
  }

  #down(reason: string): void {
    this.context.health.down('nats', reason)
  }

  async #useJetStream(nats: NatsConnection, signal: AbortSignal): Promise<void> {
    for (let failures = 1; !signal.aborted; failures++) {
      const up = (): void => {
        failures = 1
        this.#up()
      }
      try {
        if (this.plan.subjects.length === 0) return await inspectPublishing(nats, this.plan).then(up)
        await consume(nats, this.plan, this.#callbacks(up), signal)
      } catch (error) {
        if (!signal.aborted) this.#down(`Stream ${this.config.stream}: ${brokerReason(error)}`)
      }
      await waitBeforeRetry(failures, signal)
    }
  }

  #callbacks(up: () => void): ConsumerCallbacks {
    const { peer, log } = this.context
    return {
      up,
      shared: () => {
        if (this.#hasLoggedShared) return
        this.#hasLoggedShared = true
        log('warn', 'dropped-inexact', { peer, reason: SHARED_STREAM })
        this.ingress.keep({ isInexact: true }).catch(() => undefined)
      },
      bookmark: () => this.ingress.note<Bookmark>(),
      save: async (bookmark, losses) => {
        await this.ingress.keep({ note: bookmark, dropped: sum(losses.map(({ count = 0 }) => count)) })
        for (const loss of losses) log('warn', 'dropped', { peer, ...loss })
      },
      admitter: () => {
        const setup = this.context.setup()
        return {
          version: sha256(JSON.stringify([setup.trust.cards, setup.terms.routes])),
          admit: (messages, bookmark) => this.#admitStored(messages, bookmark, setup),
        }
      },
    }
  }

  /** Returns the messages that must wait for a card. Each is recorded as refused only once, and not on retries. */
  async #admitStored(messages: Stored[], { read, setAside }: Bookmark, setup: Setup): Promise<Stored[]> {
    const items = messages.flatMap((message) => {
      const inbound = this.#fromBus(message)
      // While messages wait for a card, decide by `setup`. A reload during this admission would otherwise let these
      // overtake them.
      return inbound
        ? [{ message, inbound, cardFault: setAside.length > 0 ? inbound.lacksCard?.(setup) : undefined }]
        : []
    })
    const submitted = items.filter(({ message, cardFault }) => !cardFault || message.seq > read)
    const results = await this.#submit(
      submitted.map(({ inbound, cardFault }) => (cardFault ? { ...inbound, refusal: cardFault.toJSON() } : inbound)),
    )
    for (const [index, item] of submitted.entries())
      if (results[index]?.status === 'refused') item.cardFault ??= item.inbound.lacksCard?.(setup)
    const cardFaults = submitted.flatMap(({ cardFault }) => cardFault ?? [])
    if (cardFaults.length > 0)
      this.context.log('warn', 'set-aside', {
        peer: this.plan.peer,
        count: cardFaults.length,
        reason: `${cardFaults[0]?.message} They wait in the stream, and are read again after \`stampgate myelin import\`.`,
      })
    return items.filter(({ cardFault }) => cardFault).map(({ message }) => message)
  }

  async #submit(inbound: InboundMessage[]): Promise<Result[]> {
    const aliases = inbound.flatMap((each) => each.aliases ?? [])
    // Store the aliases first, because a reply can arrive as soon as the envelope has been sent on.
    if (aliases.length > 0) await this.ingress.keep({ aliases })
    const submissions = inbound.map(({ body, encoding, heardAt, refusal }, index) => ({
      index,
      body,
      encoding,
      heardAt,
      refusal,
    }))
    for (;;) {
      try {
        return (await this.ingress.admit(submissions)).results
      } catch (error) {
        if (!(error instanceof Refusal) || error.code !== 'too-many-refusals') throw error
        await sleep(50)
      }
    }
  }

  #fromBus(message: Received): InboundMessage | undefined {
    const { config, subjects } = this.plan
    const { subject } = message
    const isInternal = ['$', '_INBOX.', `${config.inbox_prefix ?? '_INBOX'}.`].some((prefix) =>
      subject.startsWith(prefix),
    )
    if (isInternal || !matchesTopic(subjects, subject) || importedBy(message) === this.gateway) return undefined
    const inbound = DIALECTS[config.kind].fromBus(message, this.#peer, this.context.setup())
    return inbound && { ...inbound, heardAt: message.storedAt }
  }

  /** A flood of drops shares one commit and one line in the log. */
  #countDropped(count: number): void {
    this.#dropped += count
    this.#counting ??= this.#storeDropped()
  }

  async #storeDropped(): Promise<void> {
    const { peer, log, nextTurn } = this.context
    await nextTurn()
    while (this.#dropped > 0) {
      const dropped = this.#dropped
      this.#dropped = 0
      log('warn', 'dropped', { peer, count: dropped })
      await this.ingress.keep({ dropped }).catch(() => undefined)
    }
    this.#counting = undefined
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
