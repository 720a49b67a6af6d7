// Limits how fast a peer can make the gateway write entries that carry no envelope.
import type { Clock } from '../base/clock.js'

/** The size of a peer's token bucket, in seconds of its rate. */
const BURST_SECONDS = 10

export class Allowances {
  readonly #byPeer = new Map<string, { left: number; at: number }>()

  constructor(private readonly clock: Clock) {}

  /** The peer's remaining allowance. Decrement `left` to use some of it. */
  of(peer: string, perSecond: number): { left: number } {
    const most = Math.max(perSecond * BURST_SECONDS, 1)
    const now = this.clock.now()
    const { left, at } = this.#byPeer.get(peer) ?? { left: most, at: now }
    const allowance = { left: Math.min(most, left + (Math.max(now - at, 0) / 1000) * perSecond), at: now }
    this.#byPeer.set(peer, allowance)
    return allowance
  }
}
