import { createServer } from 'node:http'
import { setTimeout as sleep } from 'node:timers/promises'
import { signJwt } from '../dist/chain/jwt.js'
import { freePort } from './free-port.js'
import { compare, durations, type Figure, percentile, rates } from './measure.js'
import { ADMIN, bareProxies, call, delayed, Rig, until } from './rig.js'
import { ACME, batches, GLOBEX, HUB, oneStamp } from './work.js'

const POSTS = { perSecond: 500, count: 2500 }
const BACKLOG = 20_000

export async function latency(): Promise<Figure[]> {
  const sentAt = new Map<string, number>()
  let delays: number[] = []
  const arrived = (body: Buffer): void => {
    const start = body.indexOf('"message_id":"') + 14
    delays.push(performance.now() - (sentAt.get(body.toString('latin1', start, start + 36)) ?? Number.NaN))
  }
  /** Posts go out on a schedule, whether or not earlier ones have been answered. */
  const p99Through = async (url: string): Promise<number> => {
    const token = signJwt(HUB, ACME.id)
    const envelopes = Array.from({ length: POSTS.count }, oneStamp)
    const answers: Promise<unknown>[] = []
    const start = performance.now()
    delays = []
    for (const [index, envelope] of envelopes.entries()) {
      const wait = start + (index * 1000) / POSTS.perSecond - performance.now()
      if (wait > 0) await sleep(wait)
      sentAt.set(envelope.meta.message_id, performance.now())
      answers.push(call(`${url}/v1/envelopes`, token, 'application/json', JSON.stringify(envelope)))
    }
    await Promise.all(answers)
    await until(() => delays.length === POSTS.count)
    return percentile(delays, 0.99)
  }

  const receiver = await (await Rig.receiver()).start()
  const sender = await (await Rig.sender(receiver.url)).start()
  await receiver.subscribe(arrived)
  const port = await freePort()
  const sink = createServer({ keepAliveTimeout: 65_000 }, async (request, response) =>
    response.end(arrived(Buffer.concat(await request.toArray()))),
  ).listen(port, '127.0.0.1')
  const bare = await bareProxies(`http://127.0.0.1:${port}`)

  const result = await compare(
    () => p99Through(sender.url),
    () => p99Through(bare),
  )
  sink.close()
  return [
    [
      'p99 over two gateways at 500 posts a second, against two bare proxies',
      durations(result),
      'at most 10',
      result.ratio <= 10,
    ],
  ]
}

/**
 * Returns a function that queues a backlog while the receiver is down, and measures how fast it drains. Each link has a
 * receiver of its own, because two senders with one identity would look like one gateway that keeps losing its store.
 */
async function drainingOver(portTo: (receiver: Rig) => number | Promise<number>): Promise<() => Promise<number>> {
  const receiver = await Rig.receiver()
  const sender = await (await Rig.sender(`http://127.0.0.1:${await portTo(receiver)}`)).start()
  return async () => {
    await sender.post(HUB, batches(BACKLOG, oneStamp))
    await receiver.start()
    // A reload ends the sender's backoff.
    await call(`${sender.url}/admin/reload`, ADMIN, 'text/plain')
    const [{ backlog }, start] = [await sender.peer(GLOBEX.id), performance.now()]
    await until(async () => (await sender.peer(GLOBEX.id)).backlog === 0, 50)
    const elapsed = performance.now() - start
    await receiver.stop()
    return (backlog * 1000) / elapsed
  }
}

export async function distance(): Promise<Figure[]> {
  const far = await drainingOver(({ port }) => delayed(port, 150))
  const near = await drainingOver(({ port }) => port)
  const result = await compare(far, near, 3)
  return [
    [
      'Draining a backlog over a 300 ms round trip, against a direct link',
      rates(result),
      'at least 0.5',
      result.ratio >= 0.5,
    ],
  ]
}
