// The facts that reconciliation and the report need, kept in a scratch database so that memory stays flat.
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { type Columns, insert } from '../../base/sql.js'
import { signerOf } from '../../chain/chain.js'
import type { CheckedChain, CheckedLine, LedgerAudit } from '../../evidence/audit.js'
import type { Entry, EntryOf } from '../../evidence/entry.js'
import { Sqlite } from '../../node/sqlite.js'
import type { Policy } from '../../sovereignty/policy.js'

/** `part` is an index into `Casebook.parts`. `hash` is that of the ledger entry that a row comes from. */
const TABLES = [
  'entries (part INT, seq INT, hash)',
  // `kind` is the entry's type, or `envelope` or `proof` for one that was given as a file.
  `arrivals (id INTEGER PRIMARY KEY, part INT, line INT, hash, gateway, at INT, kind, code, sender, digest, message_id, topic,
     policy, parent, hops INT, last_signer, last_signature, last_at INT, trail, failed INT)`,
  // A row without a signature is a destination that was withheld.
  'releases (id INTEGER PRIMARY KEY, arrival INT, peer, location, signature, outcome, code, failed INT)',
  'receipts (part INT, line INT, issuer, at INT, ledger_head)',
  'answers (part INT, line INT, gateway, issuer, location, at INT, status, digest, signature)',
  'outcomes (part INT, line INT, at INT, gateway, peer, digest, outcome, code)',
  'replaced (signature)',
  'refusals (hash, at INT, gateway, sender, code, count INT)',
  // A claim is a stamp of a revoked key. `cover` is the last stamp of its chain, which a receipt would name.
  'claims (arrival INT, stamp INT, signer, key_id, revoked_at INT, signature, cover)',
  'sightings (part INT, witness, at INT, signature)',
]

/** A file, or one shard's export within a file. */
export interface Part {
  file: string
  ledger?: LedgerAudit
}

/** A stamp as the report shows it. */
export type Step = [identity: string, location: string, at: number]

type Decision = EntryOf<'admitted' | 'restamped' | 'refused'>
type Located = Pick<CheckedChain, 'trail' | 'locations'>

/** Where a row comes from. */
interface Source {
  part: number
  line: number
  gateway: string
  at: number
}

const PAGE = 1000

