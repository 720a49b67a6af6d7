// Opens a folder's stores: checks whose they are, and brings them up to this release.
import { mkdirSync } from 'node:fs'
import { setImmediate as nextTurn } from 'node:timers/promises'
import type { Clock } from '../base/clock.js'
import { Refusal } from '../base/refusal.js'
import type { Log } from '../gateway/log.js'
import type { Setup } from '../gateway/setup.js'
import { checkLayout, claim, layoutOf } from '../store/sqlite/owner.js'
import { SqliteStore } from '../store/sqlite/store.js'
import { upgrade } from '../store/sqlite/upgrade.js'
import type { Store } from '../store/store.js'
import { inFile } from './files.js'
import type { Folder } from './folder.js'
import { Reserve } from './reserve.js'
import { isDiskFull } from './sqlite.js'
import { StoreFile } from './store-file.js'

/** For all shards together. */
const CACHE_BYTES = 8 * 1_048_576

export interface Stores {
  byShard: Map<number, Store>
  reserve: Reserve
  close(): void
}

export async function openStores(
  folder: Folder,
  { id, config: { shards } }: Setup,
  clock: Clock,
  log: Log,
): Promise<Stores> {
  inFile(folder.dataDir, () => mkdirSync(folder.dataDir, { recursive: true, mode: 0o700 }))
  const reserve = new Reserve(folder.dataDir)
  reserve.tend()
  const files: StoreFile[] = []
  const fileAt = (shard: number): StoreFile => {
    files[shard] ??= new StoreFile(folder.storeFile(shard), CACHE_BYTES / shards, reserve, log)
    return files[shard]
  }
  const close = (): void => {
    for (const file of files) file.close()
  }
  const openShard = async (shard: number): Promise<Store> => {
    const file = fileAt(shard)
    claim(file, { gateway: id, shard, shards })
    for (const progress of upgrade(file, clock.now(), file.modifiedAt)) {
      log('info', 'migrating', { shard, ...progress })
      await nextTurn()
    }
    return new SqliteStore(file, (table) => log('error', 'store-damaged', { shard, table }))
  }
  const openAll = async (): Promise<Stores> => {
    await checkLayout(shards, (shard) => layoutOf(fileAt(shard)))
    const byShard = new Map<number, Store>()
    for (let shard = 0; shard < shards; shard++) byShard.set(shard, await openShard(shard))
    return { byShard, reserve, close }
  }
  try {
    // By the time that a fault is reported, damage has been mended and the reserve given up.
    return await openAll().catch((error: unknown) =>
      isDiskFull(error) || (error instanceof Refusal && error.retryAfter) ? openAll() : Promise.reject(error),
    )
  } catch (error) {
    close()
    if (!isDiskFull(error)) throw error
    throw new Refusal(
      'store-full',
      `The disk of ${folder.dataDir} has no room to open or convert the store. Free 50 MB on it and start again. Nothing is lost.`,
    )
  }
}
