// Streamed replies from a service of one gateway to a hub of another.
import { randomBytes } from 'node:crypto'
import { once } from 'node:events'
import { get, type IncomingMessage, request } from 'node:http'
import { createInterface } from 'node:readline'
import { json } from 'node:stream/consumers'
import { pipeline } from 'node:stream/promises'
import { setTimeout as sleep } from 'node:timers/promises'
import { ASKER, federation, timesOf } from './calls.js'
import { durations, type Figure, median, medians, percentile, whole } from './measure.js'
import { READER, type Rig } from './rig.js'

const MIB = 1_048_576

async function open(url: string, token = ASKER): Promise<IncomingMessage> {
  const [response] = await once(get(url, { headers: { authorization: `Bearer ${token}` }, agent: false }), 'response')
  if (response.statusCode !== 200) throw new Error(`The answer was ${response.statusCode}.`)
  return response
}

/** How many milliseconds each event took. It leaves out the events from the first one that is missing or out of order. */
async function delaysOf(url: string, events: number, everyMs: number): Promise<number[]> {
  const delays: number[] = []
  for await (const line of createInterface({ input: await open(`${url}?events=${events}&every=${everyMs}`) })) {
    const [, number, sentAt = 0] = line.split(' ')
    if (number === String(delays.length)) delays.push(Number(process.hrtime.bigint() - BigInt(sentAt)) / 1e6)
  }
  return delays
}

export async function streamDelay(): Promise<Figure[]> {
  const { service, url } = await federation()
  await timesOf(url, 400)
  await delaysOf(url, 100, 10)
  const figures: Figure[] = []
  // Events that are close together share a piece, and so wait for each other.
  for (const [everyMs, events] of [
    [40, 200],
    [5, 600],
  ] as const) {
    const direct = median(await delaysOf(service, 10, everyMs))
    const added = percentile(await delaysOf(url, events, everyMs), 0.99) - direct
    const result = medians([[added, median(await timesOf(url, 200))]])
    const measure = `The p99 of the delay that two gateways add to an event, with one every ${everyMs} ms, against the median of a small call`
    figures.push([measure, durations(result), 'at most 5', result.ratio <= 5])
  }
  return figures
}

export async function manyStreams(): Promise<Figure[]> {
  const [streams, events] = [200, 100]
  const { acme, globex, url } = await federation()
  const reading = Array.from({ length: streams }, (_, index) => sleep(index * 7).then(() => delaysOf(url, events, 200)))
  const delays = (await Promise.all(reading)).flat()
  const lost = streams * events - delays.length
  const peaks = [globex, acme].map((rig) => rig.peakMegabytes())
  return [
    [
      "200 open streams, each with five events a second for 20 s: events lost, and the peak memory of the service's and the caller's gateway",
      `${lost} of ${whole(streams * events)}; ${peaks.map(whole).join(' and ')} MB; delay ${whole(median(delays))} ms, p99 ${whole(percentile(delays, 0.99))} ms`,
      'none, under 400 MB',
      lost === 0 && Math.max(...peaks) < 400,
    ],
  ]
}

/** MiB a second, from the start of `fetch` until the last byte of its response. */
async function rateOf(mebibytes: number, fetch: () => Promise<IncomingMessage>): Promise<number> {
  const start = performance.now()
  let bytes = 0
  for await (const chunk of await fetch()) bytes += chunk.length
  if (bytes !== mebibytes * MIB) throw new Error('The answer is wrong.')
  return (mebibytes * 1000) / (performance.now() - start)
}

/** Publishes a file at one gateway, and asks the other for it as soon as a subscriber there has heard of it. */
async function fileFrom(sender: Rig, receiver: Rig, mebibytes: number): Promise<IncomingMessage> {
  const arrivals = new EventTarget()
  const hasArrived = once(arrivals, 'file')
  const socket = await receiver.subscribe(() => arrivals.dispatchEvent(new Event('file')))
  const headers = { authorization: `Bearer ${ASKER}`, 'content-length': mebibytes * MIB }
  const upload = request(`${sender.url}/v1/publish/file`, { method: 'PUT', headers })
  const [[answer]] = await Promise.all([
    once(upload, 'response'),
    pipeline(Array(mebibytes).fill(randomBytes(MIB)), upload),
  ])
  const { results } = (await json(answer)) as { results?: { digest: string }[] }
  if (answer.statusCode >= 300) throw new Error(`The answer was ${answer.statusCode}.`)
  await hasArrived
  socket.close()
  return open(`${receiver.url}/v1/envelopes/${results?.[0]?.digest}/payload`, READER)
}

export async function largeReply(): Promise<Figure[]> {
  const { acme, globex, url } = await federation()
  const rates = async (mebibytes: number): Promise<[number, number]> => {
    // The file goes first, because the reply's pieces are erased afterwards.
    const file = await rateOf(mebibytes, () => fileFrom(acme, globex, mebibytes))
    return [await rateOf(mebibytes, () => open(`${url}?mebibytes=${mebibytes}`)), file]
  }
  await rates(16)
  const [reply, file] = await rates(256)
  const peaks = [globex, acme].map((rig) => whole(rig.peakMegabytes()))
  return [
    [
      'A reply of 256 MiB over two gateways, against a file of that size from its upload to the end of its download',
      `${(reply / file).toFixed(2)} (${whole(reply)} and ${whole(file)} MiB/s), in ${peaks.join(' and ')} MB`,
      'at least 0.3',
      reply / file >= 0.3,
    ],
  ]
}
