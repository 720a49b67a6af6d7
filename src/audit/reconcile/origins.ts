// Two publishers can sign the same header, so one digest can name two envelopes. This splits a digest's facts by
// envelope.
import { type Arrival, type Ask, type Fact, isArrival } from '../read/facts.js'

export interface EnvelopeFacts {
  facts: Fact[]
  /** Another envelope has the same digest. */
  sharesDigest?: boolean
  /** Some of the facts name only the digest, and may be about the other envelope. */
  isAmbiguous?: boolean
}

export function splitByOrigin(facts: Fact[]): EnvelopeFacts[] {
  const origins = [...new Set(facts.flatMap((fact) => originOf(fact) ?? []))]
  if (origins.length < 2) return [{ facts }]
  const placed = facts.map((fact) => ({ fact, candidates: candidatesFor(fact, origins, facts) }))
  return origins.map((origin) => {
    const own = placed.filter(({ candidates }) => candidates.includes(origin))
    return {
      facts: own.map(({ fact }) => fact),
      sharesDigest: true,
      isAmbiguous: own.some(({ fact, candidates }) => candidates.length > 1 && !holdsForAll(fact, candidates, facts)),
    }
  })
}

function originOf(fact: Fact): string | undefined {
  if (isArrival(fact)) return fact.authentic ? fact.stamps[0]?.identity : undefined
  return 'origin' in fact ? fact.origin : undefined
}

/** The origins of the envelopes that a fact may be about, going by the admissions and requests around it. */
function candidatesFor(fact: Fact, origins: string[], facts: Fact[]): string[] {
  const stated = originOf(fact)
  if (stated) return [stated]
  if (fact.type === 'derivative' || isArrival(fact)) return origins.slice(0, 1)
  const own = facts.filter((other) => 'gateway' in other && other.gateway === fact.gateway)
  const taken = own.filter(isArrival).filter(({ type, at }) => type !== 'refused' && at <= fact.at)
  const asks = own.filter((other): other is Ask => other.type === 'erasure-asked' && other.at <= fact.at)
  const releasing = (isIt: (release: Arrival['releases'][number]) => boolean): Arrival[] =>
    taken.filter(({ releases }) => releases.some(isIt))

  let clues: Fact[] = taken
  // The release may be older than the sender's export. The issuer's own admission then shows what its receipt is for.
  if (fact.type === 'answer')
    clues = [
      ...releasing(({ stamp }) => stamp.signature === fact.signature),
      ...facts
        .filter(isArrival)
        .filter(({ gateway, stamps }) => gateway === fact.issuer && stamps.at(-1)?.signature === fact.signature),
    ]
  else if (fact.type === 'erasure-asked')
    clues = taken.filter(
      ({ stamps }) => fact.by === fact.gateway || stamps.some(({ identity }) => identity === fact.by),
    )
  else if (fact.type.startsWith('erasure-') && asks.some(originOf)) clues = asks
  else if ('to' in fact) clues = releasing(({ to }) => to === fact.to)
  const candidates = origins.filter((origin) => clues.some((clue) => originOf(clue) === origin))
  return candidates.length > 0 ? candidates : origins
}

/**
 * Whether a fact is true of all candidates. A confirmation covers every envelope that was asked about, and a fetch
 * changes no outcome. Deliveries cover all candidates if there are at least as many deliveries as candidates.
 */
function holdsForAll(fact: Fact, candidates: string[], facts: Fact[]): boolean {
  if (fact.type !== 'delivered') return fact.type === 'erasure-confirmed' || fact.type === 'fetched'
  const same = facts.filter(
    (other) => other.type === 'delivered' && other.gateway === fact.gateway && other.to === fact.to,
  )
  return same.length >= candidates.length
}
