// Reading a hub's stream in order, through a durable consumer.
import {
  AckPolicy,
  type ConsumerInfo,
  DeliverPolicy,
  JetStreamApiError,
  type JetStreamManager,
  type JsMsg,
} from '@nats-io/jetstream'
import { type NatsConnection, nanos } from '@nats-io/transport-node'
import { type Bookmark, type Loss, removedUnread, resume, type SeqRange, withNumbers } from './bookmark.js'
import { BATCH, type Received } from './listening.js'
import type { BusPlan } from './plan.js'
import { type Gap, Removals } from './removals.js'
import { coveringPattern, inspectStream, isSharedStream } from './stream.js'

const FILTER_NOT_IN_STREAM = 10_093
const TICK_MS = 1000
const TICKS_PER_CATCH_UP = 5

export interface Stored extends Received {
  seq: number
}

/** Admits messages under one snapshot of the cards and routes, so that a reload cannot let a later message overtake. */
export interface Admitter {
  /** Changes when the cards or the routes do. */
  version: string
  /** Returns the messages that must wait for a card. `bookmark` says whether any wait already. */
  admit(messages: Stored[], bookmark: Bookmark): Promise<Stored[]>
}

/** What a stream's reader needs of its bus. */
export interface ConsumerCallbacks {
  admitter(): Admitter
  bookmark(): Promise<Bookmark | undefined>
  /** Durable on resolve. The losses are counted in the same commit, and so only once. */
  save(bookmark: Bookmark, losses: Loss[]): Promise<void>
  up(): void
  /** The stream takes other subjects too, so its losses cannot be counted exactly. */
  shared(): void
}

/** Reads until `signal` aborts or the order is in doubt, and acknowledges only what has been committed. */
export async function consume(
  nats: NatsConnection,
  plan: BusPlan,
  callbacks: ConsumerCallbacks,
  signal: AbortSignal,
): Promise<void> {
  const { manager, info, consumer } = await inspectStream(nats, plan)
  const isShared = isSharedStream(info, plan)
  if (isShared) callbacks.shared()
  const { bookmark, losses } = resume(await callbacks.bookmark(), info, consumer, isShared)
  await callbacks.save(bookmark, losses)
  const deliveries = await rewind(manager, plan, consumer, bookmark.read)
  await new StreamReader(manager, plan, callbacks, bookmark, isShared, info.state.last_seq).run(deliveries, signal)
}

class StreamReader {
  readonly #stream: string
  readonly #removals: Removals
  /** Runs batches and ticks one at a time. */
  #turn: Promise<unknown> = Promise.resolve()
  /**
   * Whether the broker had more messages for us after the last one. If not, the numbers that it skips are on other
   * subjects.
   */
  #isBehind = false

  constructor(
    private readonly manager: JetStreamManager,
    private readonly plan: BusPlan,
    private readonly callbacks: ConsumerCallbacks,
    private bookmark: Bookmark,
    private readonly isShared: boolean,
    /** The stream's last sequence number when this reader started. */
    private readonly lastSeqAtStart: number,
  ) {
    this.#stream = plan.config.stream as string
    this.#removals = new Removals(manager, this.#stream, isShared)
  }

