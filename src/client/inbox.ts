// A subscription's sockets, one for each shard, with their buffered frames and their pending acks.

import { Refusal } from '../base/refusal.js'
import { FILES, STREAMS } from '../evidence/greeting.js'
import { Acks } from './acks.js'
import { FeedSocket } from './feed-socket.js'
import type { Network } from './network.js'
import type { GatewayFrame } from './protocol.js'
import type { SubscribeOptions } from './subscribe-options.js'

export interface Address {
  url: string
  gateway: string
  network: Network
  token(): string | Promise<string>
}

/** One shard's feed. */
export interface Feed {
  socket: FeedSocket
  /** The cursor of the last envelope that was taken from the buffer. */
  read?: string
  acks: Acks
  live: boolean
}

export interface BufferedFrame {
  feed: Feed
  frame: Exclude<GatewayFrame, { type: 'error' | 'hello' | 'call-failed' | 'call-read' | 'erase' | 'file' }>
  envelope: string
  /** How often it has failed to verify and had the cards read again. */
  reloads: number
}

const ACK_DELAY_MS = 10

export class Inbox {
  /** Our identity, as the gateway's hello gives it. */
  peer?: string
  readonly #feeds: Feed[] = []
  readonly #starts: string[]
  #waiting: BufferedFrame[] = []
  /** Calls go ahead of the feed. They are kept across a reconnect, because the gateway never sends one twice. */
  readonly #calls: BufferedFrame[] = []
  #wake?: () => void
  #ackTimer?: ReturnType<typeof setTimeout>
  #closed?: Promise<unknown>

  /** `onDrop` gets the reason for each lost connection. A reason without `retryAfter` is permanent. */
  constructor(
    private readonly address: Address,
    private readonly options: SubscribeOptions,
    private readonly onDrop: (reason: Refusal) => void,
  ) {
    this.#starts = (options.after ?? 'start').split(',')
    this.#openFeed(0)
  }

  get isClosed(): boolean {
    return this.#closed !== undefined
  }

  get isLive(): boolean {
    return this.#feeds.every(({ live }) => live)
  }

  /** The cursor across all shards. */
  get cursor(): string {
    return this.#feeds.map(({ read }) => read ?? 'start').join(',')
  }

  /**
   * The next frame, which stays first until `remove` is called. It is undefined until every shard has sent its starting
   * cursor, because `cursor` needs them all.
   */
  get first(): BufferedFrame | undefined {
    return this.#feeds.every(({ acks }) => acks.hasBegun) ? (this.#calls[0] ?? this.#waiting[0]) : undefined
  }

  remove({ feed, frame }: BufferedFrame): void {
    ;(frame.type === 'call' ? this.#calls : this.#waiting).shift()
    if (frame.type === 'envelope') feed.read = frame.cursor
  }

  /** Schedules the envelope's ack. `refusedAs` means that it was refused, and never reached the user. */
  finish(feed: Feed, cursor: string, refusedAs?: string): void {
    if (feed.read !== cursor || this.#closed) return
    feed.acks.finish(cursor, refusedAs)
    this.#ackTimer ??= setTimeout(() => this.#sendAcks(), ACK_DELAY_MS)
  }

  /** Resolves when a frame arrives, `wake` or `close` is called, or `ms` have passed. */
  pause(ms?: number): Promise<void> {
    return new Promise((resolve) => {
      const timer = ms === undefined ? undefined : setTimeout(resolve, ms)
      this.#wake = (): void => {
        clearTimeout(timer)
        resolve()
      }
    })
  }

  wake(): void {
    this.#wake?.()
  }

  /** Sends the acks that are due first. */
  async close(): Promise<void> {
    this.#sendAcks()
    this.#closed ??= Promise.all(this.#feeds.map((feed) => feed.socket.close()))
    this.#wake?.()
    await this.#closed
  }

  #openFeed(shard: number): void {
    const { url, network, token } = this.address
    const { topics, name, peek } = this.options
    const feed: Feed = {
      acks: new Acks(),
      live: false,
      socket: new FeedSocket(url, shard, network, {
        quotesGateway: true,
        answers: { erasures: this.options.onErased && true, subjects: this.options.onErasedSubject && true },
        token,
        query: () => ({
          topics: topics?.join(','),
          name,
          peek: peek ? 'true' : undefined,
          after: feed.read ?? this.#starts[shard] ?? this.#starts[0],
        }),
        onFrame: (frame, envelope) => {
          if (frame.type === 'hello') this.#greet(feed, frame)
          else if (
            frame.type !== 'call-failed' &&
            frame.type !== 'call-read' &&
            frame.type !== 'erase' &&
            frame.type !== 'file'
          )
            (frame.type === 'call' ? this.#calls : this.#waiting).push({ feed, frame, envelope, reloads: 0 })
          this.#wake?.()
        },
        onDrop: (reason) => {
          // The gateway sends these frames again on the next connection.
          this.#waiting = this.#waiting.filter((each) => each.feed !== feed)
          feed.acks.reconnect()
          this.onDrop(reason)
          return !this.#closed
        },
      }),
    }
    this.#feeds.push(feed)
  }

  #greet(feed: Feed, hello: Extract<GatewayFrame, { type: 'hello' }>): void {
    const { gateway } = this.address
    if (hello.gateway !== gateway) {
      this.onDrop(new Refusal('wrong-sender', `The URL is answered by ${hello.gateway}, not ${gateway}. Check both.`))
      return
    }
    this.peer = hello.peer
    feed.acks.begin(hello.cursor)
    feed.read ??= hello.cursor
    if (hello.calls && this.options.calls !== false) feed.socket.send({ type: 'calls', features: [STREAMS, FILES] })
    while (this.#feeds.length < hello.shards) this.#openFeed(this.#feeds.length)
    this.#sendAcks()
  }

  #sendAcks(): void {
    clearTimeout(this.#ackTimer)
    this.#ackTimer = undefined
    for (const { acks, read, socket } of this.#feeds) acks.flush(read, (ack) => socket.send({ type: 'ack', ...ack }))
  }
}
