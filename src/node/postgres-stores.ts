// Opens the PostgreSQL stores that a folder's settings name.

import { existsSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { attempt, Refusal, reasonOf } from '../base/refusal.js'
import type { Revocations } from '../chain/revocations.js'
import type { Config } from '../config/schema.js'
import type { Log } from '../gateway/log.js'
import { type Address, readAddress } from '../store/postgres/address.js'
import { PostgresClusterStore } from '../store/postgres/cluster.js'
import { Database, DatabaseFault } from '../store/postgres/database.js'
import { recountIfNeeded } from '../store/postgres/recount.js'
import { inspect, type Owner, prepare, shardStates } from '../store/postgres/schema.js'
import { PostgresStore } from '../store/postgres/store.js'
import type { ShardState } from '../store/state.js'
import type { Stores } from '../store/stores.js'
import { openBucket } from './bucket.js'
import { makePrivateFolder, readText, writeWhole } from './files.js'
import type { Folder } from './folder.js'

/** A database that is started at the same moment as the gateway has this long to come up. */
const STARTUP_WAIT_MS = 10_000

/** Temporary errors: DNS or network failures, and a server that is starting, busy, deadlocked or not yet promoted. */
const TEMPORARY_CODES = /^(E(CONN|NOTFOUND|AI_|NOENT|HOST|NET|TIMEDOUT|PIPE)|08|40|53|57P|25006)/
const TEMPORARY_REASONS = /terminated|timeout|read-only/

/** The same fault is logged at most this often. */
const LOG_EVERY_MS = 30_000

const ADVICE: [RegExp, string][] = [
  [
    /password|SASL/i,
    'Give the right one in store_password_file or PGPASSWORD, or to `store move` with --password-file.',
  ],
  [/not support SSL/, 'A database beyond loopback needs TLS. Set `ssl = on` at the server.'],
  [/altnames|match certificate/i, 'Use a host name that its certificate has, or sslmode=verify-ca.'],
  [/certificate/i, 'Add ?sslrootcert=FILE to the URL, with the certificate of its authority.'],
  [/does not exist/, 'Create it, or correct the URL.'],
  [/permission denied/, 'Make that user the owner of the database, or of the schema.'],
  [/read-only/, 'That server is a standby. Name the primary.'],
  [/too many|slots are reserved|no more connections/, 'Each replica uses up to nine connections. Raise the limit.'],
  [/./, 'Check the URL, and that the server runs and lets this machine in.'],
]

export async function openDatabase(folder: Folder, config: Config, log: Log): Promise<Stores> {
  const [owner, bucket] = [ownerIn(folder, config), openBucket(folder, config)]
  const database = connect(folder, config, log)
  const cluster = new PostgresClusterStore(database, () =>
    log('warn', 'listen-unavailable', {
      reason:
        'LISTEN gets no notifications, so this replica polls. If a connection pooler is in between, set it to session mode.',
    }),
  )
  const close = (): Promise<void> => {
    cluster.close()
    return database.close()
  }
  try {
    let isNew = false
    const ids = await retryUntilUp(() =>
      prepare(database, owner, () => {
        requireFirstStart(folder, config)
        isNew = true
      }),
    )
    if (isNew) log('warn', 'store-created', { database: config.store })
    markDatabaseMade(folder)
    const stores = ids.map((id, shard) => new PostgresStore(database, cluster, owner.key, shard, id))
    const corrected = await retryUntilUp(() => recountIfNeeded(database, stores))
    if (corrected > 0) log('warn', 'counts-repaired', { rows: corrected })
    // Opens the other connections that a start needs.
    await retryUntilUp(() => cluster.meet())
    return { byShard: new Map(stores.entries()), bucket, cluster, close }
  } catch (error) {
    await close()
    throw explained(error, config, folder)
  }
}

/** The marker distinguishes a lost database from one that never existed. A read-only folder gets no marker. */
function markDatabaseMade({ dataDir, databaseMarker }: Folder): void {
  if (existsSync(databaseMarker)) return
  attempt(() => {
    makePrivateFolder(dataDir)
    writeWhole(databaseMarker, '')
  })
}

function requireFirstStart({ dataDir, databaseMarker, movedFile }: Folder, { store }: Config): void {
  if (!existsSync(databaseMarker) && !existsSync(movedFile)) return
  throw new Refusal(
    'store-missing',
    `${store} has no tables, but this gateway has had a ledger and queues in a database. Correct the URL and its ?schema=, or restore the database. To start anew without them, remove ${dataDir}.`,
  )
}

/** Tests the database for `stampgate check`, and returns what it found. It writes nothing. */
export async function probeDatabase(folder: Folder, config: Config): Promise<string> {
  const owner = ownerIn(folder, config)
  return withDatabase(folder, config, async (database) => {
    if ((await inspect(database, database, owner)) > 0) return 'answers, and is under this store key'
    requireFirstStart(folder, config)
    return 'answers, and has no tables yet'
  })
}

/**
 * Records revocations in the database, so that other replicas stop using those keys before their folders have the
 * cards.
 */
export async function recordRevocations(folder: Folder, config: Config, revocations: Revocations): Promise<void> {
  await withDatabase(folder, config, async (database) => {
    if ((await inspect(database, database, ownerIn(folder, config))) > 0)
      await new PostgresClusterStore(database).revoke(revocations)
  })
}

export function statesInDatabase(folder: Folder, config: Config): Promise<ShardState[]> {
  return withDatabase(folder, config, async (database) =>
    (await inspect(database, database, ownerIn(folder, config))) > 0 ? shardStates(database, database.schema) : [],
  )
}

async function withDatabase<T>(folder: Folder, config: Config, work: (database: Database) => Promise<T>): Promise<T> {
  const database = connect(folder, config, () => undefined)
  try {
    return await work(database)
  } catch (error) {
    throw explained(error, config, folder)
  } finally {
    await database.close()
  }
}

export function ownerIn(folder: Folder, { id, shards }: Config): Owner {
  return { gateway: id, shards, key: folder.storeKey() }
}

function passwordOf(folder: Folder, { store_password_file: file }: Config): string | undefined {
  return file ? readText(folder.path(file)).replace(/[\r\n]+$/, '') : process.env.PGPASSWORD
}

export function connect(folder: Folder, config: Config, log: Log): Database {
  const { store = '' } = config
  const readFile = (file: string): string => readText(folder.path(file))
  const password = (): string | undefined => passwordOf(folder, config)
  // Read the password now, so that a missing file is reported even if the server asks for no password.
  password()
  const loggedAt = new Map<string, number>()
  return new Database({ address: readAddress(store) as Address, password, readFile }, (error) => {
    const now = performance.now()
    for (const [reason, at] of loggedAt) if (now - at > LOG_EVERY_MS) loggedAt.delete(reason)
    if (loggedAt.has(error)) return
    loggedAt.set(error, now)
    log('error', 'database-failed', { error })
  })
}

/** Turns a database fault into a message for the operator. */
export function explained(error: unknown, config: Config, folder?: Folder): unknown {
  if (!(error instanceof DatabaseFault)) return error
  const reason = reasonOf(error.cause).replace(/^SASL.*password must be.*/, 'it asks for a password')
  const isPadded = folder && /password|SASL/i.test(reason) && /^\s|\s$/.test(passwordOf(folder, config) ?? '')
  const advice = isPadded
    ? `The password in ${config.store_password_file ?? 'PGPASSWORD'} begins or ends with white space, which counts as part of it. Remove that.`
    : ADVICE.find(([pattern]) => pattern.test(reason))?.[1]
  return new Refusal(error.code, `The database at ${config.store} cannot be used: ${reason}. ${advice}`)
}

async function retryUntilUp<T>(call: () => Promise<T>): Promise<T> {
  for (const end = performance.now() + STARTUP_WAIT_MS; ; await sleep(250)) {
    try {
      return await call()
    } catch (error) {
      const isTemporary =
        error instanceof DatabaseFault &&
        (TEMPORARY_CODES.test(error.causeCode) || TEMPORARY_REASONS.test(reasonOf(error.cause)))
      if (!isTemporary || performance.now() > end) throw error
    }
  }
}
