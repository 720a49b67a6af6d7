import { floor } from './baselines.js'
import { compare, type Figure, rates, whole } from './measure.js'
import { ON_WORKER, READER, Rig, until } from './rig.js'
import { ACME, batches, twoStamps } from './work.js'

/** Envelopes a second, from the first POST until the subscriber has the last. */
export async function relayRate(rig: Rig, count = 10_000, targets?: Rig[], make = twoStamps): Promise<number> {
  const bodies = batches(count, make)
  let received = 0
  let end = 0
  const ws = await rig.subscribe(() => {
    if (++received === count) end = performance.now()
  })
  const start = performance.now()
  await rig.post(ACME, bodies, targets)
  await until(() => end)
  ws.close()
  return (count * 1000) / (end - start)
}

export async function relay(): Promise<Figure[]> {
  const rig = await (await Rig.receiver()).start()
  const result = await compare(() => relayRate(rig), floor, 11)
  return [
    [
      'One gateway, from batched POSTs to a subscriber, against the floor',
      rates(result),
      'at least 1.2',
      result.ratio >= 1.2,
    ],
  ]
}

/** By how much the files grow, so that what an empty store takes does not count. */
export async function disk(): Promise<Figure[]> {
  const rig = await Rig.receiver()
  const bytesAfter = async (count: number): Promise<number> => {
    await rig.start()
    await rig.deliver(ACME, batches(count, twoStamps), count)
    await rig.stop()
    return rig.diskBytes()
  }
  const [before, count] = [await bytesAfter(1000), 10_000]
  const each = ((await bytesAfter(count)) - before) / count
  return [
    [
      'Disk for a delivered 1 KiB envelope with its ledger entry, in batches',
      `${whole(each)} bytes`,
      'at most 3,500',
      each <= 3500,
    ],
  ]
}

export async function worker(): Promise<Figure[]> {
  const rig = await (await Rig.receiver(ON_WORKER)).start(['worker', 'dev'])
  return [['The same on a Worker in local workerd', rates(await compare(() => relayRate(rig, 4000), floor, 3))]]
}

export async function sockets(): Promise<Figure[]> {
  const [count, envelopes] = [1000, 1000]
  const rig = await (await Rig.receiver()).start()
  const signatures = new Set<string>()
  let frames = 0
  const note = (frame: Buffer): void => {
    const start = frame.lastIndexOf('"signature":"') + 13
    signatures.add(frame.toString('latin1', start, start + 88))
    frames++
  }
  for (let opened = 0; opened < count; opened++) await rig.subscribe(note)
  const start = performance.now()
  await rig.post(ACME, batches(envelopes, twoStamps, 100))
  await until(() => frames === count * envelopes)
  const perSecond = (frames * 1000) / (performance.now() - start)
  if ((await rig.peer(READER)).sockets !== count) throw new Error('Some sockets were closed.')
  const [each, peak] = [signatures.size / envelopes, rig.peakMegabytes()]
  return [
    [
      '1,000 sockets of one peer',
      `${each} signature an envelope, ${whole(peak)} MB, ${whole(perSecond)} frames/s`,
      '1, under 400 MB',
      each === 1 && peak < 400,
    ],
  ]
}
