// Work queues against a subscriber, behind a stuck key, and with a million envelopes queued.
import { once } from 'node:events'
import { setTimeout as sleep } from 'node:timers/promises'
import { signJwt } from '../dist/chain/jwt.js'
import { withAttributes } from '../dist/envelope/attributes.js'
import type { Envelope } from '../dist/index.js'
import { compare, durations, type Figure, median, rates, whole } from './measure.js'
import { ack, BATCH, type Consume, pull, subscribe, subscriber, workers } from './queue-clients.js'
import { call, FILLER, Rig } from './rig.js'
import { ACME, batches, copies, GLOBEX, plain, twoStamps } from './work.js'

export const COUNT = 5000
const [STUCK, OTHER_KEYS] = [100_000, 1000]
/** BENCH_STORED=100000 makes for a short run. */
const [DEEP, SHALLOW] = [Number(process.env.BENCH_STORED ?? 1_000_000), 10_000]

/** A queue that exists gets each envelope in the commit that admits it. */
export async function withQueue(): Promise<Rig> {
  const rig = await (await Rig.receiver()).start()
  await pull(rig, 'wait=0')
  return rig
}

/** Envelopes a second, from the first POST until the last acknowledgement is durable. */
export async function flowRate(rig: Rig, consume: Consume): Promise<number> {
  const bodies = batches(COUNT, twoStamps)
  const start = performance.now()
  const [end] = await Promise.all([consume(COUNT), rig.post(ACME, bodies)])
  return (COUNT * 1000) / (end - start)
}

/** The same for envelopes that have all been admitted before the consumer starts. */
async function drainRate(rig: Rig, consume: Consume, bodies: Iterable<Buffer>): Promise<number> {
  await rig.post(FILLER, bodies)
  const start = performance.now()
  return (COUNT * 1000) / ((await consume(COUNT)) - start)
}

export async function queue(): Promise<Figure[]> {
  const [pulled, pushed] = [await withQueue(), await (await Rig.receiver()).start()]
  const flowing = await compare(
    () => flowRate(pulled, workers(pulled)),
    () => flowRate(pushed, subscriber(pushed)),
  )
  const draining = await compare(
    () => drainRate(pulled, workers(pulled), copies(COUNT)),
    () => drainRate(pushed, subscriber(pushed), copies(COUNT)),
    3,
  )
  return [
    ['Four workers with batches of 100, against one subscriber', rates(flowing), 'at least 0.7', flowing.ratio >= 0.7],
    ['The same, draining a backlog while nothing is published', rates(draining)],
  ]
}

export async function queueStuckKey(): Promise<Figure[]> {
  const keyed = (partitionkey: string): Envelope => withAttributes(plain(), { partitionkey })
  const [stuck, free] = [await withQueue(), await withQueue()]
  await stuck.post(FILLER, copies(STUCK, keyed('stuck')))
  await pull(stuck, 'lease=43200')

  // The first pull that looks past the leased envelope links all the others behind it.
  await stuck.post(FILLER, copies(1, keyed('first')))
  const start = performance.now()
  const found = await pull(stuck, `max=${BATCH}`)
  const linkingMs = performance.now() - start
  if (found.length !== 1) throw new Error(`The pull got ${found.length} envelopes, and only one has a free key.`)
  await ack(stuck, found)

  let made = 0
  const others = (rig: Rig) => (): Promise<number> =>
    drainRate(
      rig,
      workers(rig),
      batches(COUNT, () => keyed(`key-${made++ % OTHER_KEYS}`)),
    )
  const result = await compare(others(stuck), others(free))
  return [
    [
      `The rate of other keys with ${whole(STUCK)} envelopes stuck behind one, against none`,
      rates(result),
      'at least 0.9',
      result.ratio >= 0.9,
    ],
    ['The one pass that links those, which is not in that rate', `${whole(linkingMs)} ms`],
  ]
}

/** Payloads are empty. That makes the store quicker to fill, and leaves no copying to hide a slow search. */
export async function queueDepth(): Promise<Figure[]> {
  const [deep, shallow] = [await withQueue(), await withQueue()]
  await deep.post(FILLER, copies(DEEP, plain(0)))
  await shallow.post(FILLER, copies(SHALLOW, plain(0)))
  // After a restart, neither gateway has had more time to compile its code, or has its envelopes in memory.
  for (const rig of [deep, shallow]) await rig.stop().then(() => rig.start())

  const pullTime = (rig: Rig, max: number, pulls: number) => async (): Promise<number> => {
    const times: number[] = []
    while (times.length < pulls) {
      const start = performance.now()
      const messages = await pull(rig, `max=${max}`)
      times.push(performance.now() - start)
      if (messages.length !== max) throw new Error(`The pull got ${messages.length} envelopes, and not ${max}.`)
      await ack(rig, messages)
    }
    await rig.post(FILLER, copies(max * pulls, plain(0)))
    return median(times)
  }
  const figure = async (max: number, pulls: number): Promise<Figure> => {
    const result = await compare(pullTime(deep, max, pulls), pullTime(shallow, max, pulls), 11)
    const measure = `A pull of ${max} with ${whole(DEEP)} queued, against ${whole(SHALLOW)}`
    return [measure, durations(result, 2), 'at most 1.5', result.ratio <= 1.5]
  }
  return [await figure(1, 50), await figure(BATCH, 10)]
}

export async function queueLatency(): Promise<Figure[]> {
  const [pulled, pushed] = [await withQueue(), await (await Rig.receiver()).start()]
  let onFrame = (): void => undefined
  const ws = subscribe(pushed, () => onFrame())
  await once(ws, 'message')

  /** `receive` waits for one envelope, and returns the time at which it had parsed that. */
  const delay = (rig: Rig, receive: () => Promise<number>) => async (): Promise<number> => {
    const [token, delays] = [signJwt(ACME, GLOBEX.id), [] as number[]]
    while (delays.length < 80) {
      const [body, received] = [JSON.stringify(twoStamps()), receive()]
      // Long enough for the pull to be waiting, and for the subscriber's last ack to have been committed.
      await sleep(15)
      const start = performance.now()
      await call(`${rig.url}/v1/envelopes`, token, 'application/json', body)
      delays.push((await received) - start)
    }
    return median(delays)
  }
  const atPull = async (): Promise<number> => {
    const messages = await pull(pulled, 'wait=20')
    const at = performance.now()
    await ack(pulled, messages)
    return at
  }
  const atSocket = (): Promise<number> =>
    new Promise((resolve) => {
      onFrame = () => resolve(performance.now())
    })
  const result = await compare(delay(pulled, atPull), delay(pushed, atSocket))
  ws.close()
  return [
    [
      'Publish to receipt at a waiting pull, against a subscriber',
      durations(result, 2),
      'at most 2',
      result.ratio <= 2,
    ],
  ]
}
