import { setFlagsFromString } from 'node:v8'

/**
 * On a large machine V8 lets the heap grow to four times what is live before it collects. Under steady load that is a
 * hundred megabytes of garbage, kept for a few percent of speed.
 */
export function keepHeapSmall(): void {
  setFlagsFromString('--heap-growing-percent=150')
}
