// The retry policy for everything that a gateway sends to a peer.
import { Refusal } from '../../base/refusal.js'
import { MAX_BACKOFF_MS } from '../../client/http.js'

/** The shortest and the longest delay before a retry, by what is retried. */
export const RETRY_MS = {
  call: { least: 250, most: 250 },
  notice: { least: 500, most: 60_000 },
  envelope: { least: 100, most: MAX_BACKOFF_MS },
  upkeep: { least: 1000, most: 60_000 },
  /** An envelope that a queue's worker has failed on. */
  work: { least: 1000, most: 300_000 },
  /** Envelopes that the peer has refused for a cause that can be fixed. */
  parked: { least: 2000, most: 60_000 },
  /** A swap of signed documents that has failed, or after which the two sides may still differ. */
  documents: { least: 5000, most: 300_000 },
  /** Items that wait for a change at the peer, such as an upgrade, which the gateway may not hear of. */
  awaitingPeer: { least: 3_600_000, most: 3_600_000 },
}

/** The delay grows with the length of the failure. Jitter keeps senders from all retrying at the same moment. */
export function retryDelay(kind: keyof typeof RETRY_MS, failingMs = 0): number {
  const { least, most } = RETRY_MS[kind]
  return Math.min(Math.max(failingMs * (0.4 + Math.random() / 10), least), most)
}

/** Where attempts are counted, the delay doubles with each, so that a brief outage does not use them all up. */
export function delayAfterAttempts(attempts: number): number {
  const { least, most } = RETRY_MS.work
  return Math.min(least * 2 ** (attempts - 1), most)
}

/** The milliseconds that a failure's `Retry-After` asks for. */
export function retryAfterOf(failure: unknown): number {
  return failure instanceof Refusal ? (failure.retryAfter ?? 0) * 1000 : 0
}
