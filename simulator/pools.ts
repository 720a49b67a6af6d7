// What a seed with the trait `queues` adds to its plan: hubs whose workers share queues.
import type { Reader } from './model/policy.js'
import type { QueueTerms } from './model/queue.js'
import type { Random } from './model/random.js'
import type { Plan } from './plan.js'

/** What a worker may do with an attempt. `slow` extends its lease, and `stall` lets it run out and then answers. */
const HABITS = ['crash', 'crash-when-done', 'stall', 'slow', 'retry', 'park'] as const

export type Habit = (typeof HABITS)[number]

export interface QueuePlan extends QueueTerms {
  workers: ('http' | 'library')[]
  habits: Habit[]
}

export interface Pool {
  hub: string
  /** The first one takes every topic. */
  queues: QueuePlan[]
  /** Whether the hub has a named subscription too. */
  subscribes: boolean
}

/** Adds a hub at one gateway, and routes all the events that pass that gateway to it. */
export function addPool(random: Random, { flows, readers }: Pick<Plan, 'flows' | 'readers'>): Pool {
  const gateway = random.pick(flows[0]?.way ?? [])
  const hub = gateway.replace('gateway', 'pool')
  const passing = flows.filter(({ kind, way }) => kind === 'events' && way.includes(gateway))
  for (const { hubs } of passing) hubs.push(hub)
  readers.set(hub, {
    location: (readers.get(gateway) as Reader).location,
    clearance: random.pick(['restricted', 'restricted', 'internal']),
    model: random.pick(['none', 'none', 'frontier']),
  })
  const queue = (name: string, topics?: string[]): QueuePlan => ({
    hub,
    name,
    topics,
    maxAttempts: random.pick([1, 2, 3, 5]),
    leaseMs: random.pick([2000, 6000, 30_000]),
    workers: Array.from({ length: random.between(2, 4) }, () => random.pick(['http', 'http', 'library'] as const)),
    habits: HABITS.filter(() => random.chance(0.5)),
  })
  const someTopics = passing.map(({ topics }) => random.pick(topics))
  const queues = [queue('jobs'), ...(random.chance(0.35) ? [queue('index', someTopics)] : [])]
  return { hub, queues, subscribes: random.chance(0.3) }
}

export function describePool({ hub, queues, subscribes }: Pool): string[] {
  return [
    ...queues.map(
      ({ name, topics = 'all topics', maxAttempts, leaseMs, workers, habits }) =>
        `${hub}/${name} takes ${topics}, with ${maxAttempts} attempt(s) of ${leaseMs / 1000} s. Workers: ${workers.join(', ')}. Habits: ${habits.join(', ') || 'none'}`,
    ),
    ...(subscribes ? [`${hub} has a subscriber too`] : []),
  ]
}