export class Casebook {
  readonly #dir = mkdtempSync(join(tmpdir(), 'verify-chain-'))
  readonly sql = new Sqlite(join(this.#dir, 'casebook.db'), 'scratch')
  readonly parts: Part[] = []
  #arrivals = 0

  constructor() {
    for (const table of TABLES) this.sql.run(`CREATE TABLE ${table}`)
    this.sql.run('BEGIN')
    // Where an open file can be removed, not even a kill leaves it behind.
    if (process.platform !== 'win32') rmSync(this.#dir, { recursive: true })
  }

  /** The rows of a query, a page at a time. It must select `id`, and end in a WHERE clause. */
  *each<Row>(query: string, id: string): Generator<Row> {
    for (let after = 0, full = true; full; ) {
      const rows = this.sql.all<Row & { id: number }>(`${query} AND ${id} > ? ORDER BY ${id} LIMIT ${PAGE}`, after)
      yield* rows
      after = rows.at(-1)?.id ?? after
      full = rows.length === PAGE
    }
  }

  noteEntry(part: number, line: number, { entry, chains, fault }: CheckedLine): void {
    if (!entry) return
    const source = { part, line, gateway: this.parts[part]?.ledger?.opening?.gateway ?? '', at: Date.parse(entry.at) }
    this.insert('entries', { part, seq: entry.seq, hash: entry.hash })
    if (chains.length > 0) this.#noteDecision(source, entry as Decision, chains, Boolean(fault))
    else if (!fault) this.#noteOther(source, entry)
  }

  /** An envelope or a proof that was given as a file counts as the release that its last stamp describes. */
  noteSaved(part: number, line: number, kind: string, chain: Located, isFailed: boolean): void {
    const { hops } = chain.trail
    const last = hops.at(-1)
    if (!last) return
    const { identity: gateway, at, to: peer = '', toLocation: location = '', signature } = last
    const failed = Number(isFailed)
    const sender = hops.at(-2)?.identity ?? ''
    const arrival = this.#noteArrival({ part, line, gateway, at, hash: '', kind, sender, failed }, chain, hops.length)
    this.insert('releases', { arrival, peer, location, signature, outcome: 'saved', failed })
  }

  /** The policy of an envelope that has been read so far. The index is made at the first asking, which few runs do. */
  policyOf(digest: string): Policy | undefined {
    this.index('arrivals', 'digest')
    const row = this.sql.first<{ policy: string }>('SELECT policy FROM arrivals WHERE digest = ?', digest)
    return row && (JSON.parse(row.policy) as Policy)
  }

  index(table: string, column: string): void {
    this.sql.run(`CREATE INDEX IF NOT EXISTS ${table}_${column} ON ${table} (${column})`)
  }

  insert(table: string, row: Columns): void {
    insert(this.sql, table, row)
  }

  close(): void {
    this.sql.close()
    rmSync(this.#dir, { recursive: true, force: true })
  }

  #noteDecision(source: Source, entry: Decision, chains: CheckedChain[], failed: boolean): void {
    const { part, gateway, at } = source
    const code = entry.type === 'refused' ? entry.code : 'repeat' in entry ? 'repeat' : undefined
    const row = { ...source, hash: entry.hash, kind: entry.type, code, sender: entry.from, failed: Number(failed) }
    const arrival = this.#noteArrival(row, chains[0] as CheckedChain, entry.signed_by?.length ?? 0)
    if (entry.type === 'restamped') this.insert('replaced', { signature: entry.replaces })
    for (const each of ('withheld' in entry && entry.withheld) || []) {
      const location = this.parts[part]?.ledger?.locationOf(each.peer) ?? ''
      this.insert('releases', { arrival, ...each, location, outcome: 'withheld', failed: 0 })
    }

    for (const { trail, to, unwitnessed, hasRevoked, fault } of chains) {
      const cover = trail.hops.at(-1)?.signature
      const verdict = { code: fault?.code, failed: Number(Boolean(fault)) }
      if (to)
        this.insert('releases', { arrival, peer: to.id, location: to.location ?? '', signature: cover, ...verdict })
      for (const { signature } of hasRevoked ? trail.hops : [])
        this.insert('sightings', { part, witness: gateway, at, signature })
      for (const { index: stamp, key } of entry.type === 'refused' ? [] : unwitnessed) {
        const { owner: signer, id: key_id, revokedAt: revoked_at } = key
        const signature = trail.hops[stamp]?.signature
        this.insert('claims', { arrival, stamp, signer, key_id, revoked_at, signature, cover })
      }
    }
  }

  /** `hops` is how many of the chain's stamps it came with. Returns the row's id. */
  #noteArrival(row: Columns, { trail, locations }: Located, hops: number): number {
    const last = trail.hops[hops - 1]
    const steps = trail.hops.map((hop, index): Step => [hop.identity, locations[index] ?? '?', hop.at])
    this.insert('arrivals', {
      id: ++this.#arrivals,
      digest: trail.digest,
      message_id: trail.messageId,
      topic: trail.topic,
      policy: JSON.stringify(trail.policy),
      parent: trail.derivedFrom,
      hops,
      last_signer: last && signerOf(last),
      last_signature: last?.signature,
      last_at: last?.at,
      trail: JSON.stringify(steps),
      ...row,
    })
    return this.#arrivals
  }

  #noteOther(source: Source, entry: Entry): void {
    const { part, line, gateway, at } = source
    if (entry.type === 'receipt') {
      const { by: issuer, location, entries, ledger_head } = entry.receipt
      const issued = { part, line, issuer, at: Date.parse(entry.receipt.at) }
      this.insert('receipts', { ...issued, ledger_head })
      for (const { status, digest, last_signature: signature } of entries)
        this.insert('answers', { gateway, location, status, digest, signature, ...issued })
    } else if ('digests' in entry) {
      const outcome = entry.type === 'redriven' ? 'pending' : entry.type
      const code = 'code' in entry ? entry.code : undefined
      for (const digest of entry.digests) this.insert('outcomes', { peer: entry.to, digest, outcome, code, ...source })
    } else if (entry.type === 'erased') {
      for (const { digest, undelivered } of entry.envelopes)
        for (const peer of undelivered) this.insert('outcomes', { peer, digest, outcome: 'expired', ...source })
    } else if (entry.type === 'refused' || entry.type === 'refused-many') {
      const codes = entry.type === 'refused' ? { [entry.code]: 1 } : entry.codes
      for (const [code, count] of Object.entries(codes))
        this.insert('refusals', { hash: entry.hash, at, gateway, sender: entry.from, code, count })
    }
  }
}