  async run(deliveries: number, signal: AbortSignal): Promise<void> {
    const consumer = await this.manager.jetstream().consumers.get(this.#stream, this.plan.durable)
    const messages = await consumer.consume({ max_messages: BATCH, expires: 4000, abort_on_missing_resource: true })
    const stop = (): void => messages.stop()
    let ticks = 0
    const tick = async (): Promise<void> => {
      await this.#retrySetAside(this.callbacks.admitter(), signal)
      if (++ticks % TICKS_PER_CATCH_UP === 0 || this.bookmark.read < this.lastSeqAtStart) await this.#catchUp()
    }
    const timer = setInterval(() => this.#inTurn(tick).catch(stop), TICK_MS)
    signal.addEventListener('abort', stop)
    this.callbacks.up()
    try {
      const batch: JsMsg[] = []
      let expected = deliveries + 1
      for await (const message of signal.aborted ? [] : messages) {
        // A delivery was lost in transit. The broker would redeliver it after later messages, so start over.
        if (message.info.deliverySequence !== expected++) return
        if (batch.push(message) < BATCH && messages.getReceived() > messages.getProcessed()) continue
        await this.#inTurn(() => this.#take(batch, signal))
        for (const done of batch.splice(0)) done.ack()
      }
    } finally {
      clearInterval(timer)
      signal.removeEventListener('abort', stop)
      stop()
      await this.#turn
    }
  }

  /** After one step has failed, so does every later one. */
  #inTurn(step: () => Promise<void>): Promise<unknown> {
    this.#turn = this.#turn.then(step)
    return this.#turn
  }

  async #take(batch: JsMsg[], signal: AbortSignal): Promise<void> {
    const admitter = this.callbacks.admitter()
    await this.#retrySetAside(admitter, signal)
    const fresh: Stored[] = []
    const gaps: Gap[] = []
    let { read } = this.bookmark
    for (const message of batch) {
      const { seq, info } = message
      if (seq <= read) continue
      if (seq > read + 1) gaps.push(this.#possibleLoss(read, seq))
      fresh.push(storedFrom(message, () => message.headers, info.timestampNanos / 1e6))
      read = seq
      this.#isBehind = info.pending > 0
    }
    const { neverSeen, loss } = removedUnread(await this.#removals.countIn(gaps), this.bookmark, this.isShared)
    const waiting = await admitter.admit(fresh, this.bookmark)
    const setAside = withNumbers(this.bookmark.setAside, waiting.map(numberOf))
    await this.#save({ read, neverSeen, setAside, triedUnder: admitter.version }, loss)
  }

  /** The part of a gap that may have held messages for us. */
  #possibleLoss(after: number, before: number): Gap {
    return [after, this.#isBehind || !this.isShared ? before : Math.min(before, this.lastSeqAtStart + 1)]
  }

  /** Reads again what was set aside, if the cards or the routes have changed. */
  async #retrySetAside(admitter: Admitter, signal: AbortSignal): Promise<void> {
    if (this.bookmark.setAside.length === 0 || this.bookmark.triedUnder === admitter.version) return
    const kept = await this.#firstKept()
    let setAside: SeqRange[] = []
    let lost = 0
    for (const [first, last, count] of this.bookmark.setAside) {
      let found = 0
      for (let from = Math.max(first, kept); from <= last; from += BATCH) {
        signal.throwIfAborted()
        const messages = await this.#fetch(from, Math.min(BATCH, last - from + 1))
        found += messages.length
        setAside = withNumbers(setAside, (await admitter.admit(messages, this.bookmark)).map(numberOf))
      }
      lost += Math.max(count - found, 0)
    }
    const reason = "The stream removed these while they waited for their signer's card."
    await this.#save({ setAside, triedUnder: admitter.version }, lost > 0 ? [{ count: lost, reason }] : [])
  }

  /** One at a time, because a broker cuts off a client that lets large answers pile up. */
  async #fetch(from: number, count: number): Promise<Stored[]> {
    const messages: Stored[] = []
    for (let seq = from; seq < from + count; seq++) {
      const message = await this.manager.streams.getMessage(this.#stream, { seq })
      if (message) messages.push(storedFrom(message, () => message.header, message.time.getTime()))
    }
    return messages
  }

  /**
   * Counts the messages that were removed from the stream's end unread. It also moves the bookmark past messages on
   * other subjects, so that their later removal does not count as a loss.
   */
  async #catchUp(): Promise<void> {
    const { read } = this.bookmark
    const { state } = await this.manager.streams.info(this.#stream)
    if (state.last_seq <= read) return
    const { num_pending, num_ack_pending } = await this.manager.consumers.info(this.#stream, this.plan.durable)
    if (num_pending + num_ack_pending > 0) return
    const removed = await this.#removals.countIn([this.#possibleLoss(read, state.last_seq + 1)])
    const { loss } = removedUnread(removed, this.bookmark, this.isShared)
    this.#isBehind = false
    await this.#save({ read: state.last_seq, neverSeen: 0 }, loss)
  }

  async #firstKept(): Promise<number> {
    return (await this.manager.streams.info(this.#stream)).state.first_seq
  }

  async #save(change: Partial<Bookmark>, losses: Loss[]): Promise<void> {
    this.bookmark = { ...this.bookmark, ...change }
    await this.callbacks.save(this.bookmark, losses)
  }
}

function numberOf({ seq }: Stored): number {
  return seq
}

/** Headers are parsed on first use, which may throw, so that is left to whoever needs them. */
function storedFrom({ seq, subject, data }: Stored, headers: () => Stored['headers'], storedAt: number): Stored {
  return {
    seq,
    subject,
    data,
    storedAt,
    get headers() {
      return headers()
    },
  }
}

/**
 * Positions the consumer just after `read` with no acks outstanding, and returns its count of deliveries. Recreating
 * the consumer is the only way to get unacknowledged messages again before newer ones.
 */
async function rewind(
  manager: JetStreamManager,
  { config: { stream = '' }, durable, subjects }: BusPlan,
  found: ConsumerInfo | undefined,
  read: number,
): Promise<number> {
  const filter = coveringPattern(subjects)
  if (found?.num_ack_pending === 0 && found.config.description === filter && found.delivered.stream_seq === read)
    return found.delivered.consumer_seq
  if (found) await manager.consumers.delete(stream, durable)

  const config = {
    durable_name: durable,
    description: filter,
    deliver_policy: DeliverPolicy.StartSequence,
    opt_start_seq: read + 1,
    ack_policy: AckPolicy.Explicit,
    ack_wait: nanos(10_000),
    max_ack_pending: BATCH,
  }
  await manager.consumers
    .add(stream, { ...config, ...(filter !== '>' && { filter_subject: filter }) })
    .catch((error: unknown) => {
      if (error instanceof JetStreamApiError && error.code === FILTER_NOT_IN_STREAM)
        return manager.consumers.add(stream, config)
      throw error
    })
  return 0
}
