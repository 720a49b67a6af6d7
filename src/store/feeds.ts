// Each peer's feed: one row for each envelope released to it, at consecutive positions from 1.

import { IN_LIST, insert, type Sql } from '../base/sql.js'
import type { Format } from '../envelope/message.js'
import type { Link } from '../evidence/entry.js'
import type { Counters } from './counters.js'

/** A `moved` row was sent again from the end of the feed, where a later row carries on for it. */
export type FeedState = 'queued' | 'delivered' | 'parked' | 'expired' | 'moved'

/** Our stamp for one destination. */
export interface Release {
  to: string
  toLocation: string
  keyId: string
  signature: string
  /** The whole chain as it is sent, joined by commas. */
  stamps: string
}

/** What the feed reader needs in order to decide on a row. */
export interface FeedRow {
  position: number
  tag: string
  state: FeedState
  sender: string
  key_id: string
  to_location: string
  signature: string
  digest: string
  format: Format
  origin: string
  topic: string
  policy: string
  /** Of the whole envelope as it is sent, or null once it is erased. */
  size: number | null
}

/** What became of a row. */
export interface Fate {
  peer: string
  position: number
  state: FeedState
  code: string | null
  envelope: number
  entry: number
  evidence: number | null
  queued_at: number
  settled_at: number | null
  parked_since: number | null
  retry_at: number | null
  signature: string
  digest: string
  message_id: string
  topic: string
}

export type SentRow = Pick<Fate, 'position' | 'state' | 'envelope' | 'parked_since' | 'signature' | 'digest'>

const JOINED = 'JOIN envelopes e ON e.id = f.envelope'
const ROW = `SELECT position, tag, state, sender, key_id, to_location, signature, digest, format, origin, topic, policy,
  nullif(e.size, 0) + length(stamps) AS size FROM feeds f`
const FATE = `SELECT peer, position, state, code, envelope, entry, evidence, queued_at, settled_at, parked_since, retry_at,
  signature, digest, message_id, topic FROM feeds f`
const AT = `peer = ? AND position ${IN_LIST}`

export class Feeds {
  constructor(
    private readonly sql: Sql,
    private readonly counters: Counters,
  ) {}

  tail(peer: string): number {
    return this.counters.get('tail', peer)
  }

  append(envelope: number, sender: string, entry: Link, { to, toLocation, keyId, signature, stamps }: Release): void {
    insert(this.sql, 'feeds', {
      peer: to,
      position: this.counters.add('tail', to),
      tag: entry.hash.slice(0, 10),
      envelope,
      entry: entry.seq,
      sender,
      queued_at: entry.at,
      state: 'queued',
      key_id: keyId,
      to_location: toLocation,
      signature,
      stamps,
    })
  }

  rowsAfter(peer: string, after: number, most: number, queuedOnly: boolean): FeedRow[] {
    const where = queuedOnly ? `INDEXED BY feeds_queued ${JOINED} WHERE state = 'queued' AND` : `${JOINED} WHERE`
    return this.sql.all(`${ROW} ${where} peer = ? AND position > ? ORDER BY position LIMIT ?`, peer, after, most)
  }

  contents(peer: string, positions: number[]): { body: string; stamps: string }[] {
    const query = `SELECT body, stamps FROM feeds f JOIN contents c ON c.id = f.envelope WHERE ${AT} ORDER BY position`
    return this.sql.all(query, peer, JSON.stringify(positions))
  }

  /** What makes a cursor name one entry and not just a place. Undefined where the row has been pruned. */
  tagAt(peer: string, position: number): string | undefined {
    return this.sql.first<{ tag: string }>('SELECT tag FROM feeds WHERE peer = ? AND position = ?', peer, position)?.tag
  }

  /** Every ack asks this of each envelope, so it reads no more than it must. */
  sentAt(peer: string, positions: number[]): SentRow[] {
    const select = 'SELECT position, state, envelope, parked_since, signature, digest FROM feeds f'
    return this.sql.all(`${select} ${JOINED} WHERE ${AT} ORDER BY position`, peer, JSON.stringify(positions))
  }

  fatesOf(envelopes: number[]): Fate[] {
    return this.sql.all(
      `${FATE} ${JOINED} WHERE envelope ${IN_LIST} AND state != 'moved' ORDER BY f.rowid`,
      JSON.stringify(envelopes),
    )
  }

  parked(peer: string, after: number, most: number): Fate[] {
    const query = `${FATE} INDEXED BY feeds_parked ${JOINED} WHERE state = 'parked' AND peer = ? AND position > ? ORDER BY position LIMIT ?`
    return this.sql.all(query, peer, after, most)
  }

