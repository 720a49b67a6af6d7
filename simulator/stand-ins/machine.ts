// The small parts of a real machine that a simulated one does without.
import { type Clock, systemClock } from '../../src/base/clock.js'
import type { Operator } from '../../src/evidence/operator.js'

export { copyIdOf, copyIdOfFile } from '../../src/node/copy-id.js'
export { ROOMY_BYTES, sizeOf, WAL_BYTES } from '../../src/node/reserve.js'
export { loadedFrom } from '../../src/node/watch.js'

export function machineClock(): Clock {
  return systemClock
}

/** A seed must give the same ledgers, whoever runs it. */
export function systemUser(): Operator {
  return { name: 'stampgate', via: 'unauthenticated' }
}

/** The real file system knows nothing of simulated time, and nobody overwrites a file in place here. */
export function changeTimeOf(): number {
  return 0
}

/** There is always room here. `Disk` decides when a store is full. */
export class Reserve {
  readonly available = 2 ** 40
  tend(): void {}
  release(): void {}
  hasRoom(): boolean {
    return true
  }
}

/** With no second core, the verifier checks every signature itself. */
export class SignatureThread {
  async check(): Promise<boolean[]> {
    return []
  }
  async stop(): Promise<void> {}
}

/** Files are not watched. The simulated operator asks for each reload. */
export function watch(): { stop(): void } {
  return { stop: () => undefined }
}
