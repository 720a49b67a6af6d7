// Limits the memory that the requests of all links hold together. Without a limit, a large envelope would be in memory
// once for each of its destinations.
import type { Clock } from '../../base/clock.js'

const BUDGET_BYTES = 16 * 1_048_576

/** A request of up to this size is not counted, and never waits. */
export const SMALL_REQUEST_BYTES = 65_536

/** A request is counted for at most this long, so that destinations which hang cannot block the others. */
const COUNTS_FOR_MS = 2000

export class InFlight {
  #bytes = 0
  readonly #waiting: (() => void)[] = []

  constructor(private readonly clock: Pick<Clock, 'after'>) {}

  get isFull(): boolean {
    return this.#bytes >= BUDGET_BYTES
  }

  /** Counts `bytes` against the budget until the request ends. */
  add(bytes: number, request: Promise<unknown>): void {
    if (bytes <= SMALL_REQUEST_BYTES) return
    let counted = bytes
    this.#bytes += counted
    const release = (): void => {
      cancel()
      this.#bytes -= counted
      counted = 0
      for (const wake of this.#waiting.splice(0)) wake()
    }
    const cancel = this.clock.after(COUNTS_FOR_MS, release)
    request.then(release, release)
  }

  /** Resolves when a request is no longer counted. Another request may have used the freed memory by then. */
  released(): Promise<void> {
    return new Promise((resolve) => this.#waiting.push(resolve))
  }
}
