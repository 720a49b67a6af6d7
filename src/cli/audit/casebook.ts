// The facts that reconciliation and the report need, kept in a scratch database so that memory stays flat.
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { type Hop, signerOf } from '../../chain/chain.js'
import type { Trail } from '../../envelope/message.js'
import type { CheckedChain, CheckedLine, LedgerAudit } from '../../evidence/audit.js'
import type { Entry, EntryOf } from '../../evidence/entry.js'
import { Sqlite } from '../../node/sqlite.js'
import type { Policy } from '../../sovereignty/policy.js'
import type { SqlValue } from '../../store/sql.js'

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

  noteEntry(part: number, line: number, checked: CheckedLine): void {
    const { entry, chains } = checked
    if (!entry) return
    const gateway = this.parts[part]?.ledger?.opening?.gateway ?? ''
    this.insert('entries', part, entry.seq, entry.hash)
    if (chains.length > 0)
      this.#noteDecision({ part, line, gateway, failed: Boolean(checked.fault) }, entry as Decision, chains)
    else if (!checked.fault) this.#noteOther(part, line, gateway, entry)
  }

  /** An envelope or a proof that was given as a file counts as the release that its last stamp describes. */
  noteSaved(
    part: number,
    line: number,
    kind: string,
    trail: Trail,
    locations: CheckedChain['locations'],
    failed: boolean,
  ): void {
    const last = trail.hops.at(-1)
    if (!last) return
    const row = { part, line, gateway: last.identity, failed }
    const id = this.#noteArrival(
      row,
      ['', last.at, kind, null, trail.hops.at(-2)?.identity ?? ''],
      { trail, locations },
      trail.hops.length,
    )
    this.insert(
      'releases',
      null,
      id,
      last.to ?? '',
      last.toLocation ?? '',
      last.signature,
      'saved',
      null,
      Number(failed),
    )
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

  insert(table: string, ...values: SqlValue[]): void {
    this.sql.run(`INSERT INTO ${table} VALUES (?${',?'.repeat(values.length - 1)})`, ...values)
  }

  close(): void {
    this.sql.close()
    rmSync(this.#dir, { recursive: true, force: true })
  }

  #noteDecision(source: Source, entry: Decision, chains: CheckedChain[]): void {
    const at = Date.parse(entry.at)
    const about = [
      entry.hash,
      at,
      entry.type,
      entry.type === 'refused' ? entry.code : 'repeat' in entry ? 'repeat' : null,
      entry.from,
    ]
    const id = this.#noteArrival(source, about, chains[0] as CheckedChain, entry.signed_by?.length ?? 0)
    if (entry.type === 'restamped') this.insert('replaced', entry.replaces)
    else
      for (const { peer, code } of entry.withheld ?? [])
        this.insert('releases', null, id, peer, this.#locationOf(source.part, peer), null, 'withheld', code, 0)

    for (const { trail, to, unwitnessed, hasRevoked, fault } of chains) {
      const cover = trail.hops.at(-1)?.signature ?? ''
      if (to)
        this.insert(
          'releases',
          null,
          id,
          to.id,
          to.location ?? '',
          cover,
          null,
          fault?.code ?? null,
          Number(Boolean(fault)),
        )
      for (const hop of hasRevoked ? trail.hops : [])
        this.insert('sightings', source.part, source.gateway, at, hop.signature)
      for (const { index, key } of entry.type === 'refused' ? [] : unwitnessed)
        this.insert(
          'claims',
          id,
          index,
          key.owner,
          key.id,
          key.revokedAt as number,
          (trail.hops[index] as Hop).signature,
          cover,
        )
    }
  }

  /** `arrived` is how many of the chain's stamps it came with. */
  #noteArrival(
    source: Source,
    about: SqlValue[],
    { trail, locations }: Pick<CheckedChain, 'trail' | 'locations'>,
    arrived: number,
  ): number {
    const [hash = '', ...rest] = about
    const last = trail.hops[arrived - 1]
    const steps = trail.hops.map((hop, index): Step => [hop.identity, locations[index] ?? '?', hop.at])
    this.insert(
      'arrivals',
      ...[++this.#arrivals, source.part, source.line, hash, source.gateway, ...rest],
      ...[trail.digest, trail.messageId, trail.topic, JSON.stringify(trail.policy), trail.derivedFrom ?? null, arrived],
      ...[
        last ? signerOf(last) : null,
        last?.signature ?? null,
        last?.at ?? null,
        JSON.stringify(steps),
        Number(source.failed),
      ],
    )
    return this.#arrivals
  }

  #noteOther(part: number, line: number, gateway: string, entry: Entry): void {
    const at = Date.parse(entry.at)
    if (entry.type === 'receipt') {
      const { by, location, entries, ledger_head } = entry.receipt
      const issuedAt = Date.parse(entry.receipt.at)
      this.insert('receipts', part, line, by, issuedAt, ledger_head)
      for (const { status, digest = null, last_signature = null } of entries)
        this.insert('answers', part, line, gateway, by, location, issuedAt, status, digest, last_signature)
    } else if (
      entry.type === 'delivered' ||
      entry.type === 'parked' ||
      entry.type === 'withheld' ||
      entry.type === 'redriven'
    ) {
      const outcome = { delivered: 'delivered', parked: 'parked', withheld: 'withheld', redriven: 'pending' }[
        entry.type
      ]
      for (const digest of entry.digests)
        this.insert('outcomes', part, line, at, gateway, entry.to, digest, outcome, 'code' in entry ? entry.code : null)
    } else if (entry.type === 'erased') {
      for (const { digest, undelivered } of entry.envelopes)
        for (const peer of undelivered) this.insert('outcomes', part, line, at, gateway, peer, digest, 'expired', null)
    } else if (entry.type === 'refused' || entry.type === 'refused-many') {
      for (const [code, count] of entry.type === 'refused' ? [[entry.code, 1] as const] : Object.entries(entry.codes))
        this.insert('refusals', entry.hash, at, gateway, entry.from, code, count)
    }
  }

  #locationOf(part: number, peer: string): string {
    return this.parts[part]?.ledger?.locationOf(peer) ?? ''
  }
}

type Decision = EntryOf<'admitted' | 'restamped' | 'refused'>

interface Source {
  part: number
  line: number
  gateway: string
  failed: boolean
}
