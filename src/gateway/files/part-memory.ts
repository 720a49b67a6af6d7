// Bounds how many parts one process holds in memory, for all transfers together.

import type { Clock } from '../../base/clock.js'
import { wait } from '../../base/clock.js'
import { STALL_MS } from './room.js'

const POLL_MS = 10

/** Workers drop a cancelled request without running its `finally`, so a share also ends when it has been idle this long. */
const IDLE_MS = 2 * STALL_MS

export interface Share {
  flow: string
  /** By `Clock.elapsed`. Its holder sets it whenever bytes move. */
  activeAt: number
}

export class PartMemory {
  readonly #shares = new Set<Share>()

  constructor(
    private readonly clock: Clock,
    readonly most: number,
  ) {}

  /**
   * A flow is one direction to or from one peer. Its first part never waits, so that a slow peer delays only itself, and two
   * gateways whose memory is full of parts for each other still take each other's.
   */
  async with<T>(flow: string, work: (share: Share) => Promise<T>): Promise<T> {
    const { clock } = this
    // It polls, because on Workers one request cannot count on being woken by another.
    while (this.#isFullFor(flow)) await wait(clock, POLL_MS)
    const share = { flow, activeAt: clock.elapsed() }
    this.#shares.add(share)
    try {
      return await work(share)
    } finally {
      this.#shares.delete(share)
    }
  }

  #isFullFor(flow: string): boolean {
    for (const share of this.#shares) if (this.clock.elapsed() - share.activeAt > IDLE_MS) this.#shares.delete(share)
    return this.#shares.size >= this.most && [...this.#shares].some((share) => share.flow === flow)
  }
}
