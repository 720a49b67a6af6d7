import type { Clock } from '../../src/base/clock.js'
import type { Config } from '../../src/config/schema.js'
import type { Log } from '../../src/gateway/log.js'
import type { Folder } from '../../src/node/folder.js'
import { openFiles } from '../../src/node/sqlite-stores.js'
import type { Stores } from '../../src/store/stores.js'
import { environment } from '../runtime/environment.js'

export async function openStores(folder: Folder, config: Config, clock: Clock, log: Log): Promise<Stores> {
  const process = environment.scheduler.current
  const disk = environment.disks.get(folder.dir)
  if (disk?.database) return disk.database.connect(process, config)
  const stores = await openFiles(folder, config, clock, log)
  // A folder without a disk is one in which `restore` unpacks a backup.
  return disk?.attach(stores, process, folder.dataDir) ?? stores
}
