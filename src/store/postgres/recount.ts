// Corrects a shard's counts from its rows. Release 0.2.0 could read from a lagging standby, and then counted some
// changes twice and others never. A count that is too low stops a link, and a count that is too high delays an erasure.

import { groupBy } from '../../base/collections.js'
import { ofType, type StoredItem } from '../feeds.js'
import type { EnvelopeRecord, FeedItem } from '../records.js'
import { addTo, NEW_PEER, type PeerState, type ShardState } from '../state.js'
import { Changes } from '../store.js'
import type { WorkItem } from '../work.js'
import { Statement, type Target } from './changes.js'
import type { Database, Session } from './database.js'

const RECORDS_PER_STEP = 2000

type Peers = Map<string, PeerState>

/**
 * A recount reads every stored envelope. So it runs only once after the migration from release 0.2.0, and whenever a
 * quick check finds a wrong count. Returns how many rows it corrected.
 */
export async function recountIfNeeded(database: Database, targets: Target[]): Promise<number> {
  const { schema } = database
  const [gateway] = await database.query<{ is_counted: boolean }>(`SELECT is_counted FROM ${schema}.gateway`)
  let corrected = 0
  for (const target of targets) {
    if (gateway?.is_counted && (await looksRight(database, target))) continue
    corrected += await database.transaction((session) => recount(session, target))
  }
  if (!gateway?.is_counted) await database.write(`UPDATE ${schema}.gateway SET is_counted = true`)
  return corrected
}

async function looksRight(session: Session, { schema, shard }: Target): Promise<boolean> {
  const rows = await session.query<{ state: string; queued: number }>(
    `SELECT state, (SELECT count(*)::int FROM ${schema}.items
        WHERE items.shard = ${shard} AND items.peer = peers.peer AND items.state = 'queued') AS queued
      FROM ${schema}.peers WHERE shard = ${shard}`,
  )
  return rows.every(({ state, queued }) => {
    const peer = JSON.parse(state) as PeerState
    const counts = [peer.storedBytes, ...[peer.parked, peer.retrying, peer.waitingBytes].flatMap(Object.values)]
    return peer.queued + (peer.calls?.length ?? 0) === queued && counts.every((count) => count >= 0)
  })
}

async function recount(session: Session, target: Target): Promise<number> {
  const from = (table: string): string => `${target.schema}.${table} WHERE shard = ${target.shard}`
  const [row] = await session.query<{ state: string }>(`SELECT state FROM ${from('shards')} FOR UPDATE`)
  const before = JSON.parse(row?.state ?? '') as ShardState
  const stored = await session.query<{ peer: string; state: string }>(`SELECT peer, state FROM ${from('peers')}`)
  const peers: Peers = new Map(stored.map(({ peer, state }) => [peer, withZeroCounts(JSON.parse(state))]))
  const changes = new Changes({ ...before, version: before.version + 1 }, before.head.at)

  const waiting = `${from('items')} AND (state = 'queued' OR state = 'parked')`
  const ids = await session.query<{ id: number }>(
    `SELECT id::float8 FROM ${from('records')} AND deadline IS NOT NULL UNION SELECT envelope FROM ${waiting}`,
  )
  for (let start = 0; start < ids.length; start += RECORDS_PER_STEP) {
    const step = ids.slice(start, start + RECORDS_PER_STEP).map(({ id }) => id)
    const parsed = async <T>(query: string): Promise<T[]> =>
      (await session.query<{ text: string }>(query, [step])).map(({ text }) => JSON.parse(text))
    const records = await parsed<EnvelopeRecord>(`SELECT record AS text FROM ${from('records')} AND id = ANY ($1)`)
    const items = await parsed<StoredItem>(`SELECT item AS text FROM ${waiting} AND envelope = ANY ($1)`)
    const itemsOf = groupBy(ofType(items, 'envelope'), ({ envelope }) => envelope)
    const workOf = groupBy(ofType(items, 'work'), ({ envelope }) => envelope)
    for (const record of records) {
      countEnvelope(changes, peers, record, itemsOf.get(record.id) ?? [], workOf.get(record.id) ?? [])
      itemsOf.delete(record.id)
    }
    for (const item of [...itemsOf.values()].flat()) countItem(peers, item, 0)
    for (const { peer, state } of ofType(items, 'notice')) {
      const { notices } = peerIn(peers, peer)
      if (notices) notices[state as 'queued' | 'parked']++
    }
  }

  const texts = new Map(stored.map(({ peer, state }) => [peer, countsOf(JSON.parse(state))]))
  for (const [id, peer] of peers) if (countsOf(peer) !== texts.get(id)) changes.peers.set(id, peer)
  const corrected = changes.peers.size + changes.records.size + [...changes.items.values()].length
  const statement = new Statement(target).add(changes, before.head.seq)
  if (corrected > 0) await session.query(statement.finish(changes), statement.values)
  return corrected
}

/** `waiting` and `work` have the envelope's queued and parked items, in feeds and in work queues. */
function countEnvelope(
  changes: Changes,
  peers: Peers,
  record: EnvelopeRecord,
  waiting: FeedItem[],
  work: WorkItem[],
): void {
  const counts = { queued: 0, parked: 0 }
  for (const { state } of work) counts[state as keyof typeof counts]++
  for (const item of waiting) {
    if (record.size > 0) {
      counts[item.state as keyof typeof counts]++
      countItem(peers, item, record.size)
    } else {
      // The erasure of the content missed this item, and nothing else would ever end it.
      changes.putItem({ ...item, state: 'expired', retry: undefined, stamp: undefined, chain: undefined })
    }
  }
  if (record.size > 0) peerIn(peers, record.arrivals[0].from).storedBytes += record.size
  if (record.queued === counts.queued && record.parked === counts.parked) return
  const doneAt = counts.queued + counts.parked === 0 ? changes.at : undefined
  changes.records.set(record.id, { ...record, ...counts, doneAt })
}

function countItem(peers: Peers, item: FeedItem, size: number): void {
  const { position, state, code = '', retry, sender, call } = item
  const peer = peerIn(peers, item.peer)
  if (state === 'queued' && call) peer.calls = [...(peer.calls ?? []), position].sort((a, b) => a - b)
  else if (state === 'queued') peer.queued++
  else if (!call) addTo(peer.parked, code, 1)
  if (retry) addTo(peer.retrying, code, 1)
  addTo(peer.waitingBytes, sender, size)
}

function peerIn(peers: Peers, id: string): PeerState {
  const peer = peers.get(id) ?? withZeroCounts(NEW_PEER)
  peers.set(id, peer)
  return peer
}

function withZeroCounts(peer: PeerState): PeerState {
  const notices = peer.notices && { ...peer.notices, queued: 0, parked: 0 }
  return { ...peer, queued: 0, parked: {}, retrying: {}, waitingBytes: {}, storedBytes: 0, calls: undefined, notices }
}

/** The same text for the same counts, in whatever order they were added. */
function countsOf({ queued, storedBytes, calls = [], parked, retrying, waitingBytes, notices }: PeerState): string {
  const byName = [parked, retrying, waitingBytes, notices ?? {}].map((counts) => Object.entries(counts).sort())
  return JSON.stringify([queued, storedBytes, calls, byName])
}
