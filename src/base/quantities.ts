// Parses durations and sizes as people type them. Ambiguous text is refused.
import { quote } from './refusal.js'

const SECONDS = { s: 1, m: 60, min: 60, h: 3600, d: 86_400, w: 604_800 }
const BYTES = { b: 1, kb: 1e3, mb: 1e6, gb: 1e9, tb: 1e12, kib: 2 ** 10, mib: 2 ** 20, gib: 2 ** 30, tib: 2 ** 40 }
const SPOKEN = { day: 86_400, hour: 3600, minute: 60 }

/** A number, or what is wrong with the text, as the end of a sentence. */
export type Measured = number | string

/** `"7d"` in seconds. `bareSeconds` is for a setting whose unit is known to be seconds, such as a ttl. */
export function parseDuration(text: string, bareSeconds = false): Measured {
  const [amount, unit] = split(text)
  if (unit === 'M')
    return `is ${quote(text)}, which could be minutes or months. Write ${amount}m for minutes, or a number of days such as 180d.`
  if (unit === '' && !bareSeconds && Number(amount) !== 0)
    return `is ${amount}, with no unit. Write ${amount}s, ${amount}m, ${amount}h or ${amount}d.`
  return measure(amount, unit, SECONDS) ?? 'must be a duration such as "90s", "15m", "12h" or "7d".'
}

/** `"500MB"` in bytes. A bare number is bytes. */
export function parseSize(text: string): Measured {
  const [amount, unit] = split(text)
  if (/^[KMGT]i?b$/.test(unit ?? ''))
    return `is ${quote(text)}, which could be bits or bytes. For bytes, write ${amount}${unit?.slice(0, -1)}B.`
  return measure(amount, unit, BYTES) ?? 'must be a size such as "500MB" or "16GiB".'
}

/** In words, such as `6 minutes`, to show what was understood. */
export function describeDuration(seconds: number): string {
  const [unit, size] = Object.entries(SPOKEN).find(([, each]) => seconds > 0 && seconds % each === 0) ?? ['second', 1]
  return `${seconds / size} ${unit}${seconds === size ? '' : 's'}`
}

function split(text: string): [amount?: string, unit?: string] {
  const [, amount, unit] = /^(\d{1,15}(?:\.\d+)?) ?([a-z]*)$/i.exec(text.trim()) ?? []
  return [amount, unit]
}

function measure(amount = '', unit: string | undefined, units: Record<string, number>): Measured | undefined {
  const size = unit === '' ? 1 : Object.entries(units).find(([name]) => name === unit?.toLowerCase())?.[1]
  if (size === undefined) return undefined
  if (/^[1-9]\d{0,2}\.\d{3}$/.test(amount))
    return `has ${amount}, in which the dot could mark thousands or a fraction. Write ${amount.replace('.', '')}, or use a smaller unit.`
  // 1.1 × 3600 is not a whole number in floating point.
  return Number((Number(amount) * size).toFixed(3))
}
