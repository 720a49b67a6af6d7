import { attempt, Refusal } from '../base/refusal.js'
import type { ErasureNotice, HubNotice } from '../evidence/erasure.js'
import type { ReplyContext } from './answer.js'
import { Answer } from './answer.js'
import { runCallback } from './callbacks.js'
import { CARD_POLL_MS, type CardSource, newerCardMayFix } from './card-source.js'
import { contentOf, type Delivery, isLate, type Received, type Verified, verifyReceived } from './delivery.js'
import { type Address, type BufferedFrame, Inbox } from './inbox.js'
import type { GatewayFrame } from './protocol.js'
import { checkOptions, handleNotice, type SubscribeOptions } from './subscribe-options.js'

export type { ErasureNotice, SubscribeOptions }

export interface Connection extends ReplyContext, Address {
  id?: string
  cards: CardSource
}

/** Verified envelopes, in order within each topic, across every shard and every reconnection. */
export class Subscription implements AsyncIterable<Delivery> {
  readonly #inbox: Inbox
  #failure?: { error: unknown }

  constructor(
    private readonly connection: Connection,
    private readonly options: SubscribeOptions,
  ) {
    checkOptions(options)
    this.#inbox = new Inbox(connection, options, (reason) =>
      reason.retryAfter === undefined ? this.#fail(reason) : this.#notify(() => options.onDrop?.(reason)),
    )
    options.signal?.addEventListener('abort', () => void this.close())
    if (options.signal?.aborted) void this.close()
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Delivery, void> {
    try {
      while (!this.#inbox.isClosed) {
        const next = this.#inbox.first
        if (!next) await this.#inbox.pause()
        const delivery = next && (await this.#take(next))
        if (!delivery || this.#inbox.isClosed) continue
        yield delivery
        delivery.ack()
      }
      if (this.#failure) throw this.#failure.error
    } finally {
      await this.close()
    }
  }

  /** Sends the acks that are due, and ends the iteration. */
  close(): Promise<void> {
    return this.#inbox.close()
  }

  /** Handles the first frame in the buffer. The frame stays in the buffer while it waits for new cards. */
  async #take(next: BufferedFrame): Promise<Delivery | undefined> {
    const { feed, frame } = next
    if (frame.type === 'call') return this.#takeCall(next, frame.cursor, frame.streams)
    if (frame.type === 'erased' || frame.type === 'erased-subject') return this.#takeNotice(next, frame)
    if (frame.type !== 'envelope') {
      this.#inbox.remove(next)
      if (frame.type === 'gap') this.#notify(() => this.options.onGap?.(frame.count))
      else if (!feed.live) {
        feed.live = true
        if (this.#inbox.isLive) this.#notify(() => this.options.onLive?.())
      }
      return undefined
    }
    if (this.connection.cards.isDue) return this.#reloadCards()
    const message = this.#verify(next.envelope)
    if (message instanceof Refusal && this.#waitsForCards(next, message)) return this.#awaitCards(next, message)

    this.#inbox.remove(next)
    const content = message instanceof Refusal ? message : await contentOf(message, false, this.connection)
    if (!(content instanceof Refusal))
      return this.#deliver(message as Verified, content, () => this.#inbox.finish(feed, frame.cursor))
    if (isLate(content)) this.#notify(() => this.options.onGap?.(1))
    else if (this.options.onRefused) await this.options.onRefused(content)
    else throw content
    this.#inbox.finish(feed, frame.cursor, content.code)
    return undefined
  }

  async #takeNotice(
    next: BufferedFrame,
    frame: Extract<GatewayFrame, { type: `erased${string}` }>,
  ): Promise<undefined> {
    this.#inbox.remove(next)
    const { cursor, type, ...members } = frame
    const notice = (type === 'erased' ? members : { type, ...members }) as HubNotice
    if (await handleNotice(this.options, notice)) next.feed.socket.send({ type: 'told', cursor })
    return undefined
  }

  /** A request that does not verify fails its call, and never ends the subscription. */
  async #takeCall(next: BufferedFrame, cursor: string, streams?: boolean): Promise<Delivery | undefined> {
    const { cards } = this.connection
    if (cards.isDue) return this.#reloadCards()
    const message = this.#verify(next.envelope)
    const content = message instanceof Refusal ? message : await contentOf(message, true, this.connection)
    const fault = content instanceof Refusal ? content : undefined
    if (fault && next.reloads++ === 0 && cards.canReload && newerCardMayFix(fault)) return this.#reloadCards()
    this.#inbox.remove(next)
    next.feed.socket.send({ type: 'taken', cursor, code: fault?.code })
    if (!(content instanceof Refusal)) return this.#deliver(message as Verified, content, () => undefined, streams)
    await this.options.onRefused?.(content)
    return undefined
  }

  /**
   * Whether to reload the cards and verify the envelope again. A fault that a newer card could fix gets one reload, and
   * more while the gateway is unreachable. An unknown key is waited for without limit, unless the user has set
   * `onRefused`.
   */
  #waitsForCards({ reloads }: BufferedFrame, fault: Refusal): boolean {
    const { cards } = this.connection
    if (!cards.canReload || !newerCardMayFix(fault)) return false
    return reloads === 0 || cards.mayBeBehind || (fault.code === 'unknown-key' && !this.options.onRefused)
  }

  async #awaitCards(next: BufferedFrame, fault: Refusal): Promise<undefined> {
    if (next.reloads === 1) this.#notify(() => this.options.onUnknownKey?.(this.connection.cards.explain(fault)))
    const until = Date.now() + (next.reloads++ > 0 ? CARD_POLL_MS : 0)
    while (!this.#inbox.isClosed && Date.now() < until) await this.#inbox.pause(CARD_POLL_MS / 4)
    return this.#reloadCards()
  }

  /** A source of cards that hangs must not keep the subscription from closing. */
  async #reloadCards(): Promise<undefined> {
    let done = false
    void this.connection.cards.reload().then(() => {
      done = true
      this.#inbox.wake()
    })
    while (!done && !this.#inbox.isClosed) await this.#inbox.pause()
    return undefined
  }

  #deliver(message: Verified, content: Received, ack: () => void, streams = false): Delivery {
    const answer = new Answer(message, streams, this.connection)
    const delivery = { ...content, cursor: this.#inbox.cursor, ack, reply: answer.send.bind(answer) }
    // Reading the signal costs a request, so copying or printing a delivery must not read it.
    return Object.defineProperty(delivery, 'signal', { get: () => answer.signal }) as Delivery
  }

  #verify(text: string): Verified | Refusal {
    const { cards, gateway, id } = this.connection
    return attempt(() => verifyReceived(text, cards.trust, gateway, id ?? this.#inbox.peer ?? ''))
  }

  /** Runs a user's handler. If it throws or rejects, the iterator throws that error. */
  #notify(handler: () => unknown): void {
    runCallback(handler, (error) => this.#fail(error))
  }

  #fail(error: unknown): void {
    this.#failure ??= { error }
    void this.close()
  }
}
