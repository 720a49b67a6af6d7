// How a gateway is doing: read from each shard, then added up.
import type { Via } from './delivery/links.js'
import type { Core } from './runtime.js'
import type { Peer, Setup } from './setup.js'

const SUMS = ['backlog', 'parked', 'delivered', 'expired_undelivered', 'dropped', 'sockets', 'stored_bytes'] as const

export interface LinkStatus {
  via: Via
  /** `idle` until it has been tried. */
  state: 'up' | 'down' | 'idle'
  error?: string
}

export interface PeerStatus extends Record<(typeof SUMS)[number], number> {
  id: string
  location: string
  oldest_age_seconds: number
  clock_drift_seconds?: number
  links: LinkStatus[]
}

export interface ShardStatus {
  store_bytes: number
  ledger_entries: number
  /** Counts by `accepted`, `duplicate`, `refused CODE` and `withheld CODE`. */
  decisions: Record<string, number>
  peers: PeerStatus[]
}

export interface Status extends ShardStatus {
  gateway: string
  location?: string
  shards: number
}

export function shardStatus(core: Core, socketsOf: (peer: string) => number): ShardStatus {
  const { setup, store, links } = core
  const peers = [...setup.peers.values()].map((peer): PeerStatus => {
    const { id, location } = peer
    const { queued, parked, oldest } = store.feeds.backlog(id)
    const drift = links.drift(id)
    return {
      id,
      location,
      backlog: queued,
      oldest_age_seconds: oldest === null ? 0 : (store.now() - oldest) / 1000,
      parked,
      delivered: store.counters.get('delivered', id),
      expired_undelivered: store.counters.get('expired', id),
      dropped: store.counters.get('dropped', id),
      sockets: socketsOf(id),
      stored_bytes: store.counters.get('stored', id),
      clock_drift_seconds: drift === undefined ? undefined : Math.round(drift / 1000),
      links: waysOf(peer).map((via) => {
        const known = links.state(id, via)
        return { via, state: !known ? 'idle' : known.failures > 0 ? 'down' : 'up', error: known?.error }
      }),
    }
  })
  return {
    store_bytes: store.sql.usedBytes(),
    ledger_entries: store.ledger.head.seq,
    decisions: store.counters.all('decision'),
    peers,
  }
}

export function mergeStatus(setup: Setup, shards: ShardStatus[]): Status {
  const location = setup.trust
    .liveKeys(setup.id, Date.now())
    .findLast(({ notBefore }) => notBefore <= Date.now())?.location
  const total: Status = {
    gateway: setup.id,
    location,
    shards: shards.length,
    store_bytes: 0,
    ledger_entries: 0,
    decisions: {},
    peers: [],
  }
  for (const shard of shards) {
    total.store_bytes += shard.store_bytes
    total.ledger_entries += shard.ledger_entries
    for (const [name, count] of Object.entries(shard.decisions))
      total.decisions[name] = (total.decisions[name] ?? 0) + count
    for (const peer of shard.peers) {
      const sum = total.peers.find(({ id }) => id === peer.id)
      if (sum) addPeer(sum, peer)
      else total.peers.push(peer)
    }
  }
  return total
}

/** A link is as bad as it is on its worst shard. */
function addPeer(sum: PeerStatus, peer: PeerStatus): void {
  for (const name of SUMS) sum[name] += peer[name]
  sum.oldest_age_seconds = Math.max(sum.oldest_age_seconds, peer.oldest_age_seconds)
  sum.clock_drift_seconds ??= peer.clock_drift_seconds
  sum.links = sum.links.map((link, index) => {
    const other = peer.links[index] ?? link
    return link.state === 'idle' || other.state === 'down' ? other : link
  })
}

function waysOf({ push_to, pull_from, webhook, nats }: Peer): Via[] {
  const ways = { push: push_to, pull: pull_from, webhook, nats }
  return (Object.keys(ways) as Via[]).filter((via) => ways[via])
}
