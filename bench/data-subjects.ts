// What data subjects cost: erasing one person from a large store and from a small one, and relaying with a data subject.
import { randomBytes, randomUUID } from 'node:crypto'
import { createEnvelope, type Envelope, stamp } from '../dist/index.js'
import { compare, durations, type Figure, rates, whole } from './measure.js'
import { relayRate } from './relay.js'
import { ADMIN, call, FILLER, Rig } from './rig.js'
import { ACME, GLOBEX, HUB, POLICY, plain } from './work.js'

/** BENCH_STORED=100000 makes for a short run. */
const LARGE = Number(process.env.BENCH_STORED ?? 1_000_000)
const ENVELOPES_EACH = 10
const ERASURES = 200

export async function subjectErasure(): Promise<Figure[]> {
  const filled = async (count: number): Promise<Rig> => {
    const rig = await (await Rig.receiver()).start()
    await rig.deliver(FILLER, aboutPeople(count / ENVELOPES_EACH, 0, count), count)
    return rig
  }
  return erasureTimes(await filled(LARGE), await filled(LARGE / 10))
}

/** The people take turns, so each one's envelopes are spread over the whole store. */
function* aboutPeople(people: number, from: number, to: number): Generator<Buffer> {
  const { meta, ...model } = plain()
  const line = (index: number): string =>
    JSON.stringify({
      ...model,
      meta: { ...meta, message_id: randomUUID() },
      payload: randomBytes(1024).toString('base64'),
      attributes: { data_subject: `P${index % people}` },
    })
  for (let first = from; first < to; first += 1000)
    yield Buffer.from(Array.from({ length: 1000 }, (_, index) => line(first + index)).join('\n'))
}

/** `first` is the number of the first person to erase. */
async function erasureTimes(large: Rig, small: Rig, first = 0): Promise<Figure[]> {
  const timer = (rig: Rig, people: number): (() => Promise<number>) => {
    let person = first
    return async () => {
      const start = performance.now()
      const stored = await erase(rig, `P${person}`)
      if (stored !== ENVELOPES_EACH) throw new Error(`The erasure covered ${stored} envelopes.`)
      person += Math.floor(people / (ERASURES + 1))
      return performance.now() - start
    }
  }
  const people = LARGE / ENVELOPES_EACH
  const result = await compare(timer(large, people), timer(small, people / 10), ERASURES)
  const measure = `Erasing one of ${whole(people)} people among ${whole(LARGE)} envelopes, against a tenth of both`
  return [[measure, durations(result), 'at most 2', result.ratio <= 2]]
}

/** Both gateways have erased someone, because a gateway that has done so checks more for each envelope. */
export async function subjectRelay(): Promise<Figure[]> {
  const [named, unnamed] = [await (await Rig.receiver()).start(), await (await Rig.receiver()).start()]
  for (const rig of [named, unnamed]) await erase(rig, 'P0')
  let people = 0
  const aboutSomeone = (): Envelope => {
    const draft = { topic: 'trades.executed', payload: randomBytes(1024), sovereignty: POLICY }
    return stamp(stamp(createEnvelope({ ...draft, dataSubject: `acme:P${people++}` }), HUB, ACME), ACME, GLOBEX)
  }
  const result = await compare(
    () => relayRate(named, 5000, undefined, aboutSomeone),
    () => relayRate(unnamed, 5000),
    19,
  )
  return [['Relaying with a data subject, against none', rates(result), 'at least 0.9', result.ratio >= 0.9]]
}

/** Returns how many stored envelopes it has covered. */
async function erase({ url }: Rig, data_subject: string): Promise<number> {
  const body = JSON.stringify({ data_subject, force: true })
  return JSON.parse(String(await call(`${url}/admin/data-subjects/erase`, ADMIN, 'application/json', body))).stored
}
