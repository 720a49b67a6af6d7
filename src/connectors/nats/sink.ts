// Publishing a peer's feed on its broker.
import { JetStreamApiError, type JetStreamManager } from '@nats-io/jetstream'
import {
  createInbox,
  headers,
  InvalidArgumentError,
  type Msg,
  type MsgHdrs,
  PermissionViolationError,
} from '@nats-io/transport-node'
import { Refusal } from '../../base/refusal.js'
import type { Outgoing } from '../../gateway/delivery/feed.js'
import type { Settlement } from '../../gateway/delivery/settle.js'
import type { EnvelopeSink, Report } from '../../gateway/delivery/transport.js'
import { type Connection, deniedAmong } from './connection.js'
import type { BusMessage } from './dialect.js'
import { brokerFailure, NO_INBOX } from './errors.js'
import type { NatsConfig } from './settings.js'
import { managerOf } from './stream.js'

/** Marks the messages that a gateway published, so that it does not import them again. */
export const IMPORTED_BY = 'Stampgate-Imported-By'

const MESSAGE_ID = 'Nats-Msg-Id'
const TOO_LARGE = 10_054
const NO_RESPONDERS = 503

/** By the inbox of each batch in flight: the reply subjects on which the broker has reported a missing subscriber. */
const noRespondersByInbox = new Map<string, Set<string>>()

type OutboundMessage = Outgoing & BusMessage

/** What the sink needs of its bus. */
export interface BusHandle {
  gateway: string
  connection: Connection
  config: NatsConfig
  toBus(item: Outgoing): BusMessage | Promise<BusMessage>
}

export class NatsSink implements EnvelopeSink {
  readonly patienceMs = 0
  readonly capacity = { count: 256, bytes: 4 * 1_048_576, depth: 1 }
  /** Whether the broker may hold envelopes that were never settled here. */
  #inDoubt = true

  constructor(private readonly bus: BusHandle) {}

  async send(items: Outgoing[], _follows: boolean, signal: AbortSignal): Promise<Report> {
    const { bus } = this
    const messages = await Promise.all(items.map(async (item) => ({ ...item, ...(await bus.toBus(item)) })))
    const settlement: Settlement = { proof: 'nats', delivered: [], refused: [] }
    try {
      await (bus.config.stream
        ? this.#publishToStream(bus, messages, settlement, signal)
        : publishToCore(bus, messages, settlement))
      return { settlements: [settlement] }
    } catch (failure) {
      this.#inDoubt = true
      return { settlements: [settlement], failure: brokerFailure(failure) }
    }
  }

  /**
   * Publishes one message at a time. A change of leader can lose a message, and a later message would then overtake it.
   */
  async #publishToStream(
    { connection, gateway, config }: BusHandle,
    messages: OutboundMessage[],
    settlement: Settlement,
    signal: AbortSignal,
  ): Promise<void> {
    const manager = await managerOf(connection.live, config.domain)
    const streams = new Map<string, string | undefined>()
    for (const { subject } of messages)
      if (!streams.has(subject)) streams.set(subject, await streamFor(manager, subject))
    const stored = this.#inDoubt ? await alreadyStored(manager, streams, messages) : new Set()
    this.#inDoubt = false

    const client = manager.jetstream()
    for (const message of messages) {
      const { subject, data, position } = message
      signal.throwIfAborted()
      try {
        if (!streams.get(subject)) settlement.refused.push([position, 'no-route'])
        else {
          if (!stored.has(message))
            await client.publish(subject, data, {
              msgID: idOf(message),
              headers: importedByHeader(gateway),
              timeout: 2000,
              retries: 1,
            })
          settlement.delivered.push(position)
        }
      } catch (error) {
        settlement.refused.push([position, refusalCode(error)])
        // End the batch here. After a crash, `alreadyStored` would otherwise count this envelope as stored because a
        // later one is.
        return
      }
    }
  }
}

/**
 * Core NATS sends no acks. But if a message with a reply subject has no subscriber, the broker reports that on the
 * reply subject before it answers a flush. The envelope is then parked as `no-route`, and is retried. If we may not
 * subscribe to the reply subjects, we would mistake silence for delivery, so nothing is published.
 */
