// A call from a hub of one gateway to a service of another, one at a time, with 1 KiB each way.
import { randomBytes } from 'node:crypto'
import { join } from 'node:path'
import { sha256 } from '#primitives'
import { freePort } from './free-port.js'
import { durations, type Figure, median, medians, percentile, whole } from './measure.js'
import { ADMIN, bareProxies, call, launch, Rig, script, until } from './rig.js'
import { ACME, copies, GLOBEX, POLICY } from './work.js'

export const ASKER = 'acme.asker'
const SERVICE = 'globex.service'
const BODY = randomBytes(1024)
const BACKLOG = 100_000
const TARGETS = [
  { name: 'median', share: 0.5, most: 4 },
  { name: 'p99', share: 0.99, most: 8 },
]

export async function timesOf(url: string, count: number): Promise<number[]> {
  const times: number[] = []
  for (let start = performance.now(); times.length < count; start = performance.now()) {
    if (!BODY.equals(await call(url, ASKER, 'application/octet-stream', BODY))) throw new Error('The answer is wrong.')
    times.push(performance.now() - start)
  }
  return times
}

/** `replies` says how they travel back to the caller's gateway. `program` is another build of the command. */
export async function federation(
  replies: 'push' | 'pull' = 'push',
  program?: string,
): Promise<{ acme: Rig; globex: Rig; service: string; url: string }> {
  const port = await freePort()
  const service = `http://127.0.0.1:${port}`
  launch([script('echo'), String(port)])
  await until(() => call(service, ''))
  const acmePort = await freePort()
  const globex = await Rig.receiver({
    peers: { [SERVICE]: { service }, [ACME.id]: replies === 'push' ? { push_to: `http://127.0.0.1:${acmePort}` } : {} },
    routes: [{ from: ACME.id, to: SERVICE, topics: ['echo'], calls: true }],
  })
  const asker = { token_sha256: sha256(ASKER), labels: [{ topics: ['>'], ...POLICY }] }
  const routes = [true, false].map((calls) => ({ from: ASKER, to: GLOBEX.id, topics: ['>'], calls }))
  const partner = { push_to: globex.url, ...(replies === 'pull' && { pull_from: globex.url }) }
  const acme = await Rig.sender(globex.url, { peers: { [ASKER]: asker, [GLOBEX.id]: partner }, routes }, acmePort)
  if (program) acme.program = globex.program = program
  await Promise.all([acme.start(), globex.start()])
  return { acme, globex, service, url: `${acme.url}/v1/call/echo` }
}

export async function calls(): Promise<Figure[]> {
  const { service, url } = await federation()
  const bare = await bareProxies(service)
  const rounds: [number[], number[]][] = []
  for (let round = 0; round <= 3; round++) rounds.push([await timesOf(url, 1000), await timesOf(bare, 1000)])
  rounds.shift()
  return TARGETS.map(({ name, share, most }) => {
    const result = medians(rounds.map(([times, bareTimes]) => [percentile(times, share), percentile(bareTimes, share)]))
    return [
      `The ${name} of a call over two gateways, against two bare proxies`,
      durations(result),
      `at most ${most}`,
      result.ratio <= most,
    ]
  })
}

/** BENCH_BEFORE is the folder of another checkout, which has been built. */
export async function callsAgainstEarlier(): Promise<Figure[]> {
  const measure = 'The median of a call over two gateways, against the build in BENCH_BEFORE'
  if (!process.env.BENCH_BEFORE) return [[measure, 'not run, because that is not set']]
  const now = await federation()
  const before = await federation('push', join(process.env.BENCH_BEFORE, 'dist/cli/stampgate.js'))
  const rounds: [number, number][] = []
  // The two differ by less than the machine does from one second to the next, so the turns are many and short.
  for (let round = 0; round < 200; round++)
    rounds.push([median(await timesOf(now.url, 10)), median(await timesOf(before.url, 10))])
  const result = medians(rounds.slice(100))
  return [[measure, durations(result), 'at most 1', result.ratio <= 1]]
}

export async function callsMemory(): Promise<Figure[]> {
  return [...(await memoryOfReplies('push')), ...(await memoryOfReplies('pull'))]
}

async function memoryOfReplies(link: 'push' | 'pull'): Promise<Figure[]> {
  const { acme, globex, url } = await federation(link)
  const bytes = 1_048_576
  // This measures memory, so a slow machine may take its time.
  const headers = { authorization: `Bearer ${ASKER}`, 'stampgate-timeout': '240' }
  const ask = async (): Promise<number> =>
    (await (await fetch(`${url}?bytes=${bytes}`, { headers })).arrayBuffer()).byteLength
  const sizes = await Promise.all(Array.from({ length: 200 }, ask))
  if (sizes.some((size) => size !== bytes)) throw new Error('An answer is wrong.')
  return Object.entries({ "service's": globex, "caller's": acme }).map(([whose, rig]) => [
    `The peak memory of the ${whose} gateway, with 200 calls at once that each get 1 MiB over a ${link} link`,
    `${whole(rig.peakMegabytes())} MB`,
    'under 400 MB',
    rig.peakMegabytes() < 400,
  ])
}

/** The backlog builds up while the partner is stopped, and is being delivered while the calls are timed. */
export async function callsBehindBacklog(): Promise<Figure[]> {
  const { acme, globex, url } = await federation()
  await globex.stop()
  await acme.post(ASKER, copies(BACKLOG + 60_000))
  const backlog = async (): Promise<number> => (await acme.peer(GLOBEX.id)).backlog
  await globex.start()
  // A reload ends the sender's backoff.
  await call(`${acme.url}/admin/reload`, ADMIN, 'text/plain')
  await timesOf(url, 500)
  const [before, start] = [await backlog(), performance.now()]
  const behind = await timesOf(url, 500)
  const left = await backlog()
  const perSecond = ((before - left) * 1000) / (performance.now() - start)
  if (left < BACKLOG || left === before) throw new Error(`The backlog went from ${before} to ${left} meanwhile.`)
  await discardBacklog(acme)
  const result = medians([[median(behind), median(await timesOf(url, 500))]])
  return [
    [
      'The median of a call while over 100,000 envelopes are queued for the same partner, against none',
      `${durations(result)}; p99 ${percentile(behind, 0.99).toFixed(1)} ms, the backlog moving at ${whole(perSecond)}/s`,
      'at most 2',
      result.ratio <= 2,
    ],
  ]
}

/** Resolves once its content has been erased too. What was delivered is kept, so the store only stops shrinking. */
async function discardBacklog(acme: Rig): Promise<void> {
  const stored = async (): Promise<number> => (await acme.peer(ASKER)).stored_bytes
  const full = await stored()
  await call(`${acme.url}/admin/discard?peer=${GLOBEX.id}`, ADMIN, 'text/plain')
  let last = full
  await until(async () => {
    const earlier = last
    last = await stored()
    return last < full / 2 && last === earlier
  }, 2000)
}
