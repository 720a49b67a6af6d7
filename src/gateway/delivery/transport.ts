// How a link transmits envelopes, and how it reports what the peer answered.
import type { Outgoing } from './feed.js'
import type { Settlement } from './settle.js'

/**
 * The outcome of a batch. Envelopes that no settlement covers are sent again: after a backoff if there is a `failure`,
 * and otherwise at once.
 */
export interface Report {
  settlements: Settlement[]
  failure?: unknown
  /** Set if this envelope, and not an outage, may have caused the failure. */
  suspect?: Suspicion
  /** The peer got the envelope, failed, and did not ask for a wait. Such a failure counts towards `maxAttempts`. */
  isFailedAttempt?: boolean
  /** Set once the failure has been counted: how long the envelope waits for its next attempt. */
  pauseMs?: number
  /** The batch never reached the peer, so the peer cannot commit the later batches that are in flight. */
  cutOff?: boolean
}

export function refusedAs(code: string, { position }: Outgoing): Report {
  return { settlements: [{ delivered: [], refused: [[position, code]] }] }
}

export interface Suspicion {
  /** The envelope is parked with this code if the peer accepts a later envelope. */
  code: string
  /** The usual cause of such a failure. If it is the peer, later envelopes are tried much later and more rarely. */
  likely: 'envelope' | 'peer'
}

/** Hands envelopes to a peer. */
export interface EnvelopeSink {
  /**
   * `count` and `bytes` limit a batch. `depth` is how many batches may be in flight without losing their order. With
   * `lanes` above 1, that many partition keys or topics are sent concurrently, each one envelope at a time.
   */
  capacity: { count: number; bytes: number; depth: number; lanes?: number }
  /** The longest `Retry-After` that is honoured. */
  patienceMs: number
  /** An envelope is parked after this many failed attempts. Only for a sink whose batches have one envelope. */
  maxAttempts?: number
  /** Resolves once the peer's location is confirmed. Called before content is read, and periodically when idle. */
  greet?(signal: AbortSignal): Promise<void>
  /**
   * `follows` says that the previous batch is still in flight, and the peer must commit that batch first. If this
   * throws, no envelope is settled.
   */
  send(items: Outgoing[], follows: boolean, signal: AbortSignal): Promise<Report>
}
