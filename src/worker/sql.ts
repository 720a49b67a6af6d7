import type { DurableObjectStorage } from '@cloudflare/workers-types'
import type { Sql, SqlValue } from '../base/sql.js'

/** The store's driver in a Durable Object. The platform holds back every message until earlier writes are durable. */
export function objectSql(storage: DurableObjectStorage): Sql {
  return {
    all: <Row>(query: string, ...values: SqlValue[]) => storage.sql.exec(query, ...values).toArray() as Row[],
    first: <Row>(query: string, ...values: SqlValue[]) =>
      storage.sql.exec(query, ...values).toArray()[0] as Row | undefined,
    run: (query, ...values) => void storage.sql.exec(query, ...values).toArray(),
    transaction: (work) => storage.transactionSync(work),
    usedBytes: () => storage.sql.databaseSize,
    // The journal is the platform's own.
    scrub: () => undefined,
  }
}
