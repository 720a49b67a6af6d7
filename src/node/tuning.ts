// Settings of the JavaScript engine. They affect the whole process, so only commands change them, and the library does
// not.
import { setFlagsFromString } from 'node:v8'

/**
 * On a large machine V8 lets the heap grow to four times what is live before it collects. Under steady load that is a
 * hundred megabytes of garbage, kept for a few percent of speed.
 */
export function keepHeapSmall(): void {
  setFlagsFromString('--heap-growing-percent=130')
}

/** Relaying one envelope uses up Node's default pool of 8 KiB, and each new pool costs an allocation and a sweep. */
export function enlargeBufferPool(): void {
  Buffer.poolSize = 65_536
}

/**
 * A call runs several hundred functions once each, so Node 20 would leave them unoptimised for many thousands of calls.
 * Later releases have a quicker compiler for such code, and lack this flag.
 */
export function optimiseSooner(): void {
  if (process.versions.node.startsWith('20.')) setFlagsFromString('--interrupt-budget=8000')
}
