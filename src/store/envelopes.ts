// What is known of each admitted envelope, and its content for as long as that is held.
import { sha256, utf8Length } from '#primitives'
import { IN_LIST, insert, type Sql, shortKey } from '../base/sql.js'
import { type Hop, signerOf } from '../chain/chain.js'
import type { Format, Trail } from '../envelope/message.js'
import type { Withheld } from '../evidence/entry.js'
import type { Policy } from '../sovereignty/policy.js'
import type { Counters } from './counters.js'
import { GENERATION_BITS } from './schema.js'

/** How long after its expiry an envelope is still recognised as a repeat. */
const REPEAT_WINDOW_MS = 7 * 86_400_000

/** With 4,096-byte pages: the start of a large row that stays in the table's own page, and one overflow page. */
const LOCAL_BYTES = 489
const OVERFLOW_BYTES = 4092

/** Newest first, where a parent usually is. */
const BY_DIGEST = `WITH RECURSIVE generations (number) AS (
    SELECT max(id) >> ${GENERATION_BITS} FROM envelopes
    UNION ALL SELECT number - 1 FROM generations WHERE number > (SELECT min(id) >> ${GENERATION_BITS} FROM envelopes))
  SELECT envelopes.* FROM generations CROSS JOIN envelopes INDEXED BY envelopes_by_digest
  WHERE id >> ${GENERATION_BITS} = +number AND digest_key = ?`

/** One way by which an envelope came. */
export interface Arrival {
  from: string
  /** The identities of its stamps, joined by spaces. */
  path: string
  /** Its ledger entry. */
  entry: number
  withheld: Withheld[]
}

export interface EnvelopeRow {
  id: number
  message_id: string
  digest: string
  /** Of an unsigned envelope as it was sent. */
  fingerprint: string | null
  format: Format
  topic: string
  policy: string
  expires_at: number
  arrivals: string
  charged_to: string
  size: number
  erased_at: number | null
}

export type Erasable = Pick<EnvelopeRow, 'id' | 'digest' | 'expires_at' | 'charged_to' | 'size'>

export class Envelopes {
  constructor(
    private readonly sql: Sql,
    private readonly counters: Counters,
  ) {}

  /** The envelope that `trail` repeats, by its origin, that stamp's signer and its id. */
  repeated(trail: Trail, now: number): EnvelopeRow | undefined {
    const origin = trail.hops[0] as Hop
    return this.sql.first<EnvelopeRow>(
      'SELECT * FROM envelopes WHERE id_key = ? AND message_id = ? AND origin = ? AND signer = ? AND expires_at > ?',
      shortKey(sha256(trail.messageId)),
      trail.messageId,
      origin.identity,
      signerOf(origin),
      now - REPEAT_WINDOW_MS,
    )
  }

  withMessageId(messageId: string): EnvelopeRow[] {
    return this.sql.all(
      'SELECT * FROM envelopes WHERE id_key = ? AND message_id = ?',
      shortKey(sha256(messageId)),
      messageId,
    )
  }

  withDigest(digest: string): EnvelopeRow[] {
    return this.sql.all(`${BY_DIGEST} AND digest = ?`, shortKey(digest), digest)
  }

  policyOf(digest: string): Policy | undefined {
    const row = this.sql.first<EnvelopeRow>(`${BY_DIGEST} AND digest = ? LIMIT 1`, shortKey(digest), digest)
    return row && (JSON.parse(row.policy) as Policy)
  }

  /** Its id is `arrival.entry`. `body` is left out when there is nobody to send it to. */
  add(trail: Trail, fingerprint: string | undefined, arrival: Arrival, body: string | undefined): void {
    const { messageId, digest, format, topic, policy } = trail
    const origin = trail.hops[0] as Hop
    const size = body === undefined ? 0 : this.#hold(arrival.entry, body, arrival.from)
    insert(this.sql, 'envelopes', {
      id: arrival.entry,
      id_key: shortKey(sha256(messageId)),
      digest_key: shortKey(digest),
      message_id: messageId,
      origin: origin.identity,
      signer: signerOf(origin),
      digest,
      fingerprint,
      format,
      topic,
      policy: JSON.stringify(policy),
      expires_at: policy.expires_at,
      arrivals: JSON.stringify([arrival]),
      charged_to: arrival.from,
      size,
    })
  }

