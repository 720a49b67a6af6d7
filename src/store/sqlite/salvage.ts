// SQLite can neither read nor delete a row behind a damaged page, so content there could never be erased. Salvaging
// copies everything that is readable into a new file.

import { insert, type Sql, type SqlValue } from '../../base/sql.js'
import { bytesOf } from './driver.js'
import { damagedBookkeeping } from './facts.js'
import { PAGE_LENGTH } from './pages.js'
import { readSchema } from './schema.js'

type Row = Record<string, SqlValue>

/** The columns that order each table without a rowid. */
const ORDER: Record<string, string> = {
  facts: 'name',
  names: 'peer, name',
  consumers: 'peer, name',
  aliases: 'name',
  record_keys: 'key, id',
}

/** Returns the tables that lost rows. Throws if the store's own bookkeeping is among them. */
export function salvage(from: Sql, to: Sql): string[] {
  const lost: string[] = []
  for (const { type, name, sql } of readSchema(from)) {
    to.run(sql)
    if (type === 'table' && !copyTable(from, to, name)) lost.push(name)
  }
  if (['facts', 'terms', 'recent_commits'].some((table) => lost.includes(table))) throw damagedBookkeeping()
  // Adds an empty row for each lost page of records. It reads as damaged, so the store erases that page's content.
  to.run(`WITH RECURSIVE covered (page, last) AS (
      SELECT first / ${PAGE_LENGTH}, last / ${PAGE_LENGTH} FROM content_rows
      UNION ALL SELECT page + 1, last FROM covered WHERE page < last)
    INSERT OR IGNORE INTO record_pages SELECT '', page, 0, NULL, x'' FROM covered WHERE ${Number(lost.includes('record_pages'))}`)
  return lost
}

/**
 * Copies rows in ascending order. After a failure it finds a later row, and reads backwards from there to the damage.
 */
function copyTable(from: Sql, to: Sql, table: string): boolean {
  const order = (ORDER[table] ?? 'rowid').split(', ')
  const keys = order.map((_, index) => `key_${index}`)
  const select = `SELECT ${order.map((column, index) => `${column} AS ${keys[index]}`)}, * FROM ${table}`
  /**
   * The row next to `key`, or the first row in that direction if the key is empty. Null if damage prevents the read.
   */
  const next = (key: SqlValue[], direction: 'ASC' | 'DESC'): Row | undefined | null => {
    const where = key.length > 0 ? `(${order}) ${direction === 'ASC' ? '>' : '<'} (${key.map(() => '?')})` : '1'
    try {
      return from.first<Row>(
        `${select} WHERE ${where} ORDER BY ${order.map((each) => `${each} ${direction}`)} LIMIT 1`,
        ...key,
      )
    } catch {
      return null
    }
  }
  const keyOf = (row: Row): SqlValue[] => keys.map((name) => row[name] as SqlValue)
  const copy = (row: Row): SqlValue[] => {
    const columns = Object.entries(row).filter(([name]) => !keys.includes(name) && name !== '_metadata')
    const values = columns.map(([name, value]) => [name, value instanceof ArrayBuffer ? bytesOf(value) : value])
    insert(to, table, Object.fromEntries(values))
    return keyOf(row)
  }

  let whole = true
  for (let reached: SqlValue[] = []; ; ) {
    const row = next(reached, 'ASC')
    if (row === undefined) return whole
    if (row) {
      reached = copy(row)
      continue
    }
    whole = false
    const beyond = beyondDamage(reached, order.length, next)
    if (!beyond || String(keyOf(beyond)) === String(reached)) return false
    const top = copy(beyond)
    for (let back = next(top, 'DESC'); back && String(keyOf(back)) !== String(reached); )
      back = next(copy(back), 'DESC')
    reached = top
  }
}

/**
 * Finds a readable row after `reached`. With numeric keys it takes ever longer steps. Otherwise it tries the last row.
 */
function beyondDamage(
  [reached = 0]: SqlValue[],
  columns: number,
  next: (key: SqlValue[], direction: 'ASC' | 'DESC') => Row | undefined | null,
): Row | undefined | null {
  for (let leap = 1; typeof reached === 'number' && leap < 2 ** 48; leap *= 2) {
    const row = next(Array<SqlValue>(columns).fill(reached + leap), 'ASC')
    if (row) return row
    if (row === undefined) break
  }
  return next([], 'DESC')
}
