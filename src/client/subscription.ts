import { utf8 } from '#primitives'
import { attempt, invalidField, Refusal, refuseUnknown } from '../base/refusal.js'
import type { Trust } from '../chain/trust.js'
import { verifyChain } from '../chain/verify.js'
import { type AnyEnvelope, decode, signed } from '../envelope/decode.js'
import type { Message } from '../envelope/message.js'
import type { MyelinEnvelope } from '../envelope/myelin/schema.js'
import { payloadOf } from '../envelope/stamped/signing.js'
import type { Envelope } from '../envelope/stamped/types.js'
import { FeedSocket } from './feed-socket.js'
import type { Network } from './network.js'
import type { GatewayFrame } from './protocol.js'

export interface SubscribeOptions {
  /** Topic patterns. Default: all. */
  topics?: string[]
  /** A delivery's `cursor`, `start` (the default) or `now`. */
  after?: string
  /** The gateway remembers what was acknowledged under this name, and resumes there. */
  name?: string
  signal?: AbortSignal
  /** The backlog of every shard has been handed over. */
  onLive?(): void
  /** Envelopes expired, were erased or were barred before they could be read. */
  onGap?(count: number): void
  /** An envelope failed verification and is skipped. Without this handler the iterator throws instead. */
  onRefused?(refusal: Refusal): void
  /** The connection was lost, and is being made again. */
  onDrop?(reason: Refusal): void
}

/** A verified envelope. */
export type Delivery = ({ format: 'stamped'; envelope: Envelope } | { format: 'myelin'; envelope: MyelinEnvelope }) & {
  topic: string
  digest: string
  /** A Myelin payload comes as the bytes of its JSON. */
  payload: Uint8Array
  /** Pass it as `after` to resume behind this envelope. */
  cursor: string
  /** Asking for the next delivery does this too. Call it before leaving the loop, or this one comes again. */
  ack(): void
}

export interface Connection {
  url: string
  gateway: string
  id?: string
  trust: Trust
  network: Network
  token(): string | Promise<string>
}

/** One shard's feed. Each member but the socket is a cursor: where we began, and how far we have read and finished. */
interface Lane {
  socket: FeedSocket
  began?: string
  read?: string
  finished?: string
  acked?: string
  /** Whether an ack on this connection has yet to answer for earlier ones. */
  resumed: boolean
  live: boolean
}

interface Waiting {
  lane: Lane
  frame: Exclude<GatewayFrame, { type: 'error' | 'hello' }>
  envelope: string
}

const ACK_DELAY_MS = 10

/** Verified envelopes, in order within each topic, across every shard and every reconnection. */
export class Subscription implements AsyncIterable<Delivery> {
  readonly #lanes: Lane[] = []
  readonly #starts: string[]
  #waiting: Waiting[] = []
  #peer = ''
  #wake?: () => void
  #ackTimer?: ReturnType<typeof setTimeout>
  #closed?: Promise<unknown>
  #failure?: Refusal

