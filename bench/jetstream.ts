// The work of `relay` through nats-server with JetStream, for information. JetStream stores the envelopes as bytes.
import { spawnSync } from 'node:child_process'
import { AckPolicy, type JsMsg, jetstream, jetstreamManager, StorageType } from '@nats-io/jetstream'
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
  const messages = Array.from({ length: COUNT }, twoStamps).map((envelope) => ({
    meta: envelope.meta,
    body: Buffer.from(JSON.stringify(envelope)),
  }))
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
  const consumer = await jetstream(reader).consumers.get(STREAM, CONSUMER)
  const consuming = await consumer.consume({ max_messages: 2 * BATCH, callback })
  const client = jetstream(publisher)
  const lane = async (): Promise<void> => {
    for (let batch = messages.splice(0, BATCH); batch.length > 0; batch = messages.splice(0, BATCH))
      await Promise.all(batch.map(({ meta, body }) => client.publish(meta.topic, body, { msgID: meta.message_id })))
  }
  const start = performance.now()
  await Promise.all([lane(), lane()])
  await until(() => end && !latest)
  await consuming.close()
  return (COUNT * 1000) / (end - start)
}

export async function jetStream(): Promise<Figure[]> {
  const version = spawnSync('nats-server', ['--version'], { encoding: 'utf8' }).stdout?.trim()
  if (!version) return [['`relay` against JetStream', 'not measured, because nats-server is not installed']]
  const port = await freePort()
  const dir = scratch()
  launch(['-js', '-sd', dir, '-l', `${dir}/log`, '-a', '127.0.0.1', '-p', String(port)], 'nats-server')
  const open = (): Promise<NatsConnection> => connect({ servers: `127.0.0.1:${port}` })
  await until(() => open().then((connection) => connection.close().then(() => true)))
  const [publisher, reader] = [await open(), await open()]
  const { streams, consumers } = await jetstreamManager(publisher)
  await streams.add({ name: STREAM, subjects: ['trades.>'], storage: StorageType.File })
  await consumers.add(STREAM, { durable_name: CONSUMER, ack_policy: AckPolicy.All, max_ack_pending: COUNT })

  const rig = await (await Rig.receiver()).start()
  const result = await compare(
    () => relayRate(rig, COUNT),
    () => streamRate(publisher, reader),
    3,
  )
  await Promise.all([publisher.close(), reader.close()])
  return [[`\`relay\`, against the same envelopes through JetStream (${version})`, rates(result)]]
}
