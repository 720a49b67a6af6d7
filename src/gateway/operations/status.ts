// How a gateway is doing: read from each shard, then added up.

import { groupBy, sum } from '../../base/collections.js'
import { isoTime, isoTimeIfAny } from '../../base/time.js'
import { signingKey } from '../../chain/whereabouts.js'
import { hasDeliveryLink, type Peer, type Setup } from '../../config/setup.js'
import { GREETING_MS } from '../../evidence/greeting.js'
import { isSetAside } from '../../store/records.js'
import { NEW_PEER, type PeerState } from '../../store/state.js'
import type { ClusterStatus, Presence, ReplicaStatus } from '../cluster.js'
import { type Growth, secondsLeft } from '../commit/growth.js'
import { mergeTraffic, type TrafficSlot } from '../commit/traffic.js'
import { type LinkObservation, notOnCard, type Seen } from '../health.js'
import { addUp, type QueueStatus, queueStatuses, type ShardQueue } from '../queues/status.js'
import { type LedgerLoss, lossIn, type WitnessPart, type WitnessStatus, witnessesOf } from '../witnessing/status.js'
import { erasuresIn, type ShardErasures } from './open-erasures.js'
import { type Counted, causesOf } from './parked.js'

/** An outcome older than this says nothing of a link now. A link that is down is tried at least once a minute. */
const FRESH_MS = { up: 3 * GREETING_MS, down: 90_000 }

const MESSAGES_PER_CODE = 5

export interface LinkStatus {
  /** The kind of our link, or how the peer reaches us: `socket` or `inbound`. */
  via: string
  /** `idle` if there has been no recent traffic to judge the link by. */
  state: 'up' | 'down' | 'idle'
  error?: string
}

export interface PeerStatus {
  id: string
  /** A peer that is no longer in the settings is listed while envelopes wait for it. */
  location?: string
  state: 'up' | 'down' | 'unknown' | 'removed'
  /** It is still in the settings, but is cut off. */
  removed_from_directory?: true
  last_contact?: string
  links: LinkStatus[]
  sockets: number
  received: number
  backlog: number
  oldest_age_seconds: number
  parked: number
  parked_by_code: Record<string, number>
  /** The parked envelopes that the peer refused for a cause that it can fix. A link retries these by itself. */
  retrying_by_code: Record<string, number>
  delivered: number
  expired_undelivered: number
  /** Handed over in time, and acknowledged only after they had been counted as expired. */
  acknowledged_late: number
  discarded: number
  dropped: number
  /** Its stream takes other subjects too, so `dropped` may be too high or too low. */
  dropped_inexact?: true
  /** Erasures that the peer has not answered yet, and those that it or a later gateway cannot confirm. */
  erasures_pending: number
  erasures_unconfirmed: number
  /** Its own calls that are waiting for their replies. */
  calls_in_flight: number
  stored_bytes: number
  /** Present while files are on their way to the peer or from it. */
  files?: { sending: number; receiving: number }
  /** Present if the hub has work queues. */
  queues?: QueueStatus[]
  clock_drift_seconds?: number
  /** If its ledger has lost history in the last three days. */
  ledger?: LedgerLoss
  /** Our store has been restored, and this partner has yet to say which erasures have passed between us. */
  awaited_after_restore?: true
}

export interface Status {
  gateway: string
  location?: string
  shards: number
  /** What stops admission, or needs an operator. */
  problems: { code: string; message: string }[]
  store_bytes: number
  /** For all shards together. */
  store_limit_bytes: number
  /** On the disk, where that can be known. */
  store_free_bytes?: number
  /** Until the store reaches its limit or fills its disk, if it goes on growing as it has of late. */
  store_seconds_left?: number
  ledger_entries: number
  /** The number of each shard's last entry. */
  ledger_heads: number[]
  /** The latest date that the gateway has signed under a clock that was ahead, until that date has passed. */
  postdated_to?: string
  /** Counts by `accepted`, `duplicate`, `refused CODE` and `withheld CODE`. */
  decisions: Record<string, number>
  /** The last hour, oldest first. */
  traffic: TrafficSlot[]
  peers: PeerStatus[]
  /** Partners and public witnesses, as cosigners of our ledger. None is listed while the store cannot be read. */
  witnesses: WitnessStatus[]
  /** Only on PostgreSQL, and while that answers. */
  replicas?: ReplicaStatus[]
}

export interface ShardStatus extends Pick<Status, 'problems' | 'store_bytes' | 'ledger_entries' | 'decisions'> {
  peers: Map<string, ShardPeer>
  postdatedTo?: number
  seen: Record<string, Seen>
  growth: Growth
  traffic: number[][]
  witnessed?: WitnessPart
  cluster: ClusterStatus
}

export interface ShardPeer extends Omit<PeerState, 'sent' | 'reading'>, ShardErasures {
  sockets: number
  uploads?: number
  oldestQueuedAt?: number
  queues?: ShardQueue[]
}

