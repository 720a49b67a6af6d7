// A schema for each gateway in the database that the whole run shares, and a look inside it.
import { execFileSync } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { join } from 'node:path'
import { inject, onTestFinished, TestRunner } from 'vitest'
import { POSTGRES, Postgres } from '../../bench/postgres-server.js'
import { StoreKey } from '../../src/store/store-key.js'
import { needed } from './environment.js'
import { useRealTime } from './time.js'

export const STORE_KEY = StoreKey.generate()

/** Skips the test that is running, if there is no server. */
function requirePostgres() {
  if (!needed('PostgreSQL', POSTGRES)) TestRunner.getCurrentTest().context.skip('PostgreSQL is not installed')
  useRealTime()
}

export function newDatabase(url = inject('database')) {
  requirePostgres()
  return `${url}?schema=test_${randomUUID().replaceAll('-', '')}`
}

/** A server that one test may stop. */
export async function ownPostgres(...settings) {
  requirePostgres()
  const postgres = await Postgres.start(...settings)
  onTestFinished(() => postgres.remove())
  return postgres
}

export function postgresTool(name, store, args, input = undefined) {
  const url = new URL(store)
  const env = { ...process.env, PGOPTIONS: `-c search_path=${url.searchParams.get('schema') ?? 'stampgate'}` }
  url.search = ''
  return execFileSync(join(POSTGRES, name), ['-d', url.href, ...args], {
    env,
    input,
    maxBuffer: 2 ** 28,
    stdio: 'pipe',
  })
}

/** Rows of text, from Debian's client. */
export const sql = (store, query) =>
  String(postgresTool('psql', store, ['-AtXq', '-v', 'ON_ERROR_STOP=1', '-c', query]))
    .split('\n')
    .filter(Boolean)
    .map((line) => line.split('|'))

export const dumpOf = (store, ...flags) =>
  postgresTool('pg_dump', store, ['-n', new URL(store).searchParams.get('schema') ?? 'stampgate', ...flags])

/** Every row, and the content decrypted. */
export function readableIn(store) {
  const key = new StoreKey(STORE_KEY)
  const rows = sql(
    store,
    "SELECT shards.id, contents.id, encode(sealed, 'hex') FROM contents JOIN shards USING (shard)",
  )
  const opened = rows.map(([shard, id, sealed]) => key.decrypt(Buffer.from(sealed, 'hex'), `${shard} ${id}`))
  return Buffer.concat([dumpOf(store), ...opened])
}
