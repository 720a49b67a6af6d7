// The verdicts, from the book alone.
import type { Book, Planned } from './book.js'

export interface Check {
  name: string
  /** What was examined, with its count. */
  among: string
  failures: string[]
}

/** Whether an envelope may rightly be missing at a party, or come late. In the soak run none may. */
export type Excuse = (number: number, party: string) => boolean

/** A link's wire counts as a destination, which also shows that the search for leaks sees what crosses it. */
export function lost({ envelopes, accepted, arrivals }: Book, isExcused?: Excuse): Check {
  const failures: string[] = []
  let count = 0
  for (const number of accepted) {
    for (const party of envelopes[number]?.due ?? []) {
      count++
      if (!arrivals.get(party)?.has(number) && !isExcused?.(number, party))
        failures.push(`${party} never got envelope ${number}`)
    }
  }
  return { name: 'lost', among: `${count} arrivals due at hubs and over links`, failures }
}

export function streamOfTopic({ topic, publisher }: Planned): string {
  return `${topic} from ${publisher}`
}

/** Only hubs are judged, since a link has several batches on the wire at once. */
export function reordered<Envelope extends Planned>(
  { envelopes, arrivals }: Pick<Book<Envelope>, 'envelopes' | 'arrivals'>,
  hubs: string[],
  isExcused?: Excuse,
  streamOf: (envelope: Envelope, hub: string) => string = streamOfTopic,
): Check {
  const failures: string[] = []
  let count = 0
  for (const hub of hubs) {
    const newest = new Map<string, number>()
    for (const number of arrivals.get(hub) ?? []) {
      const envelope = envelopes[number]
      if (!envelope) continue
      count++
      const stream = streamOf(envelope, hub)
      const before = newest.get(stream) ?? -1
      if (number > before) newest.set(stream, number)
      else if (!isExcused?.(number, hub)) failures.push(`${hub} got envelope ${number} after ${before}, on ${stream}`)
    }
  }
  return { name: 'reordered', among: `${count} first arrivals at hubs`, failures }
}

export function leaked({ envelopes, accepted, arrivals }: Book): Check {
  const failures = [...arrivals].flatMap(([party, numbers]) =>
    [...numbers]
      .filter((number) => !envelopes[number]?.due.includes(party))
      .map((number) => {
        const policy = envelopes[number]?.policy
        if (!policy) return `${party} got a payload that nobody published`
        return `${party} got envelope ${number}, which is ${Object.values(policy).join(', ')} and not for it`
      }),
  )
  const count = [...accepted].reduce((sum, number) => sum + (envelopes[number]?.barred.length ?? 0), 0)
  return { name: 'leaked', among: `${count} releases that policy bars`, failures }
}

export function copied({ copies }: Book, bytesSearched: number): Check {
  const failures = [...copies].flatMap(([place, numbers]) =>
    [...numbers].map((number) => `${place} holds the payload of envelope ${number}`),
  )
  const among = `${Math.round(bytesSearched / 1e6)} MB of logs, exports and the database`
  return { name: 'readable payloads', among, failures }
}
