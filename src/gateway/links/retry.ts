// How long to wait after a failure.
import { Refusal } from '../../base/refusal.js'
import { MAX_BACKOFF_MS } from '../../client/http.js'
import type { Report } from './connector.js'

/** The milliseconds that a failure's `Retry-After` asks for. */
export function waitAskedIn({ failure }: Pick<Report, 'failure'>): number {
  return failure instanceof Refusal ? (failure.retryAfter ?? 0) * 1000 : 0
}

/** The wait grows with the length of the outage. Jitter keeps senders from all retrying at the same moment. */
export function backoffAfter(outageMs: number): number {
  return Math.min(Math.max(outageMs * 0.6, 160), MAX_BACKOFF_MS) * (0.5 + Math.random() / 2)
}
