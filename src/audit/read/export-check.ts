// Checks, line by line, that one shard's export is what its gateway signed. entry-check.ts checks what entries say.

import { sha256 } from '#primitives'
import { canonical, type JsonObject } from '../../base/json.js'
import { attempt, Refusal } from '../../base/refusal.js'
import { parseWith } from '../../chain/schema.js'
import type { Key, Trust } from '../../chain/trust.js'
import { isBeforeRevocation } from '../../chain/witness.js'
import { lastIn, newTree, readOrigin, type TreeName, writeOrigin } from '../../evidence/checkpoint.js'
import { type Entry, type EntryOf, entrySchema, GENESIS, hashOfEntry } from '../../evidence/entry.js'
import { CARRYING_VERSION, type Head, headSchema, type Opening, openingSchema } from '../../evidence/export.js'
import { subtreeCount } from '../../evidence/merkle.js'
import { checkStatement } from '../../evidence/statement.js'
import type { Place } from '../../sovereignty/places.js'
import { peerIn, type Terms } from '../../terms/terms.js'
import type { Reason } from '../finding.js'
import { type RestoredEntry, restoredOf } from '../restores/entry.js'

export interface TermsChange {
  seq: number
  at: number
  hash: string
  retentionMs: number
  places: Map<string, Place>
  /** The routes that come from other gateways. */
  partnerRoutes: Terms['routes']
  /** Whether the gateway's front Worker, which may run in any country, sees its traffic. */
  hasOpenEdge: boolean
}

/** The ledger's time was set back. `from` is the date of the previous entry, and `to` is the new time. */
export interface ClockReset {
  seq: number
  from: number
  to: number
}

/** Each method throws a refusal for a line that is not what the gateway signed. Call `markBroken` after that. */
export class ExportCheck {
  opening?: Opening
  /** Known once the export has been read to its end and found intact. */
  signed?: { head: Head; key: Key }
  /** Whether every line so far is unaltered. If so, an entry that the export lacks was never in it. */
  isIntact = true
  /** The terms in force, and the hash by which entries name them. */
  inForce?: { hash: string; terms?: Terms }
  firstEntryAt?: number
  readonly termsChanges: TermsChange[] = []
  readonly resets: ClockReset[] = []
  /** The `restored` entries in the export, and the later ones that its opening line lists. */
  readonly restores: RestoredEntry[] = []
  /**
   * The Merkle trees that the entries are in, in order. A version 1 export shows a tree only if it has its first entry.
   */
  readonly trees: (TreeName & { replacesAnother?: boolean })[] = []
  #openingHash?: string
  #last?: { seq: number; hash: string; at: string }
  #tooEarly?: Entry
  #tooLate?: Entry

  constructor(private readonly trust: Trust) {}

  /** Forgets the last entry, so that the next entry is not blamed for the gap that a broken line leaves. */
  markBroken(): void {
    this.isIntact = false
    this.#last = undefined
  }

  open(value: JsonObject): void {
    const opening = parseWith(openingSchema, value)
    const { terms, since, first_seq, prev, shard, shards } = opening
    this.opening = opening
    this.#openingHash = sha256(canonical(value))
    this.#last = { seq: first_seq - 1, hash: prev, at: '' }
    if (terms) this.#adopt(terms)
    if (terms && hashOfEntry(value.terms as JsonObject) !== terms.hash) throw altered()
    if (first_seq === 0 || shard >= shards || (first_seq === 1) !== (prev === GENESIS))
      throw broken('The opening line has an impossible shard, first entry or previous hash.')
    if (since === undefined && first_seq !== 1)
      throw broken('The export claims to be whole, but does not start at the first entry.')
    if (terms && (terms.seq >= first_seq || (terms.seq === first_seq - 1 && terms.hash !== prev)))
      throw broken('The terms in the opening line are not from an entry before the export.')
    if (!terms && first_seq > 1)
      throw new Refusal('terms-missing', 'The opening line lacks the terms that were in force. Ask for a new export.')
    this.#openTree(opening)
    this.#openCarried(opening)
  }

  entry(value: JsonObject): Entry {
    if (hashOfEntry(value) !== value.hash) throw altered()
    const entry = parseWith(entrySchema, value)
    if (entry.type === 'terms') this.#adopt(entry)
    if (!this.opening && this.isIntact) throw noOpening()

    const last = this.#last
    if (last && (entry.seq !== last.seq + 1 || entry.prev !== last.hash))
      throw broken(
        `Entry ${entry.seq} stands where entry ${last.seq + 1} should, or is not chained to the one before: lines are missing, added or out of order.`,
      )
    if (last && entry.at < last.at && entry.type !== 'clock-reset')
      throw broken(`Entry ${entry.seq} is dated before the entry that it follows.`)
    this.#noteDate(entry, last?.at || entry.at)
    if (entry.type === 'restored') this.restores.push(restoredOf(entry, last?.at ?? ''))
    this.#noteTree(entry)
    this.#last = entry
    return entry
  }

