// Opens the stores that a folder's settings name.
import { existsSync } from 'node:fs'
import type { Clock } from '../base/clock.js'
import { Refusal } from '../base/refusal.js'
import type { Config } from '../config/schema.js'
import type { Log } from '../gateway/log.js'
import type { ShardState } from '../store/state.js'
import type { Stores } from '../store/stores.js'
import type { Folder } from './folder.js'

/** Each driver is slow to load, and so is loaded only where it is used. */
export async function openStores(folder: Folder, config: Config, clock: Clock, log: Log): Promise<Stores> {
  if (!config.store) {
    requireNoDatabase(folder)
    return (await import('./sqlite-stores.js')).openFiles(folder, config, clock, log)
  }
  requireMoved(folder)
  return (await import('./postgres-stores.js')).openDatabase(folder, config, log)
}

/** Unlike `openStores`, this does not make a missing store, convert an old one, or wait for a database that is away. */
export async function readShardStates(folder: Folder, config: Config): Promise<ShardState[]> {
  return config.store
    ? (await import('./postgres-stores.js')).statesInDatabase(folder, config)
    : (await import('./sqlite-stores.js')).statesInFiles(folder, config)
}

function requireNoDatabase(folder: Folder): void {
  if (!existsSync(folder.databaseMarker) || existsSync(folder.storeFile(0))) return
  throw new Refusal(
    'store-missing',
    `stampgate.toml names no database, but this gateway has had a ledger and queues in one. Put \`store\` back or, to start again without them, remove ${folder.dataDir}.`,
  )
}

export function requireMoved(folder: Folder): void {
  if (!existsSync(folder.storeFile(0)) || existsSync(folder.movedFile)) return
  throw new Refusal(
    'store-not-moved',
    `stampgate.toml names a database, but ${folder.dataDir} holds a store with this gateway's ledger and queues. Take it along with \`stampgate store move\` or, to start again without it, remove that folder.`,
  )
}
