import { isoTime } from '../base/time.js'

/** Fields hold identities, codes, counts and the gateway's own text. Never log a payload, a secret or a peer's text. */
export type Log = (level: 'info' | 'warn' | 'error', event: string, fields?: Record<string, unknown>) => void

export function logLine(now: number, ...[level, event, fields]: Parameters<Log>): string {
  return JSON.stringify({ time: isoTime(now), level, event, ...fields })
}
