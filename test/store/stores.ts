// Every store that the contract is run against.

import { once } from 'node:events'
import { join } from 'node:path'
import { afterAll, describe, inject, onTestFinished } from 'vitest'
import WebSocket from 'ws'
import { Reserve } from '../../src/node/reserve.js'
import { StoreFile } from '../../src/node/store-file.js'
import { readAddress } from '../../src/store/postgres/address.js'
import { PostgresClusterStore } from '../../src/store/postgres/cluster.js'
import { Database } from '../../src/store/postgres/database.js'
import { prepare } from '../../src/store/postgres/schema.js'
import { PostgresStore } from '../../src/store/postgres/store.js'
import { claim } from '../../src/store/sqlite/owner.js'
import { SqliteStore } from '../../src/store/sqlite/store.js'
import type { Store } from '../../src/store/store.js'
import { StoreKey } from '../../src/store/store-key.js'
import { scratch } from '../support/environment.js'
import { newDatabase, STORE_KEY } from '../support/postgres.js'
import { bundleForWorkerd, miniflare } from '../support/runtimes.js'
import { withDatabaseFaults, withFaults } from './faults.js'
import { decode, encode } from './wire.js'

/** A new, empty place for a store, which goes when the test ends. */
export interface Place {
  /** Each call forgets all that was in memory, as a restart does. */
  open(): Promise<Store>
  /** The next commit fails: part of the way through, or after it has landed. */
  failNext(fault: { afterWrites: number } | { landed: true }): unknown
  /** Runs a statement behind the store's back, and returns its rows. `query` is given the prefix of table names. */
  sql(query: (schema: string) => string): Promise<object[]>
  /** Where its files are, if erasure must leave nothing in them. */
  dir?: string
}

const STORES: [name: string, project: string, make: () => Place | Promise<Place>][] = [
  ['SQLite', 'node', () => inFile()],
  ['SQLite with hardly any memory', 'node', () => inFile({ cacheBytes: 20_000, keysInMemory: 3 })],
  ['a Durable Object', 'workerd', inObject],
  ['PostgreSQL', 'postgres', inDatabase],
]

export function describeEachStore(suite: (make: () => Place | Promise<Place>) => void): void {
  for (const [name, project, make] of STORES) if (project === inject('store')) describe(name, () => suite(make))
  afterAll(async () => {
    await workerd?.dispose()
    workerd = undefined
  })
}

function inFile(limits = {}): Place {
  const dir = scratch()
  const quiet = () => undefined
  let file: StoreFile | undefined
  onTestFinished(() => file?.close())
  const place = {
    dir,
    sql: async (query) => file.all(query('')),
    async open() {
      file?.close()
      file = Object.assign(new StoreFile(join(dir, 'store.db'), 8_000_000, new Reserve(dir), quiet), limits)
      claim(file, { gateway: 'acme.gateway', shard: 0, shards: 1 })
      place.failNext = withFaults(file)
      return new SqliteStore(file, quiet)
    },
  }
  return place
}

function inDatabase(): Place {
  const address = readAddress(newDatabase())
  const database = new Database({ address, password: () => undefined, readFile: String }, () => undefined)
  onTestFinished(() => database.close())
  const key = new StoreKey(STORE_KEY)
  return {
    failNext: withDatabaseFaults(database),
    async sql(query) {
      const transaction = await database.begin()
      const done = Promise.all([transaction.query(query(`${database.schema}.`)), transaction.commit()])
      return (await done.finally(transaction.end))[0]
    },
    async open() {
      const [id] = await prepare(database, { gateway: 'acme.gateway', shards: 1, key })
      return new PostgresStore(database, new PostgresClusterStore(database), key, 0, id)
    },
  }
}

let workerd: ReturnType<typeof miniflare> | undefined

async function inObject(): Promise<Place> {
  workerd ??= miniflare(bundleForWorkerd("export { default, StoreObject } from './test/store/object.js'"), {
    durableObjects: { STORES: { className: 'StoreObject', useSQLite: true } },
  })
  const ws = new WebSocket(await workerd.ready)
  onTestFinished(() => ws.terminate())
  await once(ws, 'open')
  const answers = []
  ws.on('message', (data) => {
    const { number, value, error } = decode(String(data))
    answers[number](error ? Promise.reject(error) : value)
  })
  const call = (method, ...args) =>
    new Promise((resolve) => ws.send(encode({ number: answers.push(resolve) - 1, method, args })))
  const methods = Object.getOwnPropertyNames(SqliteStore.prototype).map((name) => [name, call.bind(undefined, name)])
  return {
    open: async () => ({ ...Object.fromEntries(methods), id: await call('open') }),
    failNext: (fault) => call('failNext', fault),
    sql: (query) => call('sql', query('')),
  }
}
