// Settings of the JavaScript engine. They affect the whole process, so only commands change them, and the library does
// not.
import { constants, PerformanceObserver } from 'node:perf_hooks'
import { getHeapStatistics, setFlagsFromString } from 'node:v8'

/** How far the heap may grow between full collections, in bytes and as a percentage of what is live. */
const GROWTH = { bytes: 64 * 1_048_576, leastPercent: 40, mostPercent: 130 }

/**
 * On a large machine V8 lets the heap grow to four times what is live before it collects. V8 takes only a percentage as
 * its limit. A low one would collect a small heap too often, so this sets it again after each full collection.
 */
export function keepHeapSmall(): void {
  const limitGrowth = (): void => {
    const percent = Math.round((100 * GROWTH.bytes) / getHeapStatistics().used_heap_size)
    setFlagsFromString(`--heap-growing-percent=${Math.min(Math.max(percent, GROWTH.leastPercent), GROWTH.mostPercent)}`)
  }
  limitGrowth()
  new PerformanceObserver((list) => {
    const collections = list.getEntries() as { detail?: { kind: number } }[]
    if (collections.some(({ detail }) => detail?.kind === constants.NODE_PERFORMANCE_GC_MAJOR)) limitGrowth()
  }).observe({ type: 'gc' })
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