  /** Delivered rows from `since` on whose content is still held. */
  replayable(peer: string, after: number, since: number, most: number): Fate[] {
    const query = `${FATE} ${JOINED} WHERE peer = ? AND position > ? AND queued_at >= ? AND state = 'delivered' AND NOT replay AND stamps IS NOT NULL
      ORDER BY position LIMIT ?`
    return this.sql.all(query, peer, after, since, most)
  }

  dueForRetry(now: number, most: number): Fate[] {
    const query = `${FATE} ${JOINED} WHERE state = 'parked' AND retry_at IS NOT NULL AND retry_at <= ? ORDER BY retry_at, f.rowid LIMIT ?`
    return this.sql.all(query, now, most)
  }

  nextRetry(): number {
    const query = "SELECT min(retry_at) AS at FROM feeds WHERE state = 'parked' AND retry_at IS NOT NULL"
    return this.sql.first<{ at: number | null }>(query)?.at ?? Number.POSITIVE_INFINITY
  }

  backlog(peer: string): { queued: number; parked: number; oldest: number | null } {
    return this.sql.first<{ queued: number; parked: number; oldest: number | null }>(
      `SELECT (SELECT count(*) FROM feeds INDEXED BY feeds_queued WHERE state = 'queued' AND peer = ?) AS queued,
              (SELECT count(*) FROM feeds INDEXED BY feeds_parked WHERE state = 'parked' AND peer = ?) AS parked,
              (SELECT queued_at FROM feeds INDEXED BY feeds_queued WHERE state = 'queued' AND peer = ? ORDER BY position LIMIT 1) AS oldest`,
      peer,
      peer,
      peer,
    ) as { queued: number; parked: number; oldest: number | null }
  }

  deliver(peer: string, positions: number[], evidence: Link): void {
    const set = "state = 'delivered', code = NULL, settled_at = ?, evidence = ?"
    this.sql.run(`UPDATE feeds SET ${set} WHERE ${AT}`, evidence.at, evidence.seq, peer, JSON.stringify(positions))
    this.counters.add('delivered', peer, positions.length)
  }

  park(peer: string, position: number, code: string, evidence: Link, retryAt: number | null): void {
    this.sql.run(
      `UPDATE feeds SET state = 'parked', code = ?, settled_at = ?, evidence = ?, parked_since = coalesce(parked_since, ?), retry_at = ?
       WHERE peer = ? AND position = ?`,
      code,
      evidence.at,
      evidence.seq,
      evidence.at,
      retryAt,
      peer,
      position,
    )
  }

  /**
   * Queues a row again at the end of its feed, which a socket that has read past it will reach too. A parked row moves
   * there. A delivered one stays as well, so that a subscriber who is behind still reads it in its place.
   */
  requeue({ peer, position }: Fate): void {
    const columns = 'envelope, entry, sender, queued_at, parked_since, key_id, to_location, signature, stamps'
    this.sql.run(
      `INSERT INTO feeds (peer, position, tag, state, replay, ${columns})
       SELECT peer, ?, lower(hex(randomblob(5))), 'queued', replay OR state = 'delivered', ${columns}
       FROM feeds WHERE peer = ? AND position = ?`,
      this.counters.add('tail', peer),
      peer,
      position,
    )
    this.sql.run(
      "UPDATE feeds SET state = 'moved', stamps = NULL WHERE peer = ? AND position = ? AND state = 'parked'",
      peer,
      position,
    )
  }

  restamp(position: number, entry: Link, { to, toLocation, keyId, signature, stamps }: Release): void {
    this.sql.run(
      'UPDATE feeds SET entry = ?, key_id = ?, to_location = ?, signature = ?, stamps = ? WHERE peer = ? AND position = ?',
      entry.seq,
      keyId,
      toLocation,
      signature,
      stamps,
      to,
      position,
    )
  }

  /** Closes the rows of envelopes whose content is going. Returns those that were never delivered. */
  close(envelopes: number[], now: number): { envelope: number; peer: string }[] {
    const ids = JSON.stringify(envelopes)
    const waiting = `envelope ${IN_LIST} AND +state IN ('queued', 'parked')`
    const undelivered = this.sql.all<{ envelope: number; peer: string }>(
      `SELECT envelope, peer FROM feeds f WHERE ${waiting} AND NOT EXISTS (
         SELECT 1 FROM feeds INDEXED BY feeds_by_envelope WHERE envelope = f.envelope AND peer = f.peer AND state = 'delivered')`,
      ids,
    )
    this.sql.run(`UPDATE feeds SET state = 'expired', settled_at = ? WHERE ${waiting}`, now, ids)
    this.sql.run(`UPDATE feeds SET stamps = NULL WHERE envelope ${IN_LIST}`, ids)
    for (const { peer } of undelivered) this.counters.add('expired', peer)
    return undelivered
  }
}