  constructor(
    private readonly connection: Connection,
    private readonly options: SubscribeOptions,
  ) {
    refuseUnknown(
      options,
      ['topics', 'after', 'name', 'signal', 'onLive', 'onGap', 'onRefused', 'onDrop'],
      'the options',
    )
    if (!Array.isArray(options.topics ?? []))
      throw invalidField('topics', "must be a list of patterns, such as ['trades.>'].")
    this.#starts = (options.after ?? 'start').split(',')
    this.#openLane(0)
    options.signal?.addEventListener('abort', () => void this.close())
    if (options.signal?.aborted) void this.close()
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Delivery, void> {
    try {
      while (!this.#closed) {
        // A cursor for the whole feed needs the start of every shard.
        const next = this.#lanes.every((lane) => lane.began) ? this.#waiting.shift() : undefined
        if (!next) await new Promise<void>((resolve) => (this.#wake = resolve))
        const delivery = next && this.#take(next)
        if (!delivery) continue
        yield delivery
        delivery.ack()
      }
      if (this.#failure) throw this.#failure
    } finally {
      await this.close()
    }
  }

  /** Sends the acks that are due, and ends the iteration. */
  async close(): Promise<void> {
    this.#sendAcks()
    this.#closed ??= Promise.all(this.#lanes.map((lane) => lane.socket.close()))
    this.#wake?.()
    await this.#closed
  }

  #openLane(shard: number): void {
    const { url, network, token } = this.connection
    const { topics, name } = this.options
    const lane: Lane = {
      resumed: false,
      live: false,
      socket: new FeedSocket(url, shard, network, {
        quotesGateway: true,
        token,
        query: () => ({ topics: topics?.join(','), name, after: lane.read ?? this.#starts[shard] ?? this.#starts[0] }),
        onFrame: (frame, envelope) => {
          if (frame.type === 'hello') this.#greet(lane, frame)
          else this.#waiting.push({ lane, frame, envelope })
          this.#wake?.()
        },
        onDrop: (reason) => {
          // What was not handed over yet is sent again.
          this.#waiting = this.#waiting.filter((each) => each.lane !== lane)
          lane.resumed = true
          lane.acked = undefined
          if (reason.retryAfter === undefined) this.#fail(reason)
          else this.options.onDrop?.(reason)
          return !this.#closed
        },
      }),
    }
    this.#lanes.push(lane)
  }

  #greet(lane: Lane, hello: Extract<GatewayFrame, { type: 'hello' }>): void {
    const { gateway, id } = this.connection
    if (hello.gateway !== gateway) {
      this.#fail(new Refusal('wrong-sender', `The URL is answered by ${hello.gateway}, not ${gateway}. Check both.`))
      return
    }
    this.#peer = id ?? hello.peer ?? ''
    lane.began ??= hello.cursor ?? 'start'
    lane.read ??= hello.cursor
    while (this.#lanes.length < hello.shards) this.#openLane(this.#lanes.length)
    this.#sendAcks()
  }

  #take({ lane, frame, envelope }: Waiting): Delivery | undefined {
    if (frame.type === 'gap') this.options.onGap?.(frame.count)
    if (frame.type === 'live' && !lane.live) {
      lane.live = true
      if (this.#lanes.every(({ live }) => live)) this.options.onLive?.()
    }
    if (frame.type !== 'envelope') return undefined

    lane.read = frame.cursor
    const ack = (): void => {
      if (lane.read !== frame.cursor || this.#closed) return
      lane.finished = frame.cursor
      this.#ackTimer ??= setTimeout(() => this.#sendAcks(), ACK_DELAY_MS)
    }
    const message = attempt(() => this.#verify(envelope))
    if (message instanceof Refusal) {
      if (message.code === 'expired' && message.stamp === undefined) this.options.onGap?.(1)
      else if (this.options.onRefused) this.options.onRefused(message)
      else throw message
      ack()
      return undefined
    }
    const { format, topic, digest } = message
    const payload =
      format === 'stamped' ? payloadOf(message.envelope as Envelope) : utf8(JSON.stringify(message.envelope.payload))
    const cursor = this.#lanes.map((each) => each.read ?? 'start').join(',')
    return { format, envelope: message.envelope, topic, digest, payload, cursor, ack } as Delivery
  }

  #verify(text: string): Message<AnyEnvelope> {
    const { trust, gateway } = this.connection
    const message = signed(decode(text, 'json', trust))
    const receiver = { id: this.#peer, now: Date.now(), sender: gateway, senderIsGateway: true, forwards: false }
    const { fault } = verifyChain(message, trust, { receiver })
    if (fault) throw fault
    return message
  }

  #sendAcks(): void {
    clearTimeout(this.#ackTimer)
    this.#ackTimer = undefined
    for (const lane of this.#lanes) {
      const cursor = lane.finished
      if (!cursor || cursor === lane.acked) continue
      if (!lane.socket.ack({ cursor, since: lane.resumed ? lane.began : undefined })) continue
      lane.acked = cursor
      // The envelope in hand may have come on the earlier connection, and then its ack needs `since` too.
      lane.resumed &&= cursor !== lane.read
    }
  }

  #fail(reason: Refusal): void {
    this.#failure ??= reason
    void this.close()
  }
}
