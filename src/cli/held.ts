// What a command needs to know of the signed documents that a gateway has taken since its folder was written.
import type { Command } from 'commander'
import { reasonOf } from '../base/refusal.js'
import type { Held, Holdings } from '../chain/holdings.js'
import { followedSetup, followsOthers, holdingsOf } from '../config/followed.js'
import type { Setup } from '../config/setup.js'
import { listeningAt, withAdmin } from './admin.js'
import { folderOf } from './folder.js'
import { printError } from './terminal.js'

export async function followedBy(command: Command, base: Setup): Promise<Setup> {
  return followedSetup(base, await heldBy(command, base), Date.now()).setup
}

/**
 * A gateway on SQLite copies them into keys/. Replicas and Workers have them only in the store. With `mayOpenStore`, a
 * database is asked even if no replica runs here.
 */
export async function heldBy(command: Command, base: Setup, mayOpenStore = true): Promise<Holdings> {
  const local = holdingsOf(base, [], Date.now())
  const url = command.opts<{ url?: string }>().url ?? (await listeningAt(folderOf(command)))
  if (!followsOthers(base) || !(url ?? (mayOpenStore && base.config.store))) return local
  try {
    const { held } = await withAdmin(command, (admin) => admin.json<{ held: Held[] }>('GET', 'documents'))
    return holdingsOf(base, held, Date.now())
  } catch (error) {
    printError(`Warning: the gateway may hold newer cards than the folder does. ${reasonOf(error)}`)
    return local
  }
}
