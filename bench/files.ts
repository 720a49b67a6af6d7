// Files from a publisher to a recipient over two gateways.
import { createHash, randomBytes } from 'node:crypto'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { sha256 } from '#primitives'
import { sum } from '../dist/base/collections.js'
import { signJwt } from '../dist/chain/jwt.js'
import { download, put, save } from './copying.js'
import { freePort } from './free-port.js'
import { against, type Comparison, compare, durations, type Figure, percentile, whole } from './measure.js'
import { ADMIN, call, delayed, FILLER, launch, ON_WORKER, READER, Rig, scratch, script, until } from './rig.js'
import { ACME, GLOBEX, HUB, oneStamp } from './work.js'
import { peakMemoryOf } from './worker-memory.js'

const MiB = 1_048_576
const BLOCK = randomBytes(MiB)
const SCANNER = 'acme.scanner'
const POLICY = 'classification=internal&residency=EU&model_class=frontier-ok&ttl_seconds=3600'
const ROOMY = { limits: { store_bytes: '40GiB' } }

const seconds = (comparison: Comparison): string => against(comparison, (ms) => `${(ms / 1000).toFixed(1)} s`)

function* blocks(mebibytes: number): Iterable<Buffer> {
  for (let count = 0; count < mebibytes; count++) yield BLOCK
}

async function timed(work: () => Promise<unknown>): Promise<number> {
  const start = performance.now()
  await work()
  return performance.now() - start
}

/** As `curl -T` does. Returns the digest. */
async function publish({ url }: Rig, token: string, mebibytes: number, topic = 'scans.ct'): Promise<string> {
  const headers = { authorization: `Bearer ${token}`, 'content-length': mebibytes * MiB }
  return JSON.parse(await put(`${url}/v1/publish/${topic}?${POLICY}`, headers, blocks(mebibytes))).results[0].digest
}

function senderTo(url: string): Promise<Rig> {
  const routes = [{ from: SCANNER, to: GLOBEX.id, topics: ['>'] }]
  const peers = { [SCANNER]: { token_sha256: sha256(SCANNER) } }
  return Rig.sender(url, { ...ROOMY, peers, routes }).then((rig) => rig.start())
}

/** Frees the disk for the next round. */
async function erase(digest: string, sender: Rig, receiver: Rig): Promise<void> {
  await call(`${sender.url}/admin/erase?digest=${digest}`, ADMIN, 'text/plain')
  await until(async () => (await receiver.peer(ACME.id)).stored_bytes < 64 * MiB)
  await sleep(500)
}

/** Two gateways. `carry` returns the time until the recipient has hashed and synced a file. */
async function federation(onSmall = (_: Buffer): void => undefined) {
  const receiver = await (await Rig.receiver(ROOMY)).start()
  const sender = await senderTo(receiver.url)
  const saved = join(scratch(), 'saved')
  let arrived = (): void => undefined
  await receiver.subscribe((frame) => (frame.includes('stampgate.v1.File') ? arrived() : onSmall(frame)))
  const nextArrival = (): Promise<void> => new Promise((resolve) => (arrived = resolve))
  async function carry(mebibytes: number): Promise<number> {
    let [digest, hash] = ['', '']
    const ms = await timed(async () => {
      const arrival = nextArrival()
      digest = await publish(sender, SCANNER, mebibytes)
      await arrival
      hash = await save(await download(`${receiver.url}/v1/envelopes/${digest}/payload`, READER), saved)
    })
    const expected = [...blocks(mebibytes)].reduce((all, block) => all.update(block), createHash('sha256'))
    if (hash !== expected.digest('hex')) throw new Error('The file arrived with other bytes.')
    await erase(digest, sender, receiver)
    return ms
  }
  return { sender, receiver, nextArrival, carry }
}

async function bareCopier(): Promise<string> {
  const port = await freePort()
  launch([script('bare-copy'), String(port), join(scratch(), 'copy')])
  await until(() => call(`http://127.0.0.1:${port}/healthz`, ''))
  return `http://127.0.0.1:${port}`
}

