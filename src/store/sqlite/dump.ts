// Copies a store as SQL statements, in small steps, while the gateway keeps writing and erasing. Temporary triggers note
// the key of each row that changes meanwhile, and those rows are copied again. No transaction stays open between steps,
// so erased content leaves the write-ahead log on time.

import { sum } from '../../base/collections.js'
import { Refusal } from '../../base/refusal.js'
import type { Sql, SqlValue } from '../../base/sql.js'
import { bytesOf } from './driver.js'
import { readSchema } from './schema.js'

/** A statement, which is to be run once for each row of parameters. */
export interface Batch {
  statement: string
  rows: SqlValue[][]
}

/** The rows in one batch. A row with only numbers is tiny, and any other may hold a whole envelope. */
const BATCH_ROWS = { numbers: 4096, others: 4 }

/** The changed rows that are read in one step. The dump ends with the first step that catches up. */
const STEP_BYTES = 16 * 1_048_576

/** A smaller batch counts as this large, which limits the queries in one step. */
const MIN_BATCH_BYTES = 16_384

/** The dump gives up once it has copied this many times as much as the store first had. */
const MAX_ROUNDS = 16

/** The dumps that are running. Each has its own temporary tables. */
const running = new Set<number>()

export function* dump(sql: Sql): Generator<Batch> {
  const schema = readSchema(sql)
  let id = 0
  while (running.has(id)) id++
  const tables = schema.flatMap(({ type, name }) => (type === 'table' ? new TableDump(sql, name, id) : []))
  running.add(id)
  try {
    // Without this, a row that REPLACE deletes fires no trigger.
    sql.run('PRAGMA recursive_triggers = ON')
    for (const table of tables) table.watch()
    for (const { sql: statement } of schema) yield { statement, rows: [[]] }
    let allowance = MAX_ROUNDS * STEP_BYTES
    for (const table of tables)
      for (const batch of table.all()) {
        allowance += MAX_ROUNDS * sizeOf(batch)
        yield batch
      }
    for (; allowance > 0; allowance -= STEP_BYTES) {
      // A step is read without a pause, so the last step completes the store as it was at one moment.
      const { batches, isLast } = takeStep(tables)
      yield* batches
      if (isLast) return
    }
    throw new Refusal('backup-failed', 'The store changes faster than the backup is read. Try at a quieter time.')
  } finally {
    for (const table of tables) table.unwatch()
    running.delete(id)
  }
}

function takeStep(tables: TableDump[]): { batches: Batch[]; isLast: boolean } {
  const batches: Batch[] = []
  let bytes = 0
  for (const table of tables)
    for (const [deleted, current] of table.takeChanged()) {
      batches.push(deleted, current)
      bytes += sizeOf(current)
      if (bytes >= STEP_BYTES) return { batches, isLast: false }
    }
  return { batches, isLast: true }
}

function sizeOf({ rows }: Batch): number {
  return Math.max(
    sum(rows.flat().map((value) => (typeof value === 'number' ? 8 : (value?.length ?? 0)))),
    MIN_BATCH_BYTES,
  )
}

/** Runs a batch on a new store. Any other kind of statement could reach beyond that store's file. */
export function applyBatch(sql: Sql, { statement, rows }: Batch): void {
  if (!/^(CREATE (TABLE|INDEX|UNIQUE INDEX)|REPLACE INTO|DELETE FROM) [^;]*$/.test(statement))
    throw new Refusal('file-unreadable', 'The backup has a statement that no backup needs. Use another copy.')
  for (const row of rows) sql.run(statement, ...row)
}

const TRIGGERS = { INSERT: ['NEW'], UPDATE: ['OLD', 'NEW'], DELETE: ['OLD'] }

class TableDump {
  readonly #key: string[]
  /** The key comes first. */
  readonly #columns: string[]
  readonly #limit: number
  /** The temporary table that has the keys of the changed rows. */
  readonly #changed: string

  constructor(
    private readonly sql: Sql,
    private readonly table: string,
    id: number,
  ) {
    const query = 'SELECT name, type, pk FROM pragma_table_info(?) ORDER BY pk'
    const columns = sql.all<{ name: string; type: string; pk: number }>(query, table)
    const key = columns.flatMap(({ name, pk }) => (pk ? name : []))
    this.#key = key.length > 0 ? key : ['rowid']
    this.#columns = [...new Set([...this.#key, ...columns.map(({ name }) => name)])]
    this.#limit = columns.every(({ type }) => type === 'INTEGER') ? BATCH_ROWS.numbers : BATCH_ROWS.others
    this.#changed = `changed_${id}_${table}`
  }

  watch(): void {
    this.sql.run(`CREATE TEMP TABLE ${this.#changed} (${this.#key}, PRIMARY KEY (${this.#key})) WITHOUT ROWID`)
    for (const [event, rows] of Object.entries(TRIGGERS)) {
      const keys = rows.map((row) => `(${this.#key.map((column) => `${row}.${column}`)})`)
      this.sql.run(`CREATE TEMP TRIGGER ${this.#changed}_${event} AFTER ${event} ON main.${this.table}
        BEGIN INSERT INTO ${this.#changed} VALUES ${keys} ON CONFLICT DO NOTHING; END`)
    }
  }

  unwatch(): void {
    for (const event of Object.keys(TRIGGERS)) this.sql.run(`DROP TRIGGER IF EXISTS ${this.#changed}_${event}`)
    this.sql.run(`DROP TABLE IF EXISTS ${this.#changed}`)
  }

  *all(): Generator<Batch> {
    for (let batch = this.#read('1'); batch.rows.length > 0; ) {
      yield batch
      batch = this.#read(this.#compareKey('>'), batch.rows.at(-1)?.slice(0, this.#key.length))
    }
  }

  /** Yields pairs of batches. The first deletes some changed rows, and the second adds those that still exist. */
  *takeChanged(): Generator<[Batch, Batch]> {
    const first = `SELECT ${this.#key} FROM ${this.#changed} ORDER BY ${this.#key} LIMIT ${this.#limit}`
    for (;;) {
      const keys = this.sql.all<Record<string, SqlValue>>(first).map((row) => Object.values(row))
      if (keys.length === 0) return
      const current = this.#read(`(${this.#key}) IN (${first})`)
      this.sql.run(`DELETE FROM ${this.#changed} WHERE (${this.#key}) IN (${first})`)
      yield [{ statement: `DELETE FROM ${this.table} WHERE ${this.#compareKey('=')}`, rows: keys }, current]
    }
  }

  #compareKey(operator: string): string {
    return `(${this.#key}) ${operator} (${this.#key.map(() => '?')})`
  }

  #read(where: string, values: SqlValue[] = []): Batch {
    const query = `SELECT ${this.#columns} FROM ${this.table} WHERE ${where} ORDER BY ${this.#key} LIMIT ${this.#limit}`
    const rows = this.sql.all<Record<string, SqlValue | ArrayBuffer>>(query, ...values)
    return {
      statement: `REPLACE INTO ${this.table} (${this.#columns}) VALUES (${this.#columns.map(() => '?')})`,
      rows: rows.map((row) =>
        Object.values(row).map((value) => (value instanceof ArrayBuffer ? bytesOf(value) : value)),
      ),
    }
  }
}
