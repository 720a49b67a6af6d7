import type { DurableObjectStorage } from '@cloudflare/workers-types'
import type { SqlValue } from '../base/sql.js'
import type { Driver } from '../store/sqlite/driver.js'

/** The store's driver in a Durable Object. The platform holds back every message until earlier writes are durable. */
export function objectDriver(storage: DurableObjectStorage, memoryBudget: () => number): Driver {
  const all = <Row>(query: string, ...values: SqlValue[]): Row[] =>
    storage.sql.exec(query, ...values).toArray() as Row[]
  return {
    all,
    first: <Row>(query: string, ...values: SqlValue[]) => all<Row>(query, ...values)[0],
    run: (query, ...values) => void all(query, ...values),
    transaction: (work) => storage.transactionSync(work),
    get cacheBytes() {
      return memoryBudget() / 8
    },
    // Keys that waited in memory would have to be computed again after every hibernation.
    keysInMemory: 0,
    // The platform manages the disk and the write-ahead log.
    space: () => ({ used: storage.sql.databaseSize, hasRoom: true }),
    scrub: () => undefined,
  }
}
