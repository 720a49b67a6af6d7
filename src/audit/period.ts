import { isoTime } from '../base/time.js'

/** A time range in milliseconds. It includes `since` and excludes `until`. */
export interface Period {
  since: number
  until: number
}

/** How long content may remain stored after its erasure is due. */
export const GRACE_MS = 60_000

export const ALL_TIME: Period = { since: Number.NEGATIVE_INFINITY, until: Number.POSITIVE_INFINITY }

export function isWithin(at: number, { since, until }: Period): boolean {
  return since <= at && at < until
}

/** Whether any moment from `first` through `last` is in the period. */
export function touches(first: number, last: number, { since, until }: Period): boolean {
  return first < until && since <= last
}

export function isEmpty({ since, until }: Period): boolean {
  return since >= until
}

/** Whether the period has an end and is not empty. Only such a period is shown to the reader. */
export function hasEnd(period: Period): boolean {
  return Number.isFinite(period.until) && !isEmpty(period)
}

/** The times that are in both lists. */
export function intersection(left: Period[], right: Period[]): Period[] {
  return left
    .flatMap((a) => right.map((b) => ({ since: Math.max(a.since, b.since), until: Math.min(a.until, b.until) })))
    .filter((period) => !isEmpty(period))
    .sort((a, b) => a.since - b.since)
}

/** The parts of `period` that no member of `covered` includes. */
export function gapsIn(period: Period, covered: Period[]): Period[] {
  const gaps: Period[] = []
  let since = period.since
  for (const each of intersection(covered, [period])) {
    gaps.push({ since, until: each.since })
    since = Math.max(since, each.until)
  }
  return [...gaps, { since, until: period.until }].filter((gap) => !isEmpty(gap))
}

export function timeInWords(at: number): string {
  return `${isoTime(at).slice(0, 19).replace('T', ' ')} UTC`
}

export function periodInWords({ since, until }: Period): string {
  const end = Number.isFinite(until) ? `to ${timeInWords(until)}` : 'on'
  return `from ${Number.isFinite(since) ? timeInWords(since) : 'the start'} ${end}`
}
