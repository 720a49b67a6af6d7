// What a runtime's socket must offer, and what is known about each subscriber.
import type { Bearer } from '../../chain/jwt.js'

/** Sockets are probed once a round, and one that has been silent for longer than a round is dead. */
export const HEARTBEAT_ROUND_MS = 25_000

export interface Socket {
  /** Sockets that are sent the same page get the same array, so a runtime may encode it once. */
  send(frames: readonly string[]): void
  close(code: number, reason: string): void
  /** Ends it without waiting for what it has not read. */
  abort(): void
  /** The bytes waiting in our memory. Where that cannot be known, all unacknowledged bytes count. */
  buffered?(): number
  /** Asks for a sign of life. */
  probe(): void
  /** Milliseconds since the last came, or 0 if this socket cannot be expected to give any. */
  silentFor(): number
  /** Keeps the session for after hibernation. */
  save?(session: Session): void
}

/** Plain data, under the 16 KiB that a hibernating socket may carry. */
export interface Session {
  /** The request's query, until the subscriber has authenticated. */
  search: string
  openedAt: number
  bearer?: Bearer
  topics?: string[]
  name?: string
  /** The position that it began after, and the last that was read for it. */
  start: number
  position: number
  /** Where the backlog ends, until the `live` frame has been sent. */
  backlogEnd?: number
  /** Envelopes skipped since the last frame. */
  gap: number
  /** The position and the size of each unacknowledged envelope, in the order of sending. */
  positions: number[]
  sizes: number[]
  unackedBytes: number
  /** When it last took something off our hands, or was last given something with none waiting. */
  progressAt: number
  takesCalls?: boolean
  /** For a partner that pulls: what it can do, and the token of its store. */
  features?: string[]
  store?: string
  /** Whether it has said that it answers notices of erasure. */
  hearsErasures?: boolean
  /** Whether it has ever acknowledged. */
  proven?: boolean
  /** Whether it is a gateway that has acknowledged something without a receipt. */
  owesReceipt?: boolean
  /** How far it has acknowledged for earlier sockets. */
  caughtUpTo?: number
}

export function newSession(search: string, now: number): Session {
  return {
    search,
    openedAt: now,
    start: 0,
    position: 0,
    gap: 0,
    positions: [],
    sizes: [],
    unackedBytes: 0,
    progressAt: now,
  }
}
