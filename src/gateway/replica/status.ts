import { sum } from '../../base/collections.js'
import type { View } from '../../store/cluster.js'
import type { ClusterStatus, Presence } from '../cluster.js'

const NOT_RUNNING = { code: 'not-running', message: 'No replica is ready. Start one, or reload one that runs.' }

/** The replicas, as the one named `self` sees them. */
export function statusOf(self: string, { replicas, leader }: View<Presence>): ClusterStatus {
  const alive = replicas.filter(({ isAlive }) => isAlive)
  const others = alive.filter(({ id }) => id !== self)
  return {
    problem: alive.some(({ presence }) => !presence.problem) ? undefined : NOT_RUNNING,
    faults: others.flatMap(({ id, presence: { faults = [] } }) =>
      faults.map(({ code, message }) => ({ code, message: `Replica ${id}: ${message}` })),
    ),
    others: others.map(({ presence }) => presence),
    replicas: replicas.map(({ id, isAlive, presence: { sockets, obstacle, problem = obstacle } }) => ({
      id,
      state: !isAlive ? 'lost' : problem ? 'not-ready' : 'ready',
      leads: id === leader,
      answering: id === self,
      sockets: isAlive ? sum(Object.values(sockets)) : 0,
      problem: isAlive ? problem : undefined,
    })),
  }
}
