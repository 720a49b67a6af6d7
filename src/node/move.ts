// Moves a stopped gateway's store from its files to PostgreSQL. An interrupted move can be run again. At no moment can
// a gateway start on both stores.

import { existsSync } from 'node:fs'
import { rm } from 'node:fs/promises'
import { resolve } from 'node:path'
import { systemClock } from '../base/clock.js'
import { Refusal } from '../base/refusal.js'
import { isS3 } from '../config/bucket-address.js'
import type { Config } from '../config/schema.js'
import type { Log } from '../gateway/log.js'
import { objectsOf } from '../store/bucket.js'
import { PostgresClusterStore } from '../store/postgres/cluster.js'
import type { Database } from '../store/postgres/database.js'
import { type Loaded, load } from '../store/postgres/load.js'
import { type Owner, prepare } from '../store/postgres/schema.js'
import { PostgresStore } from '../store/postgres/store.js'
import { readFact } from '../store/sqlite/facts.js'
import { markMoved, movedTo } from '../store/sqlite/schema.js'
import { dropContent } from '../store/sqlite/small-tables.js'
import { openBucket } from './bucket.js'
import { writeWhole } from './files.js'
import type { Folder } from './folder.js'
import { JournalFile } from './journal.js'
import { connect, explained, ownerIn } from './postgres-stores.js'
import { StoreFiles } from './sqlite-stores.js'
import { recover } from './stopped-shard.js'

/**
 * `config` names the database, and `switchOver` must write it into the folder's settings. Returns what was copied, or
 * nothing if an earlier run had finished the copy.
 */
export async function move(
  folder: Folder,
  config: Config,
  log: Log,
  switchOver: () => Promise<void>,
): Promise<Loaded | undefined> {
  const url = config.store as string
  const owner = ownerIn(folder, config)
  const files = new StoreFiles(folder, config, log)
  const database = connect(folder, config, log)
  try {
    const earlier = movedTo(files.at(0))
    if (earlier !== undefined && earlier !== url)
      throw new Refusal(
        'store-moved',
        `This store has been moved to ${earlier}, and nothing was changed. Go on from there.`,
      )
    const [id] = await prepare(database, owner)
    const isCopied = earlier !== undefined && id === readFact<{ id: string }>(files.at(0), 'owner')?.id
    if (earlier === undefined) await eraseJournaled(folder, files, log)
    const stores = files.all.flatMap((file) => readFact<{ id: string }>(file, 'owner') ?? [])
    const dropFiles = await copyFiles(folder, config, stores)
    const loaded = isCopied ? undefined : await copy(files, database, owner, url, earlier !== undefined)
    await switchOver()
    for (const file of files.all) dropContent(file)
    await dropFiles()
    writeWhole(folder.movedFile, `This store has been moved to ${url}. Its content is erased, and it can be deleted.\n`)
    return loaded
  } catch (error) {
    throw explained(error, config)
  } finally {
    files.close()
    await database.close()
  }
}

/**
 * Applies the erasure journal before the copy. The files may predate an erasure, and a database's history cannot be
 * wiped.
 */
async function eraseJournaled(folder: Folder, files: StoreFiles, log: Log): Promise<void> {
  if (!existsSync(folder.journalFile)) return
  const [setup, journal] = [folder.setup(), new JournalFile(folder.journalFile, log)]
  try {
    for (const [shard, store] of await files.open(systemClock)) await recover({ store, shard, setup, journal })
  } finally {
    journal.close()
  }
}

/** Copies the parts of files into the bucket that `config` names. Returns a function that deletes them where they were. */
async function copyFiles(folder: Folder, config: Config, stores: { id: string }[]): Promise<() => Promise<void>> {
  const placeOf = (files?: string): string =>
    files && isS3(files) ? files : resolve(files ? folder.path(files) : folder.filesDir)
  const places = new Set([placeOf(), placeOf(folder.config().files)])
  places.delete(placeOf(config.files))
  const [sources, target] = [[...places].map((files) => openBucket(folder, { files })), openBucket(folder, config)]
  for (const source of sources)
    for await (const { name, bytes } of objectsOf(source, stores)) await target.put(name, [bytes])
  // Two different settings may name the same bucket, so only the parts in data/files are deleted.
  return async () => (places.has(placeOf()) ? rm(folder.filesDir, { recursive: true, force: true }) : undefined)
}

/** Copies in one transaction, so that the database gets the whole store or nothing. */
async function copy(
  files: StoreFiles,
  database: Database,
  { key }: Owner,
  url: string,
  wasMarked: boolean,
): Promise<Loaded> {
  const { schema } = database
  const loaded: Loaded = { envelopes: 0, entries: 0, unreadable: 0 }
  const transaction = await database.begin()
  let mustMarkAgain = wasMarked
  try {
    await transaction.query('SET LOCAL idle_in_transaction_session_timeout = 0')
    const shards = await transaction.query<{ commits: string }>(`SELECT commits FROM ${schema}.shards FOR UPDATE`)
    if (shards.some(({ commits }) => commits !== '0'))
      throw new Refusal(
        'wrong-store',
        `A gateway has already run on ${url}, and nothing was changed. Name an empty database, or another ?schema=.`,
      )
    if (wasMarked) for (const file of files.all) markMoved(file, undefined)
    for (const [shard, source] of await files.open(systemClock)) {
      await transaction.query(`UPDATE ${schema}.shards SET id = $1 WHERE shard = $2`, [source.id, shard])
      const target = new PostgresStore(database, new PostgresClusterStore(database), key, shard, source.id)
      source.compact()
      await load(transaction, target, source, files.at(shard), loaded)
    }
    if (wasMarked && loaded.unreadable > 0)
      throw new Refusal(
        'store-moved',
        `This store has been moved and emptied, and ${url} has lost it. Restore that database.`,
      )
    for (const file of files.all) markMoved(file, url)
    mustMarkAgain = false
    await transaction.commit()
    return loaded
  } finally {
    transaction.end()
    if (mustMarkAgain) for (const file of files.all) markMoved(file, url)
  }
}
