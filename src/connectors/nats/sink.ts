// Publishing a peer's feed on its broker.
import { JetStreamApiError, type JetStreamManager } from '@nats-io/jetstream'
import { headers, InvalidArgumentError, type MsgHdrs, PermissionViolationError } from '@nats-io/transport-node'
import type { Outgoing } from '../../gateway/delivery/feed.js'
import type { Settlement } from '../../gateway/delivery/settle.js'
import type { EnvelopeSink, Report } from '../../gateway/links/connector.js'
import { type Connection, deniedAmong } from './connection.js'
import type { BusMessage } from './dialect.js'
import { brokerFailure } from './errors.js'
import type { NatsConfig } from './settings.js'
import { managerOf } from './stream.js'

/** Marks what a gateway put on the bus, so that it does not take it off again. */
export const IMPORTED_BY = 'Stampgate-Imported-By'

const MESSAGE_ID = 'Nats-Msg-Id'
const TOO_LARGE = 10_054

type Letter = Outgoing & BusMessage

/** What an outlet needs of its bus. */
export interface Mailbox {
  gateway: string
  connection: Connection
  config: NatsConfig
  say(item: Outgoing): BusMessage | Promise<BusMessage>
}

export class NatsSink implements EnvelopeSink {
  readonly patienceMs = 0
  readonly capacity = { count: 256, bytes: 4 * 1_048_576, depth: 1 }
  /** Whether the broker may hold envelopes that were never settled here. */
  #inDoubt = true

  constructor(private readonly mailbox: Mailbox) {}

  async send(items: Outgoing[], _follows: boolean, signal: AbortSignal): Promise<Report> {
    const { mailbox } = this
    const letters = await Promise.all(items.map(async (item) => ({ ...item, ...(await mailbox.say(item)) })))
    const settlement: Settlement = { proof: 'nats', delivered: [], refused: [] }
    try {
      await (mailbox.config.stream
        ? this.#persist(mailbox, letters, settlement, signal)
        : broadcast(mailbox, letters, settlement))
      return { settlements: [settlement] }
    } catch (failure) {
      this.#inDoubt = true
      return { settlements: [settlement], failure: brokerFailure(failure) }
    }
  }

  /** One at a time, because a later publish could overtake one that a change of leader loses. */
  async #persist(
    { connection, gateway, config }: Mailbox,
    letters: Letter[],
    settlement: Settlement,
    signal: AbortSignal,
  ): Promise<void> {
    const manager = await managerOf(connection.live, config.domain)
    const streams = new Map<string, string | undefined>()
    for (const { subject } of letters)
      if (!streams.has(subject)) streams.set(subject, await streamFor(manager, subject))
    const stored = this.#inDoubt ? await alreadyStored(manager, streams, letters) : new Set()
    this.#inDoubt = false

    const client = manager.jetstream()
    for (const letter of letters) {
      const { subject, data, position } = letter
      signal.throwIfAborted()
      try {
        if (!streams.get(subject)) settlement.refused.push([position, 'no-route'])
        else {
          if (!stored.has(letter))
            await client.publish(subject, data, {
              msgID: idOf(letter),
              headers: marked(gateway),
              timeout: 2000,
              retries: 1,
            })
          settlement.delivered.push(position)
        }
      } catch (error) {
        settlement.refused.push([position, refusalCode(error)])
        // The batch ends here. Otherwise, after a crash, this one would pass for stored because a later one is.
        return
      }
    }
  }
}

/** Core NATS acknowledges nothing. The answer to a flush shows only that the broker has read what came before. */
async function broadcast({ connection, gateway }: Mailbox, letters: Letter[], settlement: Settlement): Promise<void> {
  const nats = connection.live
  const sent = letters.filter(({ subject, data, position }) => {
    try {
      nats.publish(subject, data, { headers: marked(gateway) })
      return true
    } catch (error) {
      settlement.refused.push([position, refusalCode(error)])
      return false
    }
  })
  const denied = await deniedAmong(
    nats,
    sent.map(({ subject }) => subject),
  )
  for (const { subject, position } of sent) {
    if (denied.includes(subject)) settlement.refused.push([position, 'broker-refused'])
    else settlement.delivered.push(position)
  }
}

/** The code to park an envelope under. An error that may pass is thrown on. */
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
  letters: Letter[],
): Promise<Set<Letter>> {
  const stored = new Set<Letter>()
  for (const [subject, stream] of streams) {
    const last = stream && (await manager.streams.getMessage(stream, { last_by_subj: subject }))
    const onSubject = letters.filter((letter) => letter.subject === subject)
    const reached = last ? onSubject.findIndex((letter) => idOf(letter) === last.header?.get(MESSAGE_ID)) : -1
    for (const letter of onSubject.slice(0, reached + 1)) stored.add(letter)
  }
  return stored
}

/** It names the place in the feed too, so that a replay is not taken for the delivery that it repeats. */
function idOf({ digest, cursor }: Letter): string {
  return `${digest}.${cursor}`
}

export function marked(gateway: string): MsgHdrs {
  const marks = headers()
  marks.set(IMPORTED_BY, gateway)
  return marks
}
