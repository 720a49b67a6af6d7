// Stores the hashes of the ledger's trees. The hashes that are written together share rows.
import type { Sql } from '../../base/sql.js'
import { hashRows } from '../packing.js'
import type { Changes } from '../store.js'

export class TreeHashes {
  /** The runs of hashes that the next `flush` writes. A new tree begins a new run. */
  readonly #waiting: Changes['hashes'][] = []

  constructor(private readonly sql: Sql) {}

  read(places: number[]): Map<number, string> {
    const found = places.map((place): [number, string] => [place, this.#at(place) ?? ''])
    return new Map(found.filter(([, hash]) => hash.length === 64))
  }

  /** Appends hashes in memory. */
  add({ first, list }: Changes['hashes']): void {
    const last = this.#waiting.at(-1)
    if (last && last.first + last.list.length === first) last.list = last.list.concat(list)
    else if (list.length > 0) this.#waiting.push({ first, list })
  }

  flush(): void {
    for (const { first, bytes } of this.#waiting.splice(0).flatMap(hashRows))
      this.sql.run('INSERT INTO tree_rows VALUES (?, ?)', first, bytes)
  }

  #at(place: number): string | undefined {
    const run = this.#waiting.findLast(({ first }) => first <= place)
    if (run) return run.list[place - run.first]
    const query = `SELECT lower(hex(substr(hashes, 32 * (?1 - first) + 1, 32))) AS hash
      FROM tree_rows WHERE first <= ?1 ORDER BY first DESC LIMIT 1`
    return this.sql.first<{ hash: string }>(query, place)?.hash
  }
}

/** The raw rows, for moving a store. The store must have been flushed. */
export function hashRowsAfter(sql: Sql, first: number, most: number): Changes['hashes'][] {
  const query = 'SELECT first, lower(hex(hashes)) AS hex FROM tree_rows WHERE first > ? ORDER BY first LIMIT ?'
  const rows = sql.all<{ first: number; hex: string }>(query, first, most)
  return rows.map((row) => ({ first: row.first, list: row.hex.match(/.{64}/g) ?? [] }))
}
