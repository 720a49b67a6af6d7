import { fromBase64, sha256, toBase64, utf8 } from '#primitives'
import { decodeText } from '../base/json.js'
import type { Sql } from '../base/sql.js'

const KEPT_MS = 30 * 86_400_000

/**
 * Maps the ids that other hubs know our messages by back to a hub's own. A correlation id is content and must not
 * outlive its envelope, so each id is sealed under its alias: only whoever presents the alias can read it.
 */
export class Aliases {
  constructor(private readonly sql: Sql) {}

  remember(hub: string, pairs: [alias: string, id: string][], now: number): void {
    for (const [alias, id] of pairs)
      this.sql.run(
        'INSERT OR REPLACE INTO aliases VALUES (?, ?, ?)',
        nameOf(hub, alias),
        toBase64(mask(utf8(id), alias)),
        now,
      )
    const oldest = 'SELECT name FROM aliases WHERE seen_at < ? LIMIT ?'
    this.sql.run(`DELETE FROM aliases WHERE name IN (${oldest})`, now - KEPT_MS, pairs.length * 2)
  }

  resolve(hub: string, alias: string): string | undefined {
    const row = this.sql.first<{ sealed: string }>('SELECT sealed FROM aliases WHERE name = ?', nameOf(hub, alias))
    return row && decodeText(mask(fromBase64(row.sealed), alias))
  }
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
