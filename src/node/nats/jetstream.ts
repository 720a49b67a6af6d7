// Reading a hub's stream in order, through a durable consumer.
import {
  AckPolicy,
  DeliverPolicy,
  JetStreamApiCodes,
  JetStreamApiError,
  type JetStreamManager,
  type JsMsg,
  jetstreamManager,
} from '@nats-io/jetstream'
import { type NatsConnection, nanos } from '@nats-io/transport-node'
import { reasonOf } from '../../base/refusal.js'
import { beforeRetry } from './connection.js'
import { BATCH, type Listening } from './listening.js'

const FILTER_NOT_IN_STREAM = 10_093

/** Reads through a durable consumer until `signal` aborts, and acknowledges only what has been committed. */
export async function consume(
  nats: NatsConnection,
  stream: string,
  durable: string,
  listening: Listening,
  signal: AbortSignal,
): Promise<void> {
  for (let failures = 1; !signal.aborted; failures++) {
    try {
      await consumeInOrder(
        nats,
        stream,
        durable,
        {
          ...listening,
          up: () => {
            failures = 1
            listening.up()
          },
        },
        signal,
      )
    } catch (error) {
      if (!signal.aborted) listening.down(`Stream ${stream}: ${reasonOf(error)}`)
    }
    await beforeRetry(failures, signal)
  }
}

async function consumeInOrder(
  nats: NatsConnection,
  stream: string,
  durable: string,
  listening: Listening,
  signal: AbortSignal,
): Promise<void> {
  const manager = await jetstreamManager(nats, { checkAPI: false, timeout: 2000 })
  let expected = (await rewind(manager, stream, durable, listening.subjects)) + 1
  const consumer = await manager.jetstream().consumers.get(stream, durable)
  const messages = await consumer.consume({ max_messages: BATCH, expires: 4000, abort_on_missing_resource: true })
  const stop = (): void => messages.stop()
  signal.addEventListener('abort', stop)
  listening.up()
  try {
    const batch: JsMsg[] = []
    for await (const message of signal.aborted ? [] : messages) {
      // One was lost on the way. The broker would send it again after those behind it, so start over.
      if (message.info.deliverySequence !== expected++) return
      if (batch.push(message) < BATCH && messages.getReceived() > messages.getProcessed()) continue
      await listening.admit(batch)
      for (const done of batch.splice(0)) done.ack()
    }
  } finally {
    signal.removeEventListener('abort', stop)
    stop()
  }
}

/**
 * Leaves the consumer with nothing outstanding, and returns how many deliveries it has made. One that has messages
 * outstanding is made anew at the first of them, which is the only way to have them again before newer ones.
 */
async function rewind(manager: JetStreamManager, stream: string, durable: string, subjects: string[]): Promise<number> {
  const filter = coveringPattern(subjects)
  const found = await manager.consumers.info(stream, durable).catch((error: unknown) => {
    if (error instanceof JetStreamApiError && error.code === JetStreamApiCodes.ConsumerNotFound) return undefined
    throw error
  })
  if (found?.num_ack_pending === 0 && found.config.description === filter) return found.delivered.consumer_seq
  const acked = found?.ack_floor.consumer_seq ? found.ack_floor.stream_seq + 1 : found?.config.opt_start_seq
  if (found) await manager.consumers.delete(stream, durable)

  const config = {
    durable_name: durable,
    description: filter,
    deliver_policy: DeliverPolicy.StartSequence,
    opt_start_seq: acked ?? 1,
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

/** One pattern that matches all that these do. A consumer has one filter, and one consumer keeps the stream's order. */
export function coveringPattern(patterns: string[]): string {
  const split = patterns.map((pattern) => pattern.split('.'))
  const shortest = Math.min(...split.map(({ length }) => length))
  const tokens: string[] = []
  for (let place = 0; place < shortest; place++) {
    const here = new Set(split.map((each) => each[place] as string))
    if (here.has('>') || (place === shortest - 1 && split.some(({ length }) => length > shortest)))
      return [...tokens, '>'].join('.')
    tokens.push(here.size === 1 ? [...here].join('') : '*')
  }
  return tokens.join('.')
}
