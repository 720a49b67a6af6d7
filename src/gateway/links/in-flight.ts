// The memory that all links' calls hold, which a large envelope for many destinations would otherwise multiply.
import type { Clock } from '../../base/clock.js'

const BUDGET_BYTES = 16 * 1_048_576

/** A call of up to this size is not counted, and never waits. */
export const SMALL_CALL_BYTES = 65_536

/** A call counts for no longer than this, so that destinations which hang cannot keep the room from the others. */
const COUNTS_FOR_MS = 2000

export class InFlight {
  #bytes = 0
  readonly #waiting: (() => void)[] = []

  constructor(private readonly clock: Pick<Clock, 'after'>) {}

  get isFull(): boolean {
    return this.#bytes >= BUDGET_BYTES
  }

  /** Counts `bytes` until the call ends. */
  add(bytes: number, call: Promise<unknown>): void {
    if (bytes <= SMALL_CALL_BYTES) return
    let counted = bytes
    this.#bytes += counted
    const release = (): void => {
      cancel()
      this.#bytes -= counted
      counted = 0
      for (const wake of this.#waiting.splice(0)) wake()
    }
    const cancel = this.clock.after(COUNTS_FOR_MS, release)
    call.then(release, release)
  }

  /** Resolves when a call has stopped counting. Another may have taken its room by then. */
  released(): Promise<void> {
    return new Promise((resolve) => this.#waiting.push(resolve))
  }
}
