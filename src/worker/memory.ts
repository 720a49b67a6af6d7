// Objects of one class may share an isolate, and so its 128 MB. They divide a memory budget through this module.

/** A small part of the 128 MB, because the gateway holds several copies of the bytes that pass through it. */
export const MEMORY_BUDGET = 16 * 1_048_576

/** How many parts of files the isolate holds at once. */
export const PARTS_IN_MEMORY = 4

/** Room for the largest envelope on its way in, and for another on its way out. */
const MIN_BUDGET = 4 * 1_048_576

/** The platform does not report evictions. An object that is idle for this long is taken to hold no memory. */
const IDLE_MS = 60_000

const lastBusy = new Map<string, number>()

/** This object's share of the budget. */
export function budgetOf(object: string, now: number): number {
  lastBusy.delete(object)
  lastBusy.set(object, now)
  for (const [other, at] of lastBusy) {
    if (now - at < IDLE_MS) break
    lastBusy.delete(other)
  }
  return Math.max(MEMORY_BUDGET / lastBusy.size, MIN_BUDGET)
}
