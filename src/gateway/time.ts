// What the rest of the gateway may ask about the time. The clock may be wrong, and `clock/` deals with that.
import { Refusal } from '../base/refusal.js'
import { isoTime, SKEW_MS } from '../base/time.js'

export interface TrustedTime {
  /** Why nothing may be dated, sent or erased by the clock, if it is in doubt. */
  readonly doubt: Refusal | undefined
  /** Resolves with the clock's time once it is safe to use. Throws while the clock is in doubt. */
  now(): Promise<number>
  /** The time to judge expiry by. It is the ledger's time, unless that is far ahead of the clock. */
  ledgerTime(clockTime: number): number
  /** Whether a stamp of this date lies in the future, because the ledger's time has been set back since. */
  isPostdated(at: number): boolean
  /** A reader at time `now` has skipped items up to `position`. They are queued again if that time proves wrong. */
  noteSkipped(peer: string, position: number, now: number): Promise<void> | undefined
}

/** Throws if the ledger's time is so far ahead of the clock that peers would refuse a stamp made now. */
export function checkStampTime(ledgerTime: number, clockTime: number): void {
  if (ledgerTime <= clockTime + SKEW_MS) return
  throw new Refusal(
    'clock-behind',
    `The gateway's clock reads ${isoTime(clockTime)}, over 300 s behind its ledger at ${isoTime(ledgerTime)}. Set it right, or if it is right run \`stampgate clock confirm\`.`,
    { retryAfter: 5 },
  )
}

/** The status shows a loss for long enough to outlast a weekend. */
const SHOWN_MS = 3 * 86_400_000

export function ifRecent<T extends { at: number }>(event: T | undefined, now: number): T[] {
  return event && now - event.at < SHOWN_MS ? [event] : []
}