export async function files(): Promise<Figure[]> {
  const { carry } = await federation()
  const [first, second, saved] = [await bareCopier(), await bareCopier(), join(scratch(), 'saved')]
  async function copyThrice(): Promise<void> {
    await put(first, { 'content-length': 1024 * MiB }, blocks(1024))
    await call(first, '', 'text/plain', second)
    await save(await download(second, ''), saved)
  }
  const result = await compare(
    () => carry(1024),
    () => timed(copyThrice),
    1,
  )
  return [['1 GiB over two gateways, against three plain copies', seconds(result), 'at most 2', result.ratio <= 2]]
}

export async function largeFile(): Promise<Figure[]> {
  const { sender, receiver, carry } = await federation()
  await carry(128)
  const earlier = [await carry(512), await carry(512)]
  const subject = await carry(5120)
  const baseline = sum([...earlier, await carry(512), await carry(512)]) / 4
  const [ratio, peaks] = [subject / baseline, [sender, receiver].map((rig) => rig.peakMegabytes())]
  return [
    ['5 GiB, against 512 MiB', seconds({ subject, baseline, ratio }), 'at most 11', ratio <= 11],
    [
      "Each gateway's peak memory meanwhile",
      `${peaks.map(whole).join(' and ')} MB`,
      'under 300 MB',
      Math.max(...peaks) < 300,
    ],
  ]
}

export async function besideFile(): Promise<Figure[]> {
  const sentAt = new Map<string, number>()
  let delays: number[] = []
  const { sender, receiver, nextArrival } = await federation((frame) => {
    const id = /"message_id":"([^"]+)/.exec(String(frame))?.[1] ?? ''
    delays.push(performance.now() - (sentAt.get(id) ?? Number.NaN))
  })
  /** Posts 200 envelopes a second until `work` has ended. */
  async function p99During(work: Promise<unknown>): Promise<number> {
    const [token, answers] = [signJwt(HUB, ACME.id), [] as Promise<unknown>[]]
    delays = []
    const timer = setInterval(() => {
      const envelope = oneStamp()
      sentAt.set(envelope.meta.message_id, performance.now())
      answers.push(call(`${sender.url}/v1/envelopes`, token, 'application/json', JSON.stringify(envelope)))
    }, 5)
    await work.finally(() => clearInterval(timer))
    await Promise.all(answers)
    await until(() => delays.length === answers.length)
    return percentile(delays, 0.99)
  }
  async function duringTransfer(): Promise<number> {
    const digest = await publish(sender, SCANNER, 1024)
    const p99 = await p99During(nextArrival())
    await erase(digest, sender, receiver)
    // The disk is still busy with the deletion, which would slow the baseline.
    await sleep(2000)
    return p99
  }
  const result = await compare(duringTransfer, () => p99During(sleep(4000)))
  return [
    [
      'p99 of small envelopes on a link that carries a file, against none',
      durations(result),
      'at most 3',
      result.ratio <= 3,
    ],
  ]
}

export async function distantFile(): Promise<Figure[]> {
  const receiver = await (await Rig.receiver(ROOMY)).start()
  const far = await senderTo(`http://127.0.0.1:${await delayed(receiver.port, 150)}`)
  const near = await senderTo(receiver.url)
  async function rateFrom(sender: Rig): Promise<number> {
    const digest = await publish(sender, SCANNER, 1024)
    const ms = await timed(() => until(async () => (await sender.peer(GLOBEX.id)).backlog === 0, 50))
    await erase(digest, sender, receiver)
    return 1_024_000 / ms
  }
  const result = await compare(
    () => rateFrom(far),
    () => rateFrom(near),
    3,
  )
  const rates = against(result, (rate) => `${whole(rate)} MiB/s`)
  return [['1 GiB over a 300 ms round trip, against a direct link', rates, 'at least 0.5', result.ratio >= 0.5]]
}

export async function workerFiles(): Promise<Figure[]> {
  const rig = await Rig.receiver(ON_WORKER)
  async function transfer(_: unknown, index: number): Promise<void> {
    const digest = await publish(rig, FILLER, 96, `scans.${index}`)
    await save(await download(`${rig.url}/v1/envelopes/${digest}/payload`, READER), join(scratch(), 'saved'))
  }
  const peak = await peakMemoryOf(rig, () => Promise.all(Array.from({ length: 4 }, transfer)))
  return [
    [
      "A Worker's live heap and buffers, with four files of 96 MiB at once",
      `${whole(peak / 1e6)} MB`,
      'under 128 MB',
      peak < 128e6,
    ],
  ]
}
