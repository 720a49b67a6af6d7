// The work of `relay` through nats-server with JetStream, for information. JetStream stores the envelopes as bytes.
import { spawnSync } from 'node:child_process'
import { AckPolicy, type Consumer, type JsMsg, jetstream, jetstreamManager, StorageType } from '@nats-io/jetstream'
import { connect, type NatsConnection } from '@nats-io/transport-node'
import { freePort } from './free-port.js'
import { compare, type Figure, rates } from './measure.js'
import { relayRate } from './relay.js'
import { launch, Rig, scratch, until } from './rig.js'
import { twoStamps } from './work.js'

const [STREAM, CONSUMER] = ['relay', 'reader']
const [BATCH, COUNT] = [500, 10_000]

/** As in `relay`, two batches are in flight, and the consumer acknowledges what it has at most every 10 ms. */
async function streamRate(publisher: NatsConnection, reader: NatsConnection): Promise<number> {
  const publish = publishing(publisher, COUNT)
  let [received, end] = [0, 0]
  let latest: JsMsg | undefined
  const ack = (): void => {
    latest?.ack()
    latest = undefined
  }
  const callback = (message: JsMsg): void => {
    if (!latest) setTimeout(ack, 10)
    latest = message
    if (++received === COUNT) end = performance.now()
  }
  const consumer = await consumerAt(reader)
  const consuming = await consumer.consume({ max_messages: 2 * BATCH, callback })
  const start = performance.now()
  await publish()
  await until(() => end && !latest)
  await consuming.close()
  return (COUNT * 1000) / (end - start)
}

export function natsVersion(): string | undefined {
  return spawnSync('nats-server', ['--version'], { encoding: 'utf8' }).stdout?.trim()
}

/** Starts a server with one stream and one consumer of it. Returns how to connect. */
export async function startJetStream(ack_policy: AckPolicy): Promise<() => Promise<NatsConnection>> {
  const port = await freePort()
  const dir = scratch()
  launch(['-js', '-sd', dir, '-l', `${dir}/log`, '-a', '127.0.0.1', '-p', String(port)], 'nats-server')
  const open = (): Promise<NatsConnection> => connect({ servers: `127.0.0.1:${port}` })
  await until(() => open().then((connection) => connection.close().then(() => true)))
  const connection = await open()
  const { streams, consumers } = await jetstreamManager(connection)
  await streams.add({ name: STREAM, subjects: ['trades.>'], storage: StorageType.File })
  await consumers.add(STREAM, { durable_name: CONSUMER, ack_policy, max_ack_pending: COUNT })
  await connection.close()
  return open
}

export function consumerAt(connection: NatsConnection): Promise<Consumer> {
  return jetstream(connection).consumers.get(STREAM, CONSUMER)
}

/** Makes the envelopes now. The function that it returns publishes them, with two batches in flight. */
export function publishing(publisher: NatsConnection, count: number): () => Promise<unknown> {
  const messages = Array.from({ length: count }, twoStamps).map((envelope) => ({
    meta: envelope.meta,
    body: Buffer.from(JSON.stringify(envelope)),
  }))
  const client = jetstream(publisher)
  const lane = async (): Promise<void> => {
    for (let batch = messages.splice(0, BATCH); batch.length > 0; batch = messages.splice(0, BATCH))
      await Promise.all(batch.map(({ meta, body }) => client.publish(meta.topic, body, { msgID: meta.message_id })))
  }
  return () => Promise.all([lane(), lane()])
}

export async function jetStream(): Promise<Figure[]> {
  const version = natsVersion()
  if (!version) return [['`relay` against JetStream', 'not measured, because nats-server is not installed']]
  const open = await startJetStream(AckPolicy.All)
  const [publisher, reader] = [await open(), await open()]
  const rig = await (await Rig.receiver()).start()
  const result = await compare(
    () => relayRate(rig, COUNT),
    () => streamRate(publisher, reader),
    3,
  )
  await Promise.all([publisher.close(), reader.close()])
  return [[`\`relay\`, against the same envelopes through JetStream (${version})`, rates(result)]]
}
