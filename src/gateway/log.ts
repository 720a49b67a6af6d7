import { isoTime } from '../base/time.js'

/** Fields are identities, codes, counts and our own words. A payload, a secret or a peer's text never goes here. */
export type Log = (level: 'info' | 'warn' | 'error', event: string, fields?: Record<string, unknown>) => void

export function logLine(now: number, ...[level, event, fields]: Parameters<Log>): string {
  return JSON.stringify({ time: isoTime(now), level, event, ...fields })
}
