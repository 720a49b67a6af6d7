// Stores the hashes of the ledger's trees. The hashes of one commit share rows.
import type { Sql } from '../../base/sql.js'
import { hashRows } from '../packing.js'
import type { Changes } from '../store.js'

export function readHashes(sql: Sql, places: number[]): Map<number, string> {
  const query = `SELECT lower(hex(substr(hashes, 32 * (?1 - first) + 1, 32))) AS hash
    FROM tree_rows WHERE first <= ?1 ORDER BY first DESC LIMIT 1`
  const found = places.map((place): [number, string] => [place, sql.first<{ hash: string }>(query, place)?.hash ?? ''])
  return new Map(found.filter(([, hash]) => hash.length === 64))
}

export function writeHashes(sql: Sql, { hashes }: Changes): void {
  for (const { first, bytes } of hashRows(hashes)) sql.run('INSERT INTO tree_rows VALUES (?, ?)', first, bytes)
}

/** The raw rows, for moving a store. */
export function hashRowsAfter(sql: Sql, first: number, most: number): Changes['hashes'][] {
  const query = 'SELECT first, lower(hex(hashes)) AS hex FROM tree_rows WHERE first > ? ORDER BY first LIMIT ?'
  const rows = sql.all<{ first: number; hex: string }>(query, first, most)
  return rows.map((row) => ({ first: row.first, list: row.hex.match(/.{64}/g) ?? [] }))
}
