// Opens a folder's stores in data/, checks their owner, and upgrades them to this release.

import { existsSync, rmSync } from 'node:fs'
import { setImmediate as nextTurn } from 'node:timers/promises'
import type { Clock } from '../base/clock.js'
import { Refusal, reasonOf } from '../base/refusal.js'
import { isoTime } from '../base/time.js'
import type { Config } from '../config/schema.js'
import type { Log } from '../gateway/log.js'
import { objectsOf } from '../store/bucket.js'
import { checkLayout, claim, layoutOf } from '../store/sqlite/owner.js'
import { latestShard } from '../store/sqlite/recent.js'
import { SqliteStore } from '../store/sqlite/store.js'
import { upgrade } from '../store/sqlite/upgrade.js'
import type { ShardState } from '../store/state.js'
import type { Stores } from '../store/stores.js'
import { writeBackup } from './backup.js'
import { openBucket } from './bucket.js'
import { inFile, makePrivateFolder } from './files.js'
import type { Folder } from './folder.js'
import { Reserve } from './reserve.js'
import { isDiskFull } from './sqlite.js'
import { StoreFile } from './store-file.js'

/** The size of the cache, for all shards together. */
const CACHE_BYTES = 8 * 1_048_576

export async function openFiles(folder: Folder, config: Config, clock: Clock, log: Log): Promise<Stores> {
  const bucket = openBucket(folder, config)
  const files = new StoreFiles(folder, config, log)
  try {
    // By the time of such an error, the damage has been repaired or the reserve released, so one retry can work.
    const byShard = await files
      .open(clock)
      .catch((error: unknown) =>
        isDiskFull(error) || (error instanceof Refusal && error.retryAfter) ? files.open(clock) : Promise.reject(error),
      )
    return {
      byShard,
      bucket,
      tend: () => files.reserve.tend(),
      backup: (journal) =>
        writeBackup(
          { gateway: config.id, shards: config.shards, at: isoTime(clock.now()) },
          files.all,
          journal,
          objectsOf(bucket, byShard.values()),
        ),
      close: () => files.close(),
    }
  } catch (error) {
    files.close()
    if (!isDiskFull(error)) throw error
    throw new Refusal(
      'store-full',
      `The disk of ${folder.dataDir} has no room to open or convert the store. Free 50 MB on it and start again. Nothing is lost.`,
    )
  }
}

export function statesInFiles(folder: Folder, config: Config): ShardState[] {
  const files = new StoreFiles(folder, config, () => undefined)
  try {
    const shards = [...Array(config.shards).keys()].filter((shard) => existsSync(folder.storeFile(shard)))
    return shards.map((shard) => latestShard(files.at(shard)))
  } finally {
    files.close()
  }
}

/** Opens each file, and so locks it, on first use. */
export class StoreFiles {
  readonly reserve: Reserve
  readonly #files: (StoreFile | undefined)[] = []
  /** By shard, the store that was opened last. */
  readonly #stores = new Map<number, SqliteStore>()

  constructor(
    private readonly folder: Folder,
    private readonly config: Config,
    private readonly log: Log,
  ) {
    makePrivateFolder(folder.dataDir)
    this.reserve = new Reserve(folder.dataDir)
    this.reserve.tend()
  }

  get all(): StoreFile[] {
    return Array.from({ length: this.config.shards }, (_, shard) => this.at(shard))
  }

  at(shard: number): StoreFile {
    const { folder, config, reserve, log } = this
    if (this.#files[shard]) return this.#files[shard]
    this.#files[shard] = new StoreFile(folder.storeFile(shard), CACHE_BYTES / config.shards, reserve, log)
    // While we hold this lock, no restore is running. A restore that was killed may have left content in its folder.
    if (shard === 0) inFile(folder.restoringDir, () => rmSync(folder.restoringDir, { recursive: true, force: true }))
    return this.#files[shard]
  }

  async open(clock: Clock): Promise<Map<number, SqliteStore>> {
    const { shards } = this.config
    const byShard = new Map<number, SqliteStore>()
    for (let shard = 0; shard < shards; shard++) byShard.set(shard, await this.openShard(shard, clock))
    return byShard
  }

  close(): void {
    for (const [shard, store] of this.#stores) {
      try {
        store.compact()
      } catch (error) {
        // Nothing is lost, because the next start reads the recent commits.
        this.log('warn', 'close-failed', { file: this.folder.storeFile(shard), error: reasonOf(error) })
      }
    }
    this.#stores.clear()
    for (const file of this.#files.splice(0)) file?.close()
  }

  async openShard(shard: number, clock: Clock): Promise<SqliteStore> {
    const { config, log } = this
    if (shard === 0) await checkLayout(config.shards, (each) => layoutOf(this.at(each)))
    const file = this.at(shard)
    claim(file, { gateway: config.id, shard, shards: config.shards })
    for (const progress of upgrade(file, clock.now(), file.modifiedAt)) {
      log('info', 'migrating', { shard, ...progress })
      await nextTurn()
    }
    const store = new SqliteStore(file, (table) => log('error', 'store-damaged', { shard, table }))
    this.#stores.set(shard, store)
    return store
  }
}
