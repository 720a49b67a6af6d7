// Objects of one class may share an isolate, and so its 128 MB. This module is what they have in common.

/** A small part of that, since bytes are held as several copies on their way through. */
export const MEMORY_BUDGET = 16 * 1_048_576

/** Room for the largest envelope on its way in, and for another on its way out. */
const LEAST_BUDGET = 4 * 1_048_576

/** Nothing tells of an object's eviction. One that is idle for this long holds nothing. */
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
  return Math.max(MEMORY_BUDGET / lastBusy.size, LEAST_BUDGET)
}
