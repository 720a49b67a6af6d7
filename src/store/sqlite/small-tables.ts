// Reads whole tables for a move to PostgreSQL. The `Store` interface returns their rows only by name.
import type { Sql } from '../../base/sql.js'
import type { AliasRow } from '../aliases.js'
import type { Changes } from '../store.js'
import { readConsumers } from './consumers.js'
import { readFacts } from './facts.js'

/** Adds the notes, the consumers and the terms to `changes`. */
export function copySmallTables(sql: Sql, changes: Changes): void {
  const { notes, termsLines } = changes
  for (const [name, value] of readFacts(sql, 'note')) notes.set(name, value)
  for (const { seq, line } of sql.all<{ seq: number; line: string }>('SELECT seq, line FROM terms'))
    termsLines.set(seq, line)
  for (const { peer } of sql.all<{ peer: string }>('SELECT DISTINCT peer FROM consumers'))
    for (const consumer of readConsumers(sql, peer)) changes.putConsumer(peer, consumer.name, consumer)
}

export function aliasesAfter(sql: Sql, name: string, most: number): AliasRow[] {
  return sql.all('SELECT name, sealed, seen_at FROM aliases WHERE name > ? ORDER BY name LIMIT ?', name, most)
}

/** Deletes the content of a store that has been moved, because no gateway would erase it on time any more. */
export function dropContent(sql: Sql): void {
  const step = 'DELETE FROM content_rows WHERE first IN (SELECT first FROM content_rows LIMIT 64)'
  while (sql.first('SELECT 1 FROM content_rows')) sql.transaction(() => sql.run(step))
}
