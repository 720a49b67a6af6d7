import type { Session, Socket } from '../consumers/session.js'

/** The most that one socket is sent at a time. */
export const PAGE = { count: 256, bytes: 1_048_576 }

/**
 * The memory budget of all sockets. While less than half is used, every socket reads at full speed. Above that, each
 * gets an equal share, and the last quarter is reserved for sockets that have acknowledged before. The same thresholds
 * apply to each peer, on half of the budget.
 */
export class Budget {
  readonly #byPeer = new Map<string, number>()
  #total = 0

  constructor(
    private readonly size: number,
    private readonly sessions: Map<Socket, Session>,
  ) {
    for (const [socket, session] of sessions) this.charge(session.bearer?.id ?? '', heldBy(socket, session))
  }

  get isSpent(): boolean {
    return this.#total >= this.size * 0.75
  }

  charge(peer: string, bytes: number): void {
    this.#total += bytes
    this.#byPeer.set(peer, (this.#byPeer.get(peer) ?? 0) + bytes)
  }

  allowance(socket: Socket, session: Session, peer: string): number {
    const used = Math.max(this.#total, 2 * (this.#byPeer.get(peer) ?? 0)) / this.size
    if (used < 0.5) return PAGE.bytes
    if (used >= (session.proven ? 1 : 0.75)) return 0
    const share = Math.ceil(this.size / 8 / this.sessions.size)
    return heldBy(socket, session) < share ? Math.min(share, PAGE.bytes) : 0
  }
}

export function heldBy(socket: Socket, session: Session): number {
  return socket.buffered?.() ?? session.unackedBytes
}
