// Everything that the read phase keeps for reconciliation. Data that grows with the input is in the scratch database.
import { ensure } from '../../base/collections.js'
import type { Sql } from '../../base/sql.js'
import type { Key, Trust } from '../../chain/trust.js'
import type { EntryOf } from '../../evidence/entry.js'
import type { NoteKey } from '../../evidence/note.js'
import type { Terms } from '../../terms/terms.js'
import type { SigningKey } from '../finding.js'
import { bucketOf, InputOrder, type Position, Spill } from '../spill.js'
import type { CallFact, CallNote } from './call-facts.js'
import { Claims } from './claims.js'
import type { ExportCheck } from './export-check.js'
import {
  type Arrival,
  type Fact,
  type HeldReceipt,
  type OperatorAction,
  type Recorded,
  subjectOf,
  type UnnamedRefusal,
} from './facts.js'
import { Leaves } from './leaves.js'

/** A file, or one shard's export within a file. */
export interface Part {
  file: string
  export?: ExportCheck
}

/** An entry's place on its ledger's chain. */
type ChainLink = [hash: string, part: number, seq: number]

/**
 * The context of one entry. If a damaged export lacks those lines, `recorded.gateway` is empty and `terms` is absent.
 */
export interface EntryContext {
  evidence: Evidence
  recorded: Recorded
  terms?: Terms
}

export type Divergence = Recorded & Pick<EntryOf<'diverged'>, 'peer' | 'finding'>

/** Whether the partner found a new tree, and not a change within the tree that it knew. */
export function foundNewTree({ finding }: Divergence): boolean {
  return finding === 'restored' || finding === 'replaced'
}

/** A public witness's key, which the auditor vouches for. */
export type WitnessKey = NoteKey & { name: string }

export class Evidence {
  readonly parts: Part[] = []
  /** By the envelope's digest. */
  readonly facts: Spill<Fact>
  /**
   * `links` and `receipts` are bucketed by entry hash, so a receipt is in the same bucket as the entry that it names.
   */
  readonly links: Spill<ChainLink>
  readonly receipts: Spill<HeldReceipt>
  /**
   * `calls` is bucketed by the request's digest, and `callNotes` by the digest of the envelope that a note is about.
   */
  readonly calls: Spill<CallFact>
  readonly callNotes: Spill<CallNote>
  readonly unnamedRefusals: InputOrder<UnnamedRefusal>
  readonly operatorActions: InputOrder<OperatorAction>
  readonly leaves: Leaves
  readonly claims: Claims
  /** The last `diverged` entry for each export, peer and finding. */
  readonly divergences = new Map<string, Divergence>()
  /** The keys that signed anything. */
  readonly keysUsed = new Set<Key>()
  /** For each signer, the identities that it signed for. */
  readonly spokenFor = new Map<string, Set<string>>()
  /** The identities that some terms call a gateway, or that issued a receipt. */
  readonly gateways = new Set<string>()
  /** The number of entries whose stamps sign the content itself, which no ledger contains. */
  uncheckable = 0
  readonly #keysOfRecord = new Set<Key>()

  constructor(
    readonly trust: Trust,
    readonly sql: Sql,
    readonly witnesses: WitnessKey[] = [],
  ) {
    this.leaves = new Leaves(sql)
    this.claims = new Claims(sql)
    this.facts = new Spill(sql, 'facts')
    this.links = new Spill(sql, 'links')
    this.receipts = new Spill(sql, 'receipts')
    this.calls = new Spill(sql, 'calls')
    this.callNotes = new Spill(sql, 'call_notes')
    this.unnamedRefusals = new InputOrder(sql, 'unnamed_refusals')
    this.operatorActions = new InputOrder(sql, 'operator_actions')
  }

  get revokedKeys(): Key[] {
    return this.trust.cards.flatMap(({ id }) => this.trust.keys(id)).filter((key) => key.revokedAt !== undefined)
  }

  /** Returns the part's number. */
  addPart(part: Part): number {
    return this.parts.push(part) - 1
  }

  fileOf({ part }: Position): string | undefined {
    return this.parts[part]?.file
  }

  addFact(fact: Fact): void {
    this.facts.add(bucketOf(fact.digest), fact)
  }

  addCallFact(fact: CallFact): void {
    this.calls.add(bucketOf(fact.request), fact)
  }

  addArrival(arrival: Arrival, parent?: string): void {
    this.addFact(arrival)
    if (!arrival.authentic) return
    for (const { stampedBy, identity } of arrival.stamps)
      if (stampedBy) ensure(this.spokenFor, stampedBy, () => new Set()).add(identity)
    const { part, line, type, fault } = arrival
    if (parent && type !== 'refused' && !fault)
      this.addFact({ type: 'derivative', digest: parent, part, line, child: subjectOf(arrival) })
  }

  noteKeys(keys: (Key | undefined)[]): void {
    for (const key of keys.filter((each) => each !== undefined)) {
      this.keysUsed.add(key)
      this.#keysOfRecord.add(key)
    }
  }

  /** Returns and clears the keys noted since the last time, which are those of the record that was just checked. */
  takeKeys(): SigningKey[] | undefined {
    const keys = [...this.#keysOfRecord].map(({ owner, id }) => ({ owner, id }))
    this.#keysOfRecord.clear()
    return keys.length > 0 ? keys : undefined
  }
}
