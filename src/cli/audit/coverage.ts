// For which times a gateway's whole ledger is at hand. Only there does the lack of an entry prove anything.

import { isoTime } from '../../base/time.js'
import type { Opening } from '../../evidence/export.js'
import type { Period } from '../../gateway/export.js'
import type { Part } from './casebook.js'

/** From the ledger's first entry. */
export const BEGINNING = -1

/** No two organisations export at the same moment. */
const EXPORTS_APART_MS = 3_600_000

export type Span = [since: number, until: number]

export interface Coverage {
  gateway: string
  spans: Span[]
  missingShards: number[]
}

export function coverageOf(parts: Part[]): Coverage[] {
  const ledgers = parts.flatMap(({ ledger }) =>
    ledger?.opening ? [{ ...ledger.opening, sound: ledger.soundHead !== undefined }] : [],
  )
  return [...new Set(ledgers.map(({ gateway }) => gateway))].map((gateway) => {
    const own = ledgers.filter((ledger) => ledger.gateway === gateway)
    const shards = Array.from({ length: Math.max(...own.map((ledger) => ledger.shards)) }, (_, shard) => shard)
    const spansOf = (shard: number): Span[] =>
      union(own.filter((ledger) => ledger.shard === shard && ledger.sound).map(spanOf))
    // A shard that is given only for some other period is missing from this one.
    const overlaps = (a: Opening, b: Opening): boolean => spanOf(a)[0] <= spanOf(b)[1] && spanOf(b)[0] <= spanOf(a)[1]
    const isMissing = (shard: number): boolean =>
      own.some(
        (a) => a.shard !== shard && !own.some((b) => b.shard === shard && (overlaps(a, b) || a.since === b.since)),
      )
    return { gateway, spans: shards.map(spansOf).reduce(intersection), missingShards: shards.filter(isMissing) }
  })
}

/**
 * What the evidence is silent on, in sentences: a sender whose ledger is absent, and stretches of the period that a
 * ledger lacks. Without a period of its own, that is all that any ledger covers.
 */
export function gapsIn(parts: Part[], coverage: Coverage[], period: Period): string[] {
  const ledgers = parts.flatMap(({ ledger }) => ledger ?? [])
  const absent = new Set(
    ledgers.flatMap(({ senders }) => [...senders]).filter((id) => !coverage.some(({ gateway }) => gateway === id)),
  )
  const spans = coverage.flatMap((each) => each.spans)
  const newest = Math.max(...ledgers.map(({ head }) => (head ? Date.parse(head.at) : 0)))
  const since = period.since ?? Math.min(...spans.map((span) => span[0]))
  const until = Math.min(period.until ?? Math.max(...spans.map((span) => span[1])), newest)
  const holes = coverage.flatMap(({ gateway, spans: own }) => {
    const edges = [since, ...intersection(own, [[since, until]]).flat(), until]
    return edges.flatMap((from, index) => {
      const to = edges[index + 1] ?? from
      const allowed = to === until && index > 0 ? EXPORTS_APART_MS : 0
      return index % 2 === 0 && to - from > allowed
        ? [`The ledger of ${gateway} is missing from ${when(from)} to ${when(to)}.`]
        : []
    })
  })
  return [
    ...[...absent].map((id) => `The ledger of ${id} was not given, so what it sent and nobody took is unknown.`),
    ...holes,
  ]
}

export function when(time: number): string {
  return time === BEGINNING ? 'its start' : `${isoTime(time).slice(0, 19).replace('T', ' ')} UTC`
}

function spanOf({ since, until }: Opening): Span {
  return [since === undefined ? BEGINNING : Date.parse(since), Date.parse(until)]
}

function union(spans: Span[]): Span[] {
  const merged: Span[] = []
  for (const [since, until] of spans.toSorted((a, b) => a[0] - b[0])) {
    const last = merged.at(-1)
    if (last && since <= last[1]) last[1] = Math.max(last[1], until)
    else merged.push([since, until])
  }
  return merged
}

function intersection(left: Span[], right: Span[]): Span[] {
  return left
    .flatMap((a) => right.map((b): Span => [Math.max(a[0], b[0]), Math.min(a[1], b[1])]))
    .filter(([since, until]) => since < until)
}
