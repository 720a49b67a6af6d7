// Everything that gateways have signed about their Merkle trees, from all files. It is kept on disk, by tree size.
import type { Sql } from '../../base/sql.js'
import type { TreeHead } from '../../evidence/merkle.js'
import type { Cosigning } from '../finding.js'
import type { Position } from '../spill.js'

const PAGE = 1000

interface AboutTree extends Position {
  origin: string
  size: number
}

/** A signed checkpoint, or the tree with which an export opens. */
export interface RootClaim extends AboutTree {
  source: 'cosigned' | 'witnessed' | 'held' | 'shown' | 'opening' | 'frontier' | 'proof' | 'file'
  root: string
  /** When the key that signed it was revoked. */
  revokedAt?: number
  cosignings: Cosigning[]
  /** The date of the entry or the export that contains the claim. */
  heldAt?: number
  /** For a proof: the entry that it shows to be under this root. */
  leaf?: { seq: number; hash: string }
}

/** An export's consistency proof that the tree at `size` is a prefix of the tree in its checkpoint. */
export interface TieClaim extends AboutTree {
  source: 'tie'
  hashes: string[]
  to: TreeHead
}

type Claim = RootClaim | TieClaim

export class Claims {
  readonly origins = new Set<string>()

  constructor(private readonly sql: Sql) {
    sql.run('CREATE TABLE claims (origin, place INT, claim)')
    sql.run('CREATE INDEX claims_in_order ON claims (origin, place)')
  }

  add(claim: Claim): void {
    this.origins.add(claim.origin)
    const place = 2 * claim.size + Number(claim.source !== 'tie')
    this.sql.run('INSERT INTO claims VALUES (?, ?, ?)', claim.origin, place, JSON.stringify(claim))
  }

  /** The claims about one tree, by size. At each size the consistency proofs come first. */
  *about(origin: string): Generator<Claim> {
    const query = `SELECT rowid AS id, place, claim FROM claims WHERE origin = ? AND (place, rowid) > (?, ?)
      ORDER BY place, rowid LIMIT ${PAGE}`
    for (let last = { place: -1, id: 0 }; ; ) {
      const rows = this.sql.all<typeof last & { claim: string }>(query, origin, last.place, last.id)
      for (const row of rows) yield JSON.parse(row.claim) as Claim
      if (rows.length < PAGE) return
      last = rows[PAGE - 1] as typeof last
    }
  }
}
