import { Refusal } from '../base/refusal.js'
import type { Sql } from '../base/sql.js'

/**
 * Digests are indexed within runs of 2^16 ledger entries. A commit then dirties only the newest run's few pages,
 * however large the store is, and a lookup, which is rare, tries each run.
 */
export const GENERATION_BITS = 16

/** The statements at index n take a store from version n to n + 1. A released step never changes: add another. */
const MIGRATIONS: string[][] = [
  [
    'CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID',
    'CREATE TABLE ledger (seq INTEGER PRIMARY KEY, at INTEGER NOT NULL, line TEXT NOT NULL)',
    // Copies of the terms entries, which outlive pruning.
    'CREATE TABLE terms (seq INTEGER PRIMARY KEY, line TEXT NOT NULL)',
    // Finds the ledger entries of authentic refusals.
    'CREATE TABLE refusals (seq INTEGER PRIMARY KEY, id_key INTEGER NOT NULL, digest_key INTEGER NOT NULL)',
    'CREATE INDEX refusals_by_id ON refusals (id_key)',
    'CREATE INDEX refusals_by_digest ON refusals (digest_key)',

    // `id` is the ledger entry that first admitted it. `size` is 0 while no content is held.
    `CREATE TABLE envelopes (
      id INTEGER PRIMARY KEY, id_key INTEGER NOT NULL, digest_key INTEGER NOT NULL,
      message_id TEXT NOT NULL, origin TEXT NOT NULL, signer TEXT NOT NULL, digest TEXT NOT NULL, fingerprint TEXT,
      format TEXT NOT NULL, topic TEXT NOT NULL, policy TEXT NOT NULL, expires_at INTEGER NOT NULL,
      arrivals TEXT NOT NULL, charged_to TEXT NOT NULL, size INTEGER NOT NULL, done_at INTEGER, erased_at INTEGER)`,
    'CREATE INDEX envelopes_by_id ON envelopes (id_key)',
    `CREATE INDEX envelopes_by_digest ON envelopes (id >> ${GENERATION_BITS}, digest_key)`,
    'CREATE INDEX envelopes_by_expiry ON envelopes (expires_at) WHERE size > 0',
    'CREATE INDEX envelopes_by_done ON envelopes (done_at) WHERE size > 0 AND done_at IS NOT NULL',
    'CREATE TABLE contents (id INTEGER PRIMARY KEY, padding BLOB NOT NULL, body TEXT NOT NULL)',

    // `entry` and `evidence` are the ledger entries of the release and of its outcome.
    `CREATE TABLE feeds (
      peer TEXT NOT NULL, position INTEGER NOT NULL, tag TEXT NOT NULL, envelope INTEGER NOT NULL, entry INTEGER NOT NULL,
      sender TEXT NOT NULL, queued_at INTEGER NOT NULL, state TEXT NOT NULL, replay INTEGER NOT NULL DEFAULT 0,
      code TEXT, settled_at INTEGER, evidence INTEGER, parked_since INTEGER, retry_at INTEGER,
      key_id TEXT NOT NULL, to_location TEXT NOT NULL, signature TEXT NOT NULL, stamps TEXT)`,
    'CREATE UNIQUE INDEX feeds_by_position ON feeds (peer, position)',
    'CREATE INDEX feeds_by_envelope ON feeds (envelope)',
    "CREATE INDEX feeds_queued ON feeds (peer, position) WHERE state = 'queued'",
    "CREATE INDEX feeds_parked ON feeds (peer, position) WHERE state = 'parked'",
    "CREATE INDEX feeds_by_retry ON feeds (retry_at) WHERE state = 'parked' AND retry_at IS NOT NULL",
    'CREATE TABLE names (peer TEXT, name TEXT, position INTEGER NOT NULL, PRIMARY KEY (peer, name)) WITHOUT ROWID',

    'CREATE TABLE aliases (name TEXT PRIMARY KEY, sealed TEXT NOT NULL, seen_at INTEGER NOT NULL) WITHOUT ROWID',
    'CREATE INDEX aliases_by_age ON aliases (seen_at)',
  ],
]

const SCHEMA_VERSION = MIGRATIONS.length

/** Brings a store up to this release's schema, in one transaction. */
export function migrate(sql: Sql): void {
  sql.transaction(() => {
    sql.run('CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID')
    const version = readFact<number>(sql, 'schema_version') ?? 0
    if (version > SCHEMA_VERSION)
      throw new Refusal(
        'store-too-new',
        `The store has schema ${version}, and this release knows up to ${SCHEMA_VERSION}. Upgrade stampgate.`,
      )
    for (const statement of MIGRATIONS.slice(version).flat()) sql.run(statement)
    if (version < SCHEMA_VERSION) writeFact(sql, 'schema_version', SCHEMA_VERSION)
  })
}

export function readFact<T>(sql: Sql, name: string): T | undefined {
  const row = sql.first<{ value: string }>('SELECT value FROM facts WHERE name = ?', name)
  return row && (JSON.parse(row.value) as T)
}

export function writeFact(sql: Sql, name: string, value: unknown): void {
  sql.run('INSERT OR REPLACE INTO facts VALUES (?, ?)', name, JSON.stringify(value))
}
