// What the status says of a hub's work queues.

import { groupBy, sum } from '../../base/collections.js'
import { isoTime } from '../../base/time.js'
import { addTo } from '../../store/state.js'
import type { QueueState } from '../../store/work.js'

/** A queue that nobody has pulled for this long counts as abandoned. */
const ABANDONED_MS = 3_600_000

export interface QueueStatus {
  name: string
  topics: string[]
  max_attempts: number
  /** The envelopes that are neither acknowledged nor parked, including those that are leased. */
  depth: number
  oldest_age_seconds: number
  leases: number
  parked: number
  parked_by_code: Record<string, number>
  /** While a queue is empty, this may be up to ten minutes early. */
  last_pull: string
  abandoned?: true
}

export type ShardQueue = QueueState & { oldestQueuedAt?: number }

/** Adds up the parts that the shards have of each queue. */
export function queueStatuses(parts: ShardQueue[], now: number): QueueStatus[] {
  const byName = groupBy(parts, ({ name }) => name)
  return [...byName].flatMap(([name, all]) => {
    if (name === undefined) return []
    const [{ topics, maxAttempts }] = all as [ShardQueue]
    const pulledAt = Math.max(...all.map((part) => part.pulledAt))
    const leases = sum(all.map((part) => part.leases))
    const parked = addUp(all.map((part) => part.parked))
    return {
      name,
      topics,
      max_attempts: maxAttempts,
      depth: sum(all.map(({ queued }) => queued)),
      oldest_age_seconds: Math.max(0, ...all.map(({ oldestQueuedAt = now }) => (now - oldestQueuedAt) / 1000)),
      leases,
      parked: sum(Object.values(parked)),
      parked_by_code: parked,
      last_pull: isoTime(pulledAt),
      abandoned: (leases === 0 && now - pulledAt > ABANDONED_MS) || undefined,
    }
  })
}

/** Adds up counts that have the same name. */
export function addUp(counts: Record<string, number>[]): Record<string, number> {
  const total: Record<string, number> = {}
  for (const [name, count] of counts.flatMap((each) => Object.entries(each))) addTo(total, name, count)
  return total
}
