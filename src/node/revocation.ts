// Chooses the date of a revocation. A gateway stops using a key as soon as it has a card that revokes the key, whatever
// the date. The date decides which stamps stay valid, so it must be later than the last stamp that the gateway made or
// accepted with that key.
import { existsSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { isoTime } from '../base/time.js'
import { cardKeyId } from '../chain/cards.js'
import { readText, writeWhole } from './files.js'
import type { Folder } from './folder.js'
import type { KeyChange } from './key-change.js'

/** Time for the partner to stamp envelopes in flight. The partner's stamp shows that they predate the revocation. */
export const SETTLE_MS = 1000

/** The same, after a deployment, which also takes some seconds to reach every one of Cloudflare's sites. */
const DEPLOYMENT_SETTLE_MS = 30_000

export async function redate(change: KeyChange, keyIds: string[], at: number): Promise<void> {
  for (const card of change.folder.trust().cards) {
    const keys = card.keys.map((key) =>
      key.revoked_at && keyIds.includes(cardKeyId(key)) ? { ...key, revoked_at: isoTime(at) } : key,
    )
    if (keys.some((key, index) => key !== card.keys[index])) change.putCard({ ...card, keys })
  }
  await change.apply()
}

export function isBuiltAsWorker(folder: Folder): boolean {
  return existsSync(join(folder.dir, 'worker', 'index.js'))
}

/** Records whether the next deployment should date a key's revocation. A Worker uses the key until that deployment. */
export function dateByDeployment(folder: Folder, keyId: string, wanted: boolean): void {
  const keyIds = [...undeployed(folder).filter((each) => each !== keyId), ...(wanted ? [keyId] : [])]
  if (keyIds.length > 0) writeWhole(noteFile(folder), `${keyIds.join('\n')}\n`)
  else rmSync(noteFile(folder), { force: true })
}

/** The keys whose revocation has not been deployed yet. */
export function undeployed(folder: Folder): string[] {
  return (existsSync(noteFile(folder)) && readText(noteFile(folder)).match(/\S+/g)) || []
}

/** Dates the revocations that a deployment has just put in force, and returns that date. */
export async function dateDeployed(change: KeyChange, keyIds: string[]): Promise<number> {
  const at = Date.now() + DEPLOYMENT_SETTLE_MS
  await redate(change, keyIds, at)
  for (const keyId of keyIds) dateByDeployment(change.folder, keyId, false)
  return at
}

function noteFile(folder: Folder): string {
  return join(folder.dir, 'worker', 'undeployed-revocations.txt')
}
