import { Refusal } from '../base/refusal.js'
import { revocationsOf } from '../chain/revocations.js'
import { Trust } from '../chain/trust.js'
import { parseToml } from '../config/toml.js'
import { ConfigChange } from '../node/config-change.js'
import type { Folder } from '../node/folder.js'
import { KeyChange } from '../node/key-change.js'
import { Admin } from './admin.js'
import { printError } from './terminal.js'

/** A change that a command makes. It also tells a running gateway to reload, and reminds the operator of replicas. */
export class Change extends ConfigChange {
  override async apply(): Promise<void> {
    const { folder } = this
    const { config } = this.write()
    if (parseToml(this.before).store && (String(this.toml) !== this.before || this.cards.size > 0))
      printError(
        'Copy stampgate.toml, keys/ and secrets/ to every other replica: once this is in force, they answer settings-differ until they have it.',
      )

    const url = folder.runningAt()
    await (url && Admin.at(url, folder).call('POST', 'reload').catch(unlessAbsent))
    const revocations = revocationsOf(new Trust(this.cards.values()))
    if (!config.store || Object.keys(revocations).length === 0) return
    const { recordRevocations } = await import('../node/postgres-stores.js')
    await recordRevocations(folder, config, revocations).catch((error: Refusal) => {
      const advice = 'The folder has the revocation, but replicas elsewhere do not. Run this command again.'
      throw new Refusal(error.code, `${error.message} ${advice}`)
    })
  }
}

/** A change to cards and keys only. It works in a gateway's folder and in a hub's folder. */
export function keyChangeIn(folder: Folder): KeyChange {
  return folder.isHub() ? new KeyChange(folder) : new Change(folder)
}

export function ensureStoreKey(folder: Folder, key?: string): void {
  if (folder.ensureStoreKey(key))
    printError(`Made ${folder.storeKeyFile}. Keep a copy: the stored content cannot be read without it.`)
}

/** A stopped or stopping gateway has nothing to reload, and neither has a Worker. */
function unlessAbsent(error: Refusal): void {
  if (!['unreachable', 'stopping', 'not-found'].includes(error.code)) throw error
}
