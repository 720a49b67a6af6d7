import Database from 'libsql'
import { Refusal } from '../base/refusal.js'
import type { Sql, SqlValue } from '../base/sql.js'

const SETTINGS = {
  // The exclusive lock keeps a second process out, and dies with this one. Erasure relies on the page size, on
  // secure_delete, and on nothing spilling into temporary files.
  store: `PRAGMA locking_mode = EXCLUSIVE; PRAGMA page_size = 4096; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
    PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY; PRAGMA cache_size = -8000; PRAGMA wal_autocheckpoint = 1000;
    BEGIN IMMEDIATE; COMMIT`,
  copy: 'PRAGMA page_size = 4096; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY',
  scratch: 'PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA temp_store = FILE; PRAGMA cache_size = -16000',
}

export function isDiskFull(error: unknown): boolean {
  return (error as { code?: string }).code === 'SQLITE_FULL'
}

/** SQLite on Node. */
export class Sqlite implements Sql {
  readonly #database: Database.Database
  readonly #statements = new Map<string, { kind: keyof Sql; statement: Database.Statement }>()

  constructor(file: string, use: keyof typeof SETTINGS = 'store') {
    this.#database = new Database(file)
    try {
      this.#database.exec(SETTINGS[use])
    } catch (error) {
      this.#database.close()
      const { code, message } = error as { code?: string; message: string }
      if (use === 'store' && isDiskFull(error)) throw error
      if (code === 'SQLITE_BUSY')
        throw new Refusal('store-locked', `${file} is in use by another process. Stop that gateway first.`)
      throw new Refusal(
        'store-unavailable',
        `${file} cannot be opened: ${message}. Check that its folder is writable and that the disk works. If the file is damaged, restore a backup.`,
      )
    }
  }

  all<Row>(query: string, ...values: SqlValue[]): Row[] {
    return this.#with('all', query, (statement) => statement.all(values) as Row[])
  }

  first<Row>(query: string, ...values: SqlValue[]): Row | undefined {
    return this.#with('first', query, (statement) => statement.get(values) as Row | undefined)
  }

  run(query: string, ...values: SqlValue[]): void {
    this.#with('run', query, (statement) => statement.run(values))
  }

  transaction<T>(work: () => T): T {
    this.run('BEGIN IMMEDIATE')
    try {
      const value = work()
      this.#database.exec('COMMIT')
      return value
    } finally {
      if (this.#database.inTransaction) this.#database.exec('ROLLBACK')
    }
  }

  /** Moves the WAL into the database file, and empties the WAL. */
  checkpoint(): void {
    this.#database.exec('PRAGMA wal_checkpoint(TRUNCATE)')
  }

  /**
   * libsql keeps the file open until its statements are garbage collected, so this releases the WAL and the lock first.
   */
  close(): void {
    try {
      const release = 'PRAGMA journal_mode = DELETE; PRAGMA locking_mode = NORMAL; PRAGMA schema_version'
      this.#database.exec(this.#database.inTransaction ? 'COMMIT' : release)
    } finally {
      this.#statements.clear()
      this.#database.close()
    }
  }

  /**
   * libsql cannot reuse a statement with another method, or with any method after an error. Then it is prepared again.
   */
  #with<T>(kind: keyof Sql, query: string, use: (statement: Database.Statement) => T): T {
    let prepared = this.#statements.get(query)
    if (prepared?.kind !== kind) {
      prepared = { kind, statement: this.#database.prepare(query) }
      this.#statements.set(query, prepared)
    }
    try {
      return use(prepared.statement)
    } catch (error) {
      this.#statements.delete(query)
      throw error
    }
  }
}