  /** Notes another path. With `body` it has new destinations, so content that was erased is held again. */
  addArrival(row: EnvelopeRow, arrival: Arrival, body: string | undefined): void {
    this.sql.run(
      'UPDATE envelopes SET arrivals = ? WHERE id = ?',
      JSON.stringify([...arrivalsOf(row), arrival]),
      row.id,
    )
    if (body === undefined) return
    const size = row.size || this.#hold(row.id, body, row.charged_to)
    this.sql.run('UPDATE envelopes SET size = ?, done_at = NULL, erased_at = NULL WHERE id = ?', size, row.id)
  }

  /** Starts the retention period of each envelope that nobody is waiting for, and stops it for the rest. */
  reviewRetention(ids: number[], now: number): void {
    this.sql.run(
      `UPDATE envelopes SET done_at = CASE WHEN EXISTS (
         SELECT 1 FROM feeds WHERE envelope = envelopes.id AND state IN ('queued', 'parked')) THEN NULL ELSE ? END
       WHERE id ${IN_LIST}`,
      now,
      JSON.stringify(ids),
    )
  }

  /** When the next content is due to go. */
  nextErasure(retention: number): number {
    const due = this.sql.first<{ expiry: number | null; done: number | null }>(
      `SELECT (SELECT min(expires_at) FROM envelopes WHERE size > 0) AS expiry,
              (SELECT min(done_at) FROM envelopes WHERE size > 0 AND done_at IS NOT NULL) AS done`,
    )
    return Math.min(due?.expiry ?? Number.POSITIVE_INFINITY, (due?.done ?? Number.POSITIVE_INFINITY) + retention)
  }

  /** Content that is due to go, found through an index so that the cost does not grow with the store. */
  erasable(now: number, retention: number, most: number): Erasable[] {
    const select = 'SELECT id, digest, expires_at, charged_to, size FROM envelopes WHERE size > 0'
    const expired = this.sql.all<Erasable>(`${select} AND expires_at <= ? LIMIT ?`, now, most)
    if (expired.length === most) return expired
    const query = `${select} AND done_at IS NOT NULL AND done_at <= ? AND +expires_at > ? LIMIT ?`
    return [...expired, ...this.sql.all<Erasable>(query, now - retention, now, most - expired.length)]
  }

  erase(rows: Erasable[], now: number): void {
    const ids = JSON.stringify(rows.map(({ id }) => id))
    this.sql.run(`DELETE FROM contents WHERE id ${IN_LIST}`, ids)
    this.sql.run(`UPDATE envelopes SET size = 0, erased_at = ? WHERE id ${IN_LIST}`, now, ids)
    for (const { charged_to, size } of rows) this.counters.add('stored', charged_to, -footprint(size))
  }

  /** Of the next `most` envelopes after `after` and up to `through`, drops those past all use. Returns the last seen. */
  forget(after: number, through: number, now: number, most: number): number | undefined {
    const rows = this.sql.all<{ id: number; spent: number }>(
      'SELECT id, size = 0 AND expires_at <= ? AS spent FROM envelopes WHERE id > ? AND id <= ? ORDER BY id LIMIT ?',
      now - REPEAT_WINDOW_MS,
      after,
      through,
      most,
    )
    const ids = JSON.stringify(rows.filter(({ spent }) => spent).map(({ id }) => id))
    this.sql.run(`DELETE FROM feeds WHERE envelope ${IN_LIST}`, ids)
    this.sql.run(`DELETE FROM envelopes WHERE id ${IN_LIST}`, ids)
    return rows.at(-1)?.id
  }

  /**
   * SQLite leaves stale copies of rows behind when it rebalances a table's pages, but never moves an overflow page,
   * and zeroes one on deletion. So the padding fills the part of the row that stays in the table's page, and brings the
   * row's length to where SQLite keeps that part at its minimum. All of the body then lies in overflow pages.
   */
  #hold(id: number, body: string, peer: string): number {
    const size = utf8Length(body)
    this.sql.run('INSERT INTO contents VALUES (?, zeroblob(?), ?)', id, footprint(size) - size - 24, body)
    this.counters.add('stored', peer, footprint(size))
    return size
  }
}

export function arrivalsOf(row: EnvelopeRow): Arrival[] {
  return JSON.parse(row.arrivals) as Arrival[]
}

/** The bytes that a body takes in the store. */
function footprint(size: number): number {
  return LOCAL_BYTES + Math.ceil((size + 32) / OVERFLOW_BYTES) * OVERFLOW_BYTES
}
