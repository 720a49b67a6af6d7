// Stores the ledger's lines. The lines that are written together share rows.

import { inRuns } from '../../base/collections.js'
import type { Sql } from '../../base/sql.js'
import type { EntryOf } from '../../evidence/entry.js'
import { LEDGER_ROW_BYTES, pack, unpack } from '../packing.js'
import type { Cache } from './cache.js'
import { type Blob, bytesOf } from './driver.js'

interface Row {
  first: number
  lines: string[]
}

export class LedgerLines {
  /** The last lines of the ledger, which the next `flush` writes. */
  #waiting?: Row

  constructor(
    private readonly sql: Sql,
    private readonly cache: Cache,
    private readonly damaged: (table: string) => void,
  ) {}

  read(first: number, last: number, bytes: number): string[] {
    const found: string[] = []
    for (let size = 0; first + found.length <= last && size < bytes; ) {
      const next = first + found.length
      const row = this.#rowFor(next, first === last)
      const lines = row?.lines.slice(next - row.first, last + 1 - row.first) ?? []
      if (lines.length === 0) break
      found.push(...lines)
      for (const line of lines) size += line.length
    }
    return found
  }

  termsBefore(seq: number): EntryOf<'terms'> | undefined {
    const row = this.sql.first<{ line: string }>('SELECT line FROM terms WHERE seq < ? ORDER BY seq DESC LIMIT 1', seq)
    return row && (JSON.parse(row.line) as EntryOf<'terms'>)
  }

  /** Appends lines in memory. */
  add(first: number, lines: string[]): void {
    this.#waiting = { first: this.#waiting?.first ?? first, lines: this.#waiting?.lines.concat(lines) ?? lines }
  }

  flush(): void {
    if (this.#waiting) this.write(this.#waiting.first, this.#waiting.lines)
    this.#waiting = undefined
  }

  write(first: number, lines: string[]): void {
    let next = first
    for (const run of inRuns(lines, LEDGER_ROW_BYTES, (line) => line.length)) {
      this.sql.run('INSERT INTO ledger_rows VALUES (?, ?, ?)', next, next + run.length - 1, pack(run.join('\n')))
      next += run.length
    }
  }

  /** Keeps a copy of a terms entry, which pruning does not touch. */
  keepTerms(seq: number, line: string): void {
    this.sql.run('INSERT INTO terms VALUES (?, ?)', seq, line)
  }

  /** Call it after a `flush`. */
  dropThrough(seq: number): void {
    const row = this.#rowFor(seq)
    this.sql.run('DELETE FROM ledger_rows WHERE first <= ?', seq)
    if (row) this.write(seq + 1, row.lines.slice(seq + 1 - row.first))
  }

  /** Only a lookup of a single line caches its row. An export would evict everything else from the cache. */
  #rowFor(seq: number, keep = false): Row | undefined {
    if (this.#waiting && seq >= this.#waiting.first) return this.#waiting
    const query = 'SELECT first, last, lines FROM ledger_rows WHERE first <= ? ORDER BY first DESC LIMIT 1'
    const row = this.sql.first<{ first: number; last: number; lines: Blob }>(query, seq)
    if (!row || row.last < seq) return undefined
    const key = `ledger ${row.first}`
    const text = this.cache.get<string>(key) ?? unpack(bytesOf(row.lines))
    if (text === undefined) return void this.damaged('ledger_rows')
    if (keep) this.cache.set(key, text, text.length)
    return { first: row.first, lines: text.split('\n') }
  }
}
