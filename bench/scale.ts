// A store of a million envelopes against one of a hundred thousand: relaying, erasing, exporting and verifying.
import { execFile } from 'node:child_process'
import { statSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { promisify } from 'node:util'
import { textbook } from './baselines.js'
import { compare, type Figure, median, rates, whole } from './measure.js'
import { relayRate } from './relay.js'
import { bin, call, FILLER, READER, Rig, until } from './rig.js'
import { batches, plain } from './work.js'

const [SMALL, LARGE] = [100_000, 1_000_000]
const REPORT_PEAK = 'data:text/javascript,process.on("exit",()=>console.error("peak",process.resourceUsage().maxRSS))'

interface Run {
  seconds: number
  megabytes: number
}

export async function scale(): Promise<Figure[]> {
  const [small, large] = [await filled(SMALL), await filled(LARGE)]
  const [, exported] = [await exportOf(small), await exportOf(large)]
  const relayed = await compare(
    () => relayRate(large),
    () => relayRate(small),
  )
  const erased = [await erasure(large), await erasure(small)]
  const peak = large.peakMegabytes()

  // The large run is long, so it has a short one and the textbook on either side.
  const before = { short: await verification(small), textbook: textbook() }
  const long = await verification(large)
  const after = { short: await verification(small), textbook: textbook() }
  const growth = (2 * long.seconds) / (before.short.seconds + after.short.seconds)
  const perStamp = { subject: (2 * LARGE) / long.seconds, baseline: 3 * median([before.textbook, after.textbook]) }
  const ratio = perStamp.subject / perStamp.baseline
  const gigabytes = (file: string): string => `${(statSync(join(large.dir, file)).size / 1e9).toFixed(1)} GB`
  return [
    [
      'Relaying with 1,000,000 envelopes stored, against 100,000',
      `${rates(relayed)}, ${whole(peak)} MB`,
      'at least 0.9, under 300 MB',
      relayed.ratio >= 0.9 && peak < 300,
    ],
    ['The store of those, at 1 KiB each', gigabytes('data/shard-0.db')],
    ['Erasing 20,000 at once from the large store, and from the small', erased.join('; ')],
    [
      'Exporting 1,000,000 entries',
      `${whole(exported.seconds)} s for ${gigabytes('ledger.jsonl')}, ${whole(exported.megabytes)} MB`,
    ],
    [
      '`verify-chain` on them, in stamps, against the textbook',
      rates({ ...perStamp, ratio }),
      'at least 10',
      ratio >= 10,
    ],
    [
      'Its time against that for 100,000, and its memory',
      `${growth.toFixed(1)} (${whole(long.seconds)} s), ${whole(long.megabytes)} MB`,
      'at most 12, under 300 MB',
      growth <= 12 && long.megabytes < 300,
    ],
  ]
}

async function filled(count: number): Promise<Rig> {
  const rig = await (await Rig.receiver()).start()
  let received = 0
  const ws = await rig.subscribe(() => received++)
  await rig.post(
    FILLER,
    (function* () {
      for (let made = 0; made < count; made += 1000) yield* batches(1000, plain)
    })(),
  )
  await until(async () => received === count && (await rig.peer(READER)).backlog === 0)
  ws.close()
  return rig
}

/** How long the erasure takes, and the longest that a call has to wait meanwhile. */
async function erasure(rig: Rig): Promise<string> {
  const [count, ttl] = [20_000, 15]
  const { meta } = plain()
  const due = Number(BigInt(meta.published_at_ns) / 1_000_000n) + ttl * 1000
  const doomed = (): ReturnType<typeof plain> => {
    const envelope = plain(1024, ttl)
    return { ...envelope, meta: { ...envelope.meta, published_at_ns: meta.published_at_ns } }
  }
  await rig.post(FILLER, batches(count, doomed))
  await sleep(due - Date.now())
  let longest = 0
  await until(async () => {
    const start = performance.now()
    await call(`${rig.url}/healthz`, '')
    longest = Math.max(longest, performance.now() - start)
    return (await rig.peer(READER)).expired_undelivered === count
  }, 10)
  return `${whole(Date.now() - due)} ms, no call held over ${whole(longest)} ms`
}

function exportOf({ dir }: Rig): Promise<Run> {
  return timed(bin('stampgate'), '--dir', dir, 'ledger', 'export', '--out', join(dir, 'ledger.jsonl'))
}

function verification({ dir }: Rig): Promise<Run> {
  return timed(bin('verify-chain'), '--keys', join(dir, 'keys'), join(dir, 'ledger.jsonl'))
}

async function timed(...args: string[]): Promise<Run> {
  const start = performance.now()
  const { stderr } = await promisify(execFile)(process.execPath, ['--import', REPORT_PEAK, ...args])
  return {
    seconds: (performance.now() - start) / 1000,
    megabytes: (Number(/peak (\d+)/.exec(stderr)?.[1]) * 1024) / 1e6,
  }
}