  /** Returns the head, once its signature has been checked. */
  readHead(value: JsonObject): { head: Head; key: Key } {
    const head = parseWith(headSchema, value)
    // An altered name or key id must not pass for a missing card. If the opening was altered, its hash shows that later.
    const isSuspect = head.opening === this.#openingHash || !this.trust.card(head.by)
    if (this.opening && head.by !== this.opening.gateway && isSuspect)
      throw broken(`The head is signed by ${head.by}, but the export is from ${this.opening.gateway}.`)
    const isSignedBy = ({ id }: Key): boolean =>
      !(attempt(() => checkStatement('head', { ...head, key_id: id }, this.trust)) instanceof Refusal)
    const signer = this.trust.key(head.by, head.key_id) ? undefined : this.trust.keys(head.by).find(isSignedBy)
    if (signer) throw broken(`The head names key ${head.key_id}, and was signed with key ${signer.id}.`)
    const key = checkStatement('head', head, this.trust)
    if (!isBeforeRevocation(Date.parse(head.at), key))
      throw new Refusal(
        'key-revoked',
        `The head was signed with key ${key.id} after its revocation. Ask ${head.by} for a new export.`,
      )
    return { head, key }
  }

  checkOpeningAgainst(head: Head): void {
    if (!this.opening) throw noOpening()
    const agrees = (['shard', 'since', 'until', 'first_seq'] as const).every(
      (name) => head[name] === this.opening?.[name],
    )
    if (head.opening !== this.#openingHash || head.by !== this.opening?.gateway || !agrees || head.until > head.at)
      throw broken('The opening line is not the one that the head signs for.')
  }

  close(head: Head, key: Key): void {
    if (this.#last && (head.last_seq !== this.#last.seq || head.hash !== this.#last.hash))
      throw broken(
        `The entries do not match the signed head. The head ends at entry ${head.last_seq}, and the file at entry ${this.#last.seq}.`,
      )
    if (this.isIntact) this.signed = { head, key }
  }

  /**
   * Reports an entry dated outside the declared period. The gateway signed it, so it is a false statement, not damage.
   */
  get falsePeriod(): Reason | undefined {
    const stray = this.signed && (this.#tooEarly ?? this.#tooLate)
    return (
      stray && {
        code: 'entry-misdated',
        message: `Entry ${stray.seq} is dated ${stray.at}, outside the period that the export declares. Ask ${this.opening?.gateway} why.`,
      }
    )
  }

  /** The origin of the tree that has the export's last entry. */
  get lastOrigin(): string | undefined {
    const tree = this.trees.at(-1)
    return this.opening && tree && writeOrigin({ ...this.opening, ...tree })
  }

  #openTree({ version, gateway, shard, first_seq, tree, checkpoint, ties }: Opening): void {
    if (version === 1 && (tree ?? checkpoint ?? ties) !== undefined)
      throw broken('The opening line has version 1, and members that only version 2 has.')
    if (!tree) return
    const { size, frontier } = tree
    const origin = readOrigin(tree.origin)
    const isOwn = origin?.gateway === gateway && origin.shard === shard
    if (!isOwn || lastIn({ first: origin.first, size }) !== first_seq - 1 || frontier.length !== subtreeCount(size))
      throw broken('The tree in the opening line does not end just before the first entry.')
    this.trees.push({ first: origin.first, seed: origin.seed })
  }

  #openCarried({ version, open, restored_later, refused_by }: Opening): void {
    if (version < CARRYING_VERSION && (open ?? restored_later ?? refused_by) !== undefined)
      throw broken(`The opening line has version ${version}, and members that only version 3 has.`)
    for (const entry of restored_later ?? []) {
      if (entry.type !== 'restored') throw broken('The opening line gives another kind of entry as a restore.')
      if (hashOfEntry(entry as JsonObject) !== entry.hash) throw altered()
      this.restores.push(restoredOf(entry))
    }
  }

  #noteTree(entry: Entry): void {
    const { type, seq } = entry
    if (type === 'restored') this.trees.push({ ...newTree(entry), replacesAnother: true })
    else if (this.trees.length === 0 && (seq === 1 || this.opening?.version !== 1)) this.trees.push(newTree(entry))
  }

  #adopt(entry: EntryOf<'terms'>): void {
    const { seq, hash, terms } = entry
    this.inForce = entry
    const places = new Map(terms.peers.map(({ id, location }) => [id, location]))
    this.termsChanges.push({
      seq,
      hash,
      at: Date.parse(entry.at),
      retentionMs: terms.retention_seconds * 1000,
      places,
      partnerRoutes: terms.routes.filter(({ from }) => peerIn(terms, from)?.gateway),
      hasOpenEdge: terms.edge_residency === 'storage-only',
    })
  }

  #noteDate(entry: Entry, previous: string): void {
    const at = Date.parse(entry.at)
    this.firstEntryAt = Math.min(at, this.firstEntryAt ?? at)
    if (entry.type === 'clock-reset') {
      this.resets.push({ seq: entry.seq, from: Date.parse(previous), to: at })
      // Entries that were dated in the future count as dated at the reset.
      this.#tooLate = undefined
    }
    const { since, until = entry.at } = this.opening ?? {}
    // After pruning, `since` is one millisecond after the last pruned entry. Kept entries may share that entry's date.
    if (since !== undefined && entry.at < since && at < Date.parse(since) - 1) this.#tooEarly ??= entry
    // If a period ends within the time that a restore lost, its last entry may be the later `restored` entry.
    if (entry.at > until && entry.type !== 'restored') this.#tooLate ??= entry
  }
}

export function broken(problem: string): Refusal {
  return new Refusal('ledger-broken', `${problem} Get the original export.`)
}

function altered(): Refusal {
  return new Refusal(
    'entry-altered',
    'The entry does not match its hash: it was changed after it was written. Get the original export.',
  )
}

export function noOpening(): Refusal {
  return broken("The export's opening line, which should be here, is missing or damaged.")
}
