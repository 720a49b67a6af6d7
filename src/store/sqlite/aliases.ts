// Maps the ids that other hubs know our messages by back to a hub's own. A correlation id is content and must not
// outlive its envelope, so each id is sealed under its alias: only whoever presents the alias can read it.
import { fromBase64, sha256, toBase64, utf8 } from '#primitives'
import type { Sql } from '../../base/sql.js'
import type { Changes } from '../store.js'

const KEPT_MS = 30 * 86_400_000

export function writeAliases(sql: Sql, aliases: Changes['aliases'], now: number): void {
  if (aliases.length === 0) return
  for (const { hub, alias, id } of aliases)
    sql.run('INSERT OR REPLACE INTO aliases VALUES (?, ?, ?)', nameOf(hub, alias), toBase64(mask(utf8(id), alias)), now)
  const oldest = 'SELECT name FROM aliases WHERE seen_at < ? LIMIT ?'
  sql.run(`DELETE FROM aliases WHERE name IN (${oldest})`, now - KEPT_MS, aliases.length * 2)
}

export function readAliases(sql: Sql, hub: string, aliases: string[]): Map<string, string> {
  const found = new Map<string, string>()
  for (const alias of aliases) {
    const row = sql.first<{ sealed: string }>('SELECT sealed FROM aliases WHERE name = ?', nameOf(hub, alias))
    if (row) found.set(alias, Buffer.from(mask(fromBase64(row.sealed), alias)).toString())
  }
  return found
}

function nameOf(hub: string, alias: string): string {
  return sha256(`name\0${hub}\0${alias}`).slice(0, 32)
}

/** XOR with SHA-256 in counter mode. An alias only ever seals one id, so the stream is never reused. */
function mask(bytes: Uint8Array, alias: string): Uint8Array {
  let block = ''
  return bytes.map((byte, index) => {
    const offset = (index % 32) * 2
    if (offset === 0) block = sha256(`mask\0${index}\0${alias}`)
    return byte ^ Number.parseInt(block.slice(offset, offset + 2), 16)
  })
}