async function publishToCore(
  { connection, gateway, config }: BusHandle,
  messages: OutboundMessage[],
  settlement: Settlement,
): Promise<void> {
  const nats = connection.live
  const inbox = createInbox(config.inbox_prefix)
  const replyOf = ({ position }: OutboundMessage): string => `${inbox}.${position}`
  const noResponders = new Set<string>()
  const replies = nats.subscribe(`${inbox}.*`, { callback: (error, reply) => void (error || noteNoResponders(reply)) })
  const requireInbox = (): void => {
    if (replies.isClosed()) throw new Refusal('broker-refused', NO_INBOX)
  }
  noRespondersByInbox.set(inbox, noResponders)
  const [sent, firsts] = [[] as OutboundMessage[], new Map<string, OutboundMessage>()]
  try {
    await nats.flush()
    requireInbox()
    for (const message of messages) {
      const { subject, data, position } = message
      const first = firsts.get(subject)
      // A subscriber that arrives just now must not get this message before the first.
      if (first && noResponders.has(replyOf(first))) {
        settlement.refused.push([position, 'no-route'])
        continue
      }
      try {
        nats.publish(subject, data, { headers: importedByHeader(gateway), reply: replyOf(message) })
      } catch (error) {
        settlement.refused.push([position, refusalCode(error)])
        continue
      }
      sent.push(message)
      if (first || message === messages.at(-1)) continue
      firsts.set(subject, message)
      await nats.flush()
    }
    const denied = await deniedAmong(
      nats,
      sent.map(({ subject }) => subject),
    )
    // A broker can withdraw a permission at any time.
    requireInbox()
    for (const message of sent) {
      if (denied.includes(message.subject)) settlement.refused.push([message.position, 'broker-refused'])
      else if (noResponders.has(replyOf(message))) settlement.refused.push([message.position, 'no-route'])
      else settlement.delivered.push(message.position)
    }
  } finally {
    noRespondersByInbox.delete(inbox)
    replies.unsubscribe()
  }
}

/**
 * Records the broker's report that a message had no subscriber. The broker sends that report to only one matching
 * subscription, which may be a subscription to `>`. So every subscription must call this.
 */
export function noteNoResponders(message: Msg): void {
  const { subject } = message
  const noResponders = noRespondersByInbox.get(subject.slice(0, subject.lastIndexOf('.')))
  if (noResponders && message.headers?.code === NO_RESPONDERS) noResponders.add(subject)
}

/** The code to park an envelope with. Rethrows an error that may be temporary. */
function refusalCode(error: unknown): string {
  if (error instanceof InvalidArgumentError && error.message.includes('max_payload')) return 'envelope-too-large'
  if (error instanceof JetStreamApiError && error.status === 400)
    return error.code === TOO_LARGE ? 'envelope-too-large' : 'broker-refused'
  if ((error as Error).cause instanceof PermissionViolationError) return 'broker-refused'
  throw error
}

async function streamFor(manager: JetStreamManager, subject: string): Promise<string | undefined> {
  const [name] = await manager.streams.names(subject).next()
  return name
}

/**
 * A stream forgets message ids after its duplicate window, which an outage can outlast. Publishing is in order, so the
 * last message on each subject shows how far an interrupted batch got.
 */
async function alreadyStored(
  manager: JetStreamManager,
  streams: Map<string, string | undefined>,
  messages: OutboundMessage[],
): Promise<Set<OutboundMessage>> {
  const stored = new Set<OutboundMessage>()
  for (const [subject, stream] of streams) {
    const last = stream && (await manager.streams.getMessage(stream, { last_by_subj: subject }))
    const onSubject = messages.filter((message) => message.subject === subject)
    const reached = last ? onSubject.findIndex((message) => idOf(message) === last.header?.get(MESSAGE_ID)) : -1
    for (const message of onSubject.slice(0, reached + 1)) stored.add(message)
  }
  return stored
}

/** The id includes the cursor, so that the broker does not drop a replay as a duplicate of the first delivery. */
function idOf({ digest, cursor }: OutboundMessage): string {
  return `${digest}.${cursor}`
}

export function importedByHeader(gateway: string): MsgHdrs {
  const marks = headers()
  marks.set(IMPORTED_BY, gateway)
  return marks
}