export function mergeStatus(setup: Setup, shards: ShardStatus[], now: number): Status {
  const problems = new Map(shards.flatMap((shard) => [...byCode(shard.problems)]))
  const ids = new Set([...setup.peers.keys(), ...shards.flatMap(({ peers }) => [...peers.keys()])])
  const { problem, others = [], replicas } = shards[0]?.cluster ?? {}
  if (problem) problems.set(problem.code, problem)
  const peers = [...ids].map((id) => peerStatus(id, setup, shards, others, now))
  const witnessed = shards.flatMap((shard) => shard.witnessed ?? [])
  return {
    gateway: setup.id,
    location: signingKey(setup.trust.keys(setup.id), now)?.location,
    shards: shards.length,
    problems: [...problems.values()],
    store_bytes: sum(shards.map((shard) => shard.store_bytes)),
    store_limit_bytes: sum(shards.map(({ growth }) => growth.limit)),
    store_free_bytes: shards[0]?.growth.free,
    store_seconds_left: secondsLeft(shards.map(({ growth }) => growth)),
    ledger_entries: sum(shards.map((shard) => shard.ledger_entries)),
    ledger_heads: shards.map((shard) => shard.ledger_entries),
    postdated_to: isoTimeIfAny(Math.max(...shards.map((shard) => shard.postdatedTo ?? 0)) || undefined),
    decisions: addUp(shards.map((shard) => shard.decisions)),
    peers: peers.filter(({ id, backlog, parked, queues }) => setup.peers.has(id) || backlog + parked > 0 || queues),
    traffic: mergeTraffic(
      shards.map((shard) => shard.traffic),
      now,
    ),
    witnesses: witnessed.length === shards.length ? witnessesOf(setup, witnessed) : [],
    replicas,
  }
}

/** Several partners may cause problems with one code. */
function byCode(problems: Status['problems']): Map<string, Status['problems'][number]> {
  const joined = [...groupBy(problems, ({ code }) => code)].map(([code, same]) => {
    const messages = [...new Set(same.map(({ message }) => message))]
    return [code, { code, message: messages.slice(0, MESSAGES_PER_CODE).join(' ') }] as const
  })
  return new Map(joined)
}

/** Whether a problem is only an early warning, because nothing has stopped working yet. */
export function isWarning(code: string): boolean {
  return code === 'directory-expiring' || code === 'directory-not-fetched'
}

/** Whether the peer has never contacted us, and we have no link to it. */
export function isOutOfReach({ state, links, last_contact }: PeerStatus): boolean {
  return state === 'unknown' && links.length === 0 && last_contact === undefined
}

/** Its parked envelopes by cause, in the order of their codes. */
export function causesAt({ id, parked_by_code: parked, retrying_by_code: retrying }: PeerStatus): Counted[] {
  return causesOf(id, { parked, retrying }).sort((a, b) => a.code.localeCompare(b.code))
}

/** Such as `push up, pull down`. */
export function linkWords({ links }: PeerStatus): string {
  return links.map(({ via, state }) => `${via} ${state}`).join(', ')
}

function peerStatus(id: string, setup: Setup, shards: ShardStatus[], others: Presence[], now: number): PeerStatus {
  const peer = setup.peers.get(id)
  const parts = shards.map(({ peers }): ShardPeer => peers.get(id) ?? { ...NEW_PEER, sockets: 0 })
  const total = (count: (part: ShardPeer) => number): number => sum(parts.map(count))
  const own = <T>(byPeer: Record<string, T>): T[] => (Object.hasOwn(byPeer, id) ? [byPeer[id] as T] : [])
  const seen = mergeSeen([...shards, ...others].flatMap((part) => own(part.seen)))
  const sockets = total((part) => part.sockets) + sum(others.flatMap((other) => own(other.sockets)))
  const transfers = parts.flatMap((part) => part.transfers?.filter(isSetAside) ?? [])
  const files = { sending: transfers.length, receiving: total((part) => part.uploads ?? 0) }
  const queues = queueStatuses(
    parts.flatMap((part) => part.queues ?? []),
    now,
  )
  const links = peer && !peer.removed ? linksOf(setup, peer, seen, { sockets, queues }, now) : []
  const forFiles = ourLink('files', seen, now)
  if (files.sending > 0 && forFiles.error) links.push(forFiles)
  const waitingSince = [...parts.map((part) => part.oldestQueuedAt ?? now), ...transfers.map((each) => each.queuedAt)]

  const isHeard = sockets > 0 || now - (seen.calledAt ?? 0) < FRESH_MS.up
  const parked = addUp(parts.map((part) => part.parked))
  return {
    id,
    location: peer?.location,
    removed_from_directory: peer?.removed,
    state: !peer || peer.removed ? 'removed' : stateOf(links, isHeard),
    last_contact: isoTimeIfAny(seen.contactAt),
    links,
    sockets,
    received: total((part) => part.received),
    backlog:
      files.sending + total(({ queued, behindFiles = [] }) => queued + sum(behindFiles.map(([, count]) => count))),
    oldest_age_seconds: Math.max(0, ...waitingSince.map((at) => (now - at) / 1000)),
    parked: sum(Object.values(parked)),
    parked_by_code: parked,
    retrying_by_code: addUp(parts.map((part) => part.retrying)),
    delivered: total((part) => part.delivered),
    expired_undelivered: total((part) => part.expired - part.late),
    acknowledged_late: total((part) => part.late),
    discarded: total((part) => part.discarded),
    dropped: total((part) => part.dropped),
    dropped_inexact: parts.some((part) => part.isDroppedInexact) || undefined,
    erasures_pending: erasuresIn(parts, false).count,
    erasures_unconfirmed: erasuresIn(parts, true).count,
    calls_in_flight: total(({ asking = {} }) => Object.values(asking).filter((until) => until > now).length),
    stored_bytes: total((part) => part.storedBytes),
    files: files.sending + files.receiving > 0 ? files : undefined,
    queues: queues.length > 0 ? queues : undefined,
    clock_drift_seconds: seen.drift === undefined ? undefined : Math.round(seen.drift / 1000) || 0,
    ledger: lossIn(parts, now),
    awaited_after_restore: (peer && parts.some(({ isAwaited }) => isAwaited)) || undefined,
  }
}

