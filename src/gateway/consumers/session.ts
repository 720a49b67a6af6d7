// What a runtime's socket must offer, and what is known about each subscriber.
import type { Bearer } from '../../chain/jwt.js'

/** Sockets are probed once a round, and one that has been silent for longer than a round is dead. */
export const HEARTBEAT_ROUND_MS = 25_000

export interface Socket {
  /** Sockets that are sent the same page get the same array, so a runtime may encode it once. */
  send(frames: readonly string[]): void
  close(code: number, reason: string): void
  /** Ends the connection at once, without flushing what the subscriber has not read. */
  abort(): void
  /** The bytes waiting in our memory. Where that cannot be known, all unacknowledged bytes count. */
  buffered?(): number
  /** Sends a heartbeat. */
  probe(): void
  /**
   * Milliseconds since the subscriber was last heard from, or undefined if this socket sends no heartbeats.
   */
  silentFor(): number | undefined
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
  /** The socket started after `start`. `position` is the last position that was read for it. */
  start: number
  position: number
  /** Set once a hub's socket has opened its range: the epoch of this host's open ranges at that time. */
  epoch?: number
  /** Where the backlog ends, until the `live` frame has been sent. */
  backlogEnd?: number
  /** Envelopes skipped since the last frame. */
  gap: number
  /** The position and the size of each unacknowledged envelope, in the order of sending. */
  positions: number[]
  sizes: number[]
  unackedBytes: number
  /**
   * When the subscriber last read or acknowledged something, or was last sent something while it had nothing
   * outstanding.
   */
  progressAt: number
  /** Whether it only looks. Its acks open its window and record nothing, and it gets no calls and no notices. */
  peeks?: boolean
  takesCalls?: boolean
  /** What it can do and, for a partner that pulls, the token of its store. */
  features?: string[]
  store?: string
  /** Whether it has said that it answers the notices of erased envelopes, and those of erased data subjects. */
  hearsErasures?: boolean
  hearsSubjects?: boolean
  /** Whether it has ever acknowledged. */
  proven?: boolean
  /** Whether it is a gateway that has acknowledged something without a receipt. */
  owesReceipt?: boolean
  /** How far it has acknowledged envelopes that earlier sockets were sent. */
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
