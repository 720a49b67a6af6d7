import { Refusal } from '../base/refusal.js'
import type { SignedDocument } from '../chain/document.js'
import { revocationsOf } from '../chain/revocations.js'
import { Trust } from '../chain/trust.js'
import { unsignedCards } from '../config/followed.js'
import { parseToml } from '../config/toml.js'
import { ConfigChange } from '../node/config-change.js'
import type { Folder } from '../node/folder.js'
import { KeyChange } from '../node/key-change.js'
import { undeployed } from '../node/revocation.js'
import { runningAt } from '../node/running.js'
import { Admin } from './admin.js'
import { printError } from './terminal.js'

const SIGN_OFFLINE =
  'The root is offline, so no partner gets this change until you sign it. Run `stampgate key sign --out FILE`.'

/** A change that a command makes. It also tells a running gateway to reload, and reminds the operator of replicas. */
export class Change extends ConfigChange {
  override async apply(): Promise<void> {
    const { folder } = this
    const isSigned = await this.signIfChanged()
    const { config } = this.write()
    if (!isSigned) printError(SIGN_OFFLINE)
    if (parseToml(this.before).store && (String(this.toml) !== this.before || this.cards.size > 0))
      printError(
        'Copy stampgate.toml, keys/ and secrets/ to every other replica. Once this change is in force, a replica without it answers settings-differ.',
      )

    const url = runningAt(folder)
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
export function keyChangeIn(folder: Folder, signs = true): KeyChange {
  return folder.isHub() ? new KeyChange(folder) : Object.assign(new Change(folder), { signs })
}

/** Has the root sign a revocation, once its date is final. The revocation is in force here even if this fails. */
export async function signRevocation(folder: Folder): Promise<SignedDocument | undefined> {
  const setup = folder.setup()
  if (!unsignedCards(setup, setup.ownDocument) || undeployed(folder).length > 0) return undefined
  const change = new Change(folder)
  const isSigned = await change.sign().catch((error: Refusal) => {
    const advice = 'The key is revoked here, but partners cannot follow. Run `stampgate key sign`.'
    throw new Refusal(error.code, `${error.message} ${advice}`)
  })
  if (isSigned) await change.apply()
  else printError(SIGN_OFFLINE)
  return isSigned ? folder.setup().ownDocument : undefined
}

export function ensureStoreKey(folder: Folder, key?: string): void {
  if (folder.ensureStoreKey(key))
    printError(`Made ${folder.storeKeyFile}. Keep a copy: the stored content cannot be read without it.`)
}

/** A stopped or stopping gateway has nothing to reload, and neither has a Worker. */
function unlessAbsent(error: Refusal): void {
  if (!['unreachable', 'stopping', 'not-found'].includes(error.code)) throw error
}
