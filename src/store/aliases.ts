// An alias is the id by which other hubs know one of a hub's messages. These rows map it back to the hub's own id.
// A correlation id is content and must not outlive its envelope. So each id is encrypted with a key derived from its
// alias, and the store does not keep the alias: only a reply that carries the alias can decrypt the id.

import { fromBase64, sha256 } from '#primitives'
import { decrypt, encrypt } from './gcm.js'
import type { Changes } from './store.js'

export const ALIAS_KEPT_MS = 30 * 86_400_000

export interface AliasRow {
  name: string
  /** The nonce, the AES-256-GCM ciphertext of the id and the tag, in base64. */
  sealed: string
  seen_at: number
}

export function aliasRows({ aliases, at }: Changes): AliasRow[] {
  return aliases.map(({ hub, alias, id }) => ({
    name: rowName(hub, alias),
    sealed: encrypt(keyFor(hub, alias), Buffer.from(id)).toString('base64'),
    seen_at: at,
  }))
}

/** The names of the rows that `decryptAliases` may ask for. */
export function aliasRowNames(hub: string, aliases: string[]): string[] {
  return aliases.flatMap((alias) => [rowName(hub, alias), legacyRowName(hub, alias)])
}

/**
 * The hub's own id for each alias that has a row. `read` returns the value of the row with a given name.
 * A row that fails authentication counts as missing, so that one damaged row cannot block the hub's queue.
 */
export function decryptAliases(
  hub: string,
  aliases: string[],
  read: (name: string) => string | undefined,
): Map<string, string> {
  const ids = new Map<string, string>()
  for (const alias of aliases) {
    const value = read(rowName(hub, alias))
    const id =
      value === undefined
        ? legacyId(read(legacyRowName(hub, alias)), alias)
        : decrypt(keyFor(hub, alias), Buffer.from(value, 'base64'))?.toString()
    if (id !== undefined) ids.set(alias, id)
  }
  return ids
}

function rowName(hub: string, alias: string): string {
  return sha256(`aes-gcm name\0${hub}\0${alias}`).slice(0, 32)
}

function keyFor(hub: string, alias: string): Buffer {
  return Buffer.from(sha256(`aes-gcm key\0${hub}\0${alias}`), 'hex')
}

// Releases 0.1.0 and 0.2.0 wrote rows without authentication. An upgrade cannot encrypt those rows again, because it
// does not have their aliases. They stay readable until they expire, or until the hub uses the id again.
// The row's name selects the cipher, so no change to a value can make an AES-GCM row pass for a legacy row.

function legacyRowName(hub: string, alias: string): string {
  return sha256(`name\0${hub}\0${alias}`).slice(0, 32)
}

/** A legacy value is the id, XORed with SHA-256 in counter mode. */
function legacyId(value: string | undefined, alias: string): string | undefined {
  if (value === undefined) return undefined
  let block = ''
  const bytes = fromBase64(value).map((byte, index) => {
    const offset = (index % 32) * 2
    if (offset === 0) block = sha256(`mask\0${index}\0${alias}`)
    return byte ^ Number.parseInt(block.slice(offset, offset + 2), 16)
  })
  return Buffer.from(bytes).toString()
}
