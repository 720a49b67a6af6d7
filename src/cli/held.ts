// What a command needs to know of the signed documents that a gateway has taken since its folder was written.
import type { Command } from 'commander'
import { reasonOf } from '../base/refusal.js'
import type { Held, Holdings } from '../chain/holdings.js'
import { followedSetup, holdingsOf } from '../config/followed.js'
import type { Setup } from '../config/setup.js'
import { withAdmin } from './admin.js'
import { folderOf } from './folder.js'
import { printError } from './terminal.js'

export async function followedBy(command: Command, base: Setup): Promise<Setup> {
  return followedSetup(base, await heldBy(command, base), Date.now()).setup
}

/** A gateway on SQLite copies them into keys/. Replicas and Workers have them only in the store, and must be asked. */
export async function heldBy(command: Command, base: Setup): Promise<Holdings> {
  const local = holdingsOf(base, [], Date.now())
  const mustAsk = command.opts<{ url?: string }>().url ?? base.config.store ?? folderOf(command).runningAt()
  if (!mustAsk || Object.keys(local.have).length === 0) return local
  try {
    const { held } = await withAdmin(command, (admin) => admin.json<{ held: Held[] }>('GET', 'documents'))
    return holdingsOf(base, held, Date.now())
  } catch (error) {
    printError(`Warning: the gateway may hold newer cards than the folder does. ${reasonOf(error)}`)
    return local
  }
}
