// The four workers of `queue` on a JetStream pull consumer, for information.
import { AckPolicy } from '@nats-io/jetstream'
import type { NatsConnection } from '@nats-io/transport-node'
import { consumerAt, natsVersion, publishing, startJetStream } from './jetstream.js'
import { compare, type Figure, rates } from './measure.js'
import { BATCH, WORKERS, workers } from './queue-clients.js'
import { COUNT, flowRate, withQueue } from './queues.js'

/** Each worker parses a batch, acknowledges each message, and waits for the server to confirm the last of those. */
async function fetchRate(publisher: NatsConnection, readers: NatsConnection[]): Promise<number> {
  const publish = publishing(publisher, COUNT)
  // A fetch waits until it is full, so the workers ask for no more than will come.
  let unasked = COUNT
  const work = async (reader: NatsConnection): Promise<void> => {
    const consumer = await consumerAt(reader)
    while (unasked > 0) {
      unasked -= BATCH
      let received = 0
      for await (const message of await consumer.fetch({ max_messages: BATCH })) {
        message.json()
        if (++received < BATCH) message.ack()
        else await message.ackAck()
      }
      if (received < BATCH) throw new Error(`A fetch ended after ${received} messages.`)
    }
  }
  const start = performance.now()
  await Promise.all([...readers.map(work), publish()])
  return (COUNT * 1000) / (performance.now() - start)
}

export async function queueJetStream(): Promise<Figure[]> {
  const [measure, version] = ['Four workers, against four on a JetStream pull consumer', natsVersion()]
  if (!version) return [[measure, 'not measured, because nats-server is not installed']]
  const open = await startJetStream(AckPolicy.Explicit)
  const [publisher, readers] = [await open(), await Promise.all(Array.from({ length: WORKERS }, open))]
  const rig = await withQueue()
  const result = await compare(
    () => flowRate(rig, workers(rig)),
    () => fetchRate(publisher, readers),
    3,
  )
  await Promise.all([publisher, ...readers].map((connection) => connection.close()))
  return [[`${measure} (${version})`, rates(result)]]
}