function stateOf(links: LinkStatus[], isHeard: boolean): PeerStatus['state'] {
  if (links.some(({ state }) => state === 'down')) return 'down'
  return isHeard || links.some(({ state }) => state === 'up') ? 'up' : 'unknown'
}

function linksOf(
  { terms, trust }: Setup,
  peer: Peer,
  seen: Seen,
  { sockets, queues = [] }: Pick<PeerStatus, 'sockets' | 'queues'>,
  now: number,
): LinkStatus[] {
  const ours = peer.links.map(({ via }) => ourLink(via, seen, now))
  // A closed socket counts as down only if envelopes have no other way to the peer. A hub gets its replies by HTTP,
  // and pulls its work queues by HTTP.
  const receives = terms.routes.some(
    ({ from, to, calls }) => to === peer.id || (calls && peer.gateway && from === peer.id),
  )
  const needsSocket = receives && !hasDeliveryLink(peer) && queues.length === 0
  const theirs = theirLink(peer, needsSocket ? seen : { ...seen, subscribedAt: undefined }, sockets, now)
  if (needsSocket && seen.strangeKey !== undefined && !trust.key(peer.id, seen.strangeKey))
    return [...ours, { via: 'socket', state: 'down', error: `unknown-key: ${notOnCard(peer.id, seen.strangeKey)}` }]
  return [...ours, ...theirs.filter(({ via }) => ours.length === 0 || (needsSocket && via === 'socket'))]
}

/** The status of the peer's own connection to us. */
function theirLink(peer: Peer, seen: Seen, sockets: number, now: number): LinkStatus[] {
  const { subscribedAt, calledAt, callsEvery } = seen
  if (sockets > 0) return [{ via: 'socket', state: 'up' }]
  const silence = now - (calledAt ?? 0)
  const isCalling = silence < (callsEvery === undefined ? FRESH_MS.up : 2 * callsEvery + 5000)
  // A hub may subscribe now and then, and publish in between. A partner that pulls should stay connected.
  if (subscribedAt !== undefined && (peer.gateway || !isCalling || subscribedAt >= (calledAt ?? 0)))
    return [{ via: 'socket', state: 'down', error: `It has been disconnected since ${isoTime(subscribedAt)}.` }]
  if (calledAt === undefined) return []
  if (isCalling || callsEvery === undefined) return [{ via: 'inbound', state: isCalling ? 'up' : 'idle' }]
  return [{ via: 'inbound', state: 'down', error: `It has made no request since ${isoTime(calledAt)}.` }]
}

/** A link is down if any of its sinks, or its connection, is down. */
function ourLink(via: string, { links }: Seen, now: number): LinkStatus {
  const isFresh = ({ lasting, error, at, holdUntil = at }: LinkObservation): boolean =>
    lasting || now - Math.max(at, holdUntil) < (error ? FRESH_MS.down : FRESH_MS.up)
  const observations = Object.values(links).filter((observation) => observation.via === via && isFresh(observation))
  const { error } = observations.find((observation) => observation.error) ?? {}
  return { via, state: error ? 'down' : observations.length > 0 ? 'up' : 'idle', error }
}

/**
 * Each Durable Object or replica sees only part of a peer. Links are merged, and for the rest the latest contact wins.
 */
function mergeSeen(parts: Seen[]): Seen {
  const merged: Seen = { links: {} }
  for (const part of parts.toSorted((a, b) => (a.contactAt ?? 0) - (b.contactAt ?? 0))) {
    const known = Object.entries(part).filter(([, value]) => value !== undefined)
    Object.assign(merged, Object.fromEntries(known), { links: { ...merged.links, ...part.links } })
  }
  return merged
}
