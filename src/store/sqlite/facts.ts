// Small values as JSON, each under a name.
import { Refusal } from '../../base/refusal.js'
import type { Sql } from '../../base/sql.js'

export function readFact<T>(sql: Sql, name: string): T | undefined {
  const row = sql.first<{ value: string }>('SELECT value FROM facts WHERE name = ?', name)
  return row && parseValue(row.value)
}

/** The facts named `KIND SUBJECT`, by subject. */
export function readFacts<T>(sql: Sql, kind: string): Map<string, T> {
  const query = 'SELECT name, value FROM facts WHERE name > ? AND name < ?'
  const rows = sql.all<{ name: string; value: string }>(query, `${kind} `, `${kind}!`)
  return new Map(rows.map(({ name, value }) => [name.slice(kind.length + 1), parseValue(value)]))
}

/** Stores a fact, or deletes it if the value is undefined. */
export function writeFact(sql: Sql, name: string, value: unknown): void {
  if (value === undefined) sql.run('DELETE FROM facts WHERE name = ?', name)
  else sql.run('INSERT INTO facts VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2', name, JSON.stringify(value))
}

export function damagedBookkeeping(): Refusal {
  return new Refusal('store-damaged', "The store's own bookkeeping is damaged. Check the disk, and restore a backup.")
}

export function parseValue<T>(text: string): T {
  try {
    return JSON.parse(text) as T
  } catch {
    throw damagedBookkeeping()
  }
}
