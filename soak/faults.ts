// What can go wrong. Each fault is repaired before its promise resolves.

import type { Random } from '../simulator/model/random.js'
import { FLOWS, gatewayOf } from './federation.js'
import type { Server } from './server.js'
import type { System } from './system.js'

export interface Strike {
  /** Faults with the same target take turns. All others may overlap. */
  target: string
  run(): Promise<void>
}

interface Fault {
  /** How many there are in each round but the first, which has one of every kind. */
  weight: number
  aim(system: System, random: Random): Strike | Promise<Strike>
}

/** Longer than a lease, so that the leader wakes to find that another has taken over. */
const PAST_LEASE_MS = 12_000

export const FAULTS = {
  'kill-replica': { weight: 3, aim: (system, random) => restart(system, random, system.replicas, 'SIGKILL') },
  'stop-replica': { weight: 2, aim: (system, random) => restart(system, random, system.replicas, 'SIGTERM') },
  'freeze-replica': { weight: 2, aim: (system, random) => freeze(system, random.pick(system.replicas), lapse(random)) },
  'freeze-leader': { weight: 1, aim: async (system) => freeze(system, await leaderOf(system), PAST_LEASE_MS) },
  'kill-gateway': { weight: 3, aim: (system, random) => restart(system, random, system.singles, 'SIGKILL') },
  'freeze-gateway': { weight: 3, aim: (system, random) => freeze(system, random.pick(system.singles), lapse(random)) },
  'restart-database': { weight: 1, aim: (system, random) => restartDatabase(system, random, 'SIGINT') },
  'crash-database': { weight: 2, aim: (system, random) => restartDatabase(system, random, 'SIGQUIT') },
  'switch-database-over': { weight: 1, aim: switchOver },
  'fail-database-over': { weight: 1, aim: failOver },
  'cut-link': { weight: 5, aim: cutLink },
  'stall-link': { weight: 3, aim: stallLink },
  reload: { weight: 3, aim: reload },
  'rotate-key': { weight: 2, aim: rotateKey },
} satisfies Record<string, Fault>

export type Kind = keyof typeof FAULTS
export const KINDS = Object.keys(FAULTS) as Kind[]

function lapse(random: Random): number {
  return random.between(200, 3000)
}

function restart({ workspace }: System, random: Random, servers: Server[], signal: 'SIGKILL' | 'SIGTERM'): Strike {
  const server = random.pick(servers)
  return {
    target: server.name,
    async run() {
      await server.end(signal)
      await workspace.sleep(lapse(random) / 2)
      await server.start()
    },
  }
}

function freeze({ workspace }: System, server: Server, ms: number): Strike {
  return {
    target: server.name,
    async run() {
      server.signal('SIGSTOP')
      await workspace.sleep(ms)
      server.signal('SIGCONT')
    },
  }
}

/** Waits until a replica says that it leads. */
async function leaderOf({ replicas, workspace }: System): Promise<Server> {
  for (; ; await workspace.sleep(250)) {
    for (const replica of replicas)
      if ((await replica.status())?.replicas?.some(({ answering, leads }) => answering && leads)) return replica
  }
}

function restartDatabase({ postgres, workspace }: System, random: Random, signal: 'SIGINT' | 'SIGQUIT'): Strike {
  return {
    target: 'database',
    async run() {
      await postgres.primary.stop(signal)
      await workspace.sleep(lapse(random) / 2)
      await postgres.primary.resume()
    },
  }
}

function switchOver({ postgres, workspace }: System, random: Random): Strike {
  return { target: 'database', run: () => postgres.switchOver((ms) => workspace.sleep(ms), random.between(1500, 3000)) }
}

function failOver({ postgres, workspace }: System): Strike {
  return { target: 'database', run: () => postgres.failOver((ms) => workspace.sleep(ms)) }
}

/** Stalls the link first, so that requests and responses are in flight when it breaks. */
function cutLink({ wires, workspace }: System, random: Random): Strike {
  const wire = random.pick(wires)
  return {
    target: wire.name,
    async run() {
      wire.stall(true)
      await workspace.sleep(200)
      wire.cut()
      await workspace.sleep(lapse(random))
      await wire.open()
    },
  }
}

function stallLink({ wires, workspace }: System, random: Random): Strike {
  const wire = random.pick(wires)
  return {
    target: wire.name,
    async run() {
      wire.stall(true)
      await workspace.sleep(lapse(random))
      wire.stall(false)
    },
  }
}

/** Adds a route for an unused topic. That changes the terms, but not who should receive each envelope. */
function reload(system: System, random: Random): Strike {
  const { publisher } = random.pick(FLOWS)
  const organisation = system.organisationOf(publisher)
  const to = gatewayOf(publisher).replace('gateway', 'reader')
  return {
    target: 'settings',
    async run() {
      const topics = `spare.${random.between(0, 2 ** 32)}`
      await organisation.change('route', 'add', '--from', publisher, '--to', to, '--topics', topics)
      for (const server of organisation.servers) server.signal('SIGHUP')
    },
  }
}

/** The new key starts at once or within seconds, so partners often get the card late. */
function rotateKey(system: System, random: Random): Strike {
  const organisation = random.pick(system.organisations)
  return {
    target: 'settings',
    async run() {
      await organisation.change('key', 'rotate', ...random.pick([['--now'], ['--in', '2s'], ['--in', '5s']]))
      await organisation.run('card', '--out', organisation.card)
      for (const partner of random.shuffled(system.partnersOf(organisation)))
        await partner.change('peer', 'update', organisation.card, '--yes')
    },
  }
}
