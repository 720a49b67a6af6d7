import type { Sql } from '../../base/sql.js'
import { ALIAS_KEPT_MS, aliasRows, decryptAliases } from '../aliases.js'
import type { Changes } from '../store.js'

export function writeAliases(sql: Sql, changes: Changes): void {
  const rows = aliasRows(changes)
  if (rows.length === 0) return
  for (const { name, sealed, seen_at } of rows)
    sql.run('INSERT OR REPLACE INTO aliases VALUES (?, ?, ?)', name, sealed, seen_at)
  const oldest = 'SELECT name FROM aliases WHERE seen_at < ? LIMIT ?'
  sql.run(`DELETE FROM aliases WHERE name IN (${oldest})`, changes.at - ALIAS_KEPT_MS, rows.length * 2)
}

export function readAliases(sql: Sql, hub: string, aliases: string[]): Map<string, string> {
  const query = 'SELECT sealed FROM aliases WHERE name = ?'
  return decryptAliases(hub, aliases, (name) => sql.first<{ sealed: string }>(query, name)?.sealed)
}
