export type SqlValue = string | number | null | Uint8Array

/** What the store and the audit need from SQLite. A query has at most 100 parameters, and no text contains a NUL. */
export interface Sql {
  all<Row>(query: string, ...values: SqlValue[]): Row[]
  first<Row>(query: string, ...values: SqlValue[]): Row | undefined
  run(query: string, ...values: SqlValue[]): void
  /**
   * The writes are durable before any later response or request leaves the process. Writes nothing if `work` throws.
   */
  transaction<T>(work: () => T): T
}

type Columns = Record<string, SqlValue | undefined>

export function insert(sql: Sql, table: string, row: Columns): void {
  const columns = Object.keys(row)
  const query = `INSERT INTO ${table} (${columns.join()}) VALUES (?${',?'.repeat(columns.length - 1)})`
  sql.run(query, ...Object.values(row).map((value) => value ?? null))
}
