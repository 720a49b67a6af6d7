import { setFlagsFromString } from 'node:v8'

/**
 * On a large machine V8 lets the heap grow to four times what is live before it collects. Under steady load that is a
 * hundred megabytes of garbage, kept for a few percent of speed.
 */
export function keepHeapSmall(): void {
  setFlagsFromString('--heap-growing-percent=150')
}

/** Relaying one envelope uses up Node's default pool of 8 KiB, and each new pool costs an allocation and a sweep. */
export function enlargeBufferPool(): void {
  Buffer.poolSize = 65_536
}
