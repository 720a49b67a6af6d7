import { Refusal } from '../../base/refusal.js'
import type { Sql } from '../../base/sql.js'
import { tooNew } from '../owner.js'
import { migrateConsumers } from './consumers.js'
import { readFact, writeFact } from './facts.js'

const SCHEMA_VERSION = 3

/** The schema version that marks a moved store. It is so high that earlier releases refuse the store too. */
const MOVED = 1_000_000

const pages = (name: string, ...columns: string[]): string[] => [
  `CREATE TABLE ${name} (owner TEXT NOT NULL, page INTEGER NOT NULL, ${columns.map((each) => `${each} INTEGER, `).join('')}members BLOB NOT NULL)`,
  `CREATE UNIQUE INDEX ${name}_by_page ON ${name} (owner, page)`,
]

/** The tables of version 2. A store of version 1 has the first four already. */
const VERSION_2 = [
  'CREATE TABLE IF NOT EXISTS terms (seq INTEGER PRIMARY KEY, line TEXT NOT NULL)',
  'CREATE TABLE IF NOT EXISTS names (peer TEXT, name TEXT, position INTEGER NOT NULL, PRIMARY KEY (peer, name)) WITHOUT ROWID',
  'CREATE TABLE IF NOT EXISTS aliases (name TEXT PRIMARY KEY, sealed TEXT NOT NULL, seen_at INTEGER NOT NULL) WITHOUT ROWID',
  'CREATE INDEX IF NOT EXISTS aliases_by_age ON aliases (seen_at)',

  'CREATE TABLE ledger_rows (first INTEGER PRIMARY KEY, last INTEGER NOT NULL, lines BLOB NOT NULL)',
  'CREATE TABLE tree_rows (first INTEGER PRIMARY KEY, hashes BLOB NOT NULL)',
  'CREATE TABLE content_rows (first INTEGER PRIMARY KEY, last INTEGER NOT NULL, padding BLOB NOT NULL, body BLOB NOT NULL)',
  'CREATE TABLE record_keys (key INTEGER, id INTEGER, PRIMARY KEY (key, id)) WITHOUT ROWID',

  // The earliest of each time, among the page's envelopes that hold content.
  ...pages('record_pages', 'deadline', 'done_at'),
  'CREATE INDEX record_pages_by_deadline ON record_pages (deadline) WHERE deadline IS NOT NULL',
  'CREATE INDEX record_pages_by_done ON record_pages (done_at) WHERE done_at IS NOT NULL',

  // 1 if the page has an item in that state.
  ...pages('feed_pages', 'queued', 'parked'),
  'CREATE INDEX feed_pages_queued ON feed_pages (owner, page) WHERE queued = 1',
  'CREATE INDEX feed_pages_parked ON feed_pages (owner, page) WHERE parked = 1',

  // Where each envelope's feed items are.
  ...pages('release_pages'),
]

const VERSION_3 = [
  'CREATE TABLE IF NOT EXISTS recent_commits (slot INTEGER PRIMARY KEY, changes BLOB NOT NULL)',
  'CREATE TABLE IF NOT EXISTS consumers (peer TEXT, name TEXT, record TEXT NOT NULL, PRIMARY KEY (peer, name)) WITHOUT ROWID',
]

/** Creates this release's tables. upgrade.ts then moves the data of a version 1 store into them. */
export function prepareSchema(sql: Sql): void {
  sql.run('CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID')
  const version = readFact<number>(sql, 'schema_version') ?? 0
  if (version === MOVED)
    throw new Refusal(
      'store-moved',
      `This store has been moved to ${readFact(sql, 'moved_to')}, and starting it too would fork the ledger. Set \`store\` to that in stampgate.toml. If \`stampgate store move\` was cut short, run it again.`,
    )
  if (version > SCHEMA_VERSION) throw tooNew(version, SCHEMA_VERSION)
  if (version === SCHEMA_VERSION) return
  sql.transaction(() => {
    for (const statement of [...(version < 2 ? VERSION_2 : []), ...VERSION_3]) sql.run(statement)
    if (hasTable(sql, 'names')) migrateConsumers(sql)
    writeFact(sql, 'schema_version', SCHEMA_VERSION)
  })
}

/** The URL that the store has been moved to, or is being moved to. */
export function movedTo(sql: Sql): string | undefined {
  return hasTable(sql, 'facts') ? readFact(sql, 'moved_to') : undefined
}

/** Marks the store as moved to `url`. Undefined removes the mark. */
export function markMoved(sql: Sql, url: string | undefined): void {
  sql.transaction(() => {
    writeFact(sql, 'moved_to', url)
    // An earlier release may have moved the store, so the next opening must add what version 2 lacks.
    writeFact(sql, 'schema_version', url ? MOVED : 2)
  })
}

/** Whether tables of version 1 are still there. */
export function needsUpgrade(sql: Sql): boolean {
  return hasTable(sql, 'counters')
}

/** Every table and then every index, each with the statement that creates it. */
export function readSchema(sql: Sql): { type: string; name: string; sql: string }[] {
  return sql.all('SELECT type, name, sql FROM sqlite_master WHERE sql IS NOT NULL ORDER BY type DESC')
}

function hasTable(sql: Sql, name: string): boolean {
  return sql.first('SELECT 1 FROM sqlite_master WHERE name = ?', name) !== undefined
}
