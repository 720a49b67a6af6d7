/** How far two honest clocks may disagree. */
export const SKEW_MS = 300_000

const RFC_3339 = /^\d{4}-\d\d-\d\dT([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)$/

/** Milliseconds since 1970 of an RFC 3339 time, or NaN. `Date.parse` alone would take 30 February. */
export function parseTime(text: string): number {
  if (!RFC_3339.test(text)) return Number.NaN
  const day = Number(text.slice(8, 10))
  // The calendar repeats every 400 years, and Date.UTC misreads years below 100.
  if (
    day > 28 &&
    new Date(Date.UTC(Number(text.slice(0, 4)) + 400, Number(text.slice(5, 7)) - 1, day)).getUTCDate() !== day
  )
    return Number.NaN
  return Date.parse(text)
}

/** Whether a time is written exactly as stamps, receipts and the ledger write it. */
export function isExactTime(text: string): boolean {
  return text.length === 24 && text.endsWith('Z') && !Number.isNaN(parseTime(text))
}

const latest = { ms: Number.NaN, text: '' }

/** A commit writes the same time into every stamp and entry, so the last result is cached. */
export function isoTime(ms: number): string {
  if (ms !== latest.ms) Object.assign(latest, { text: new Date(ms).toISOString(), ms })
  return latest.text
}

export function isoTimeIfAny(ms: number | undefined): string | undefined {
  return ms === undefined ? undefined : isoTime(ms)
}

/** A time in milliseconds, as an envelope writes it. */
export function nanoseconds(time: number): string {
  return `${time}000000`
}

/** A duration in the largest unit of which it has at least two. A negative duration counts as zero. */
export function roughly(seconds: number): [count: number, unit: string] {
  const [unit, size] =
    seconds < 120 ? ['s', 1] : seconds < 7200 ? ['min', 60] : seconds < 172_800 ? ['h', 3600] : ['d', 86_400]
  return [Math.max(Math.round(seconds / size), 0), unit]
}
