// What Node or a Durable Object supplies.

import type { Clock } from '../base/clock.js'
import type { Refusal } from '../base/refusal.js'
import type { SignedDocument } from '../chain/document.js'
import type { CheckSignatures } from '../chain/verify.js'
import type { LedgerPosition } from '../evidence/entry.js'
import { FEATURES, FILES } from '../evidence/greeting.js'
import type { Bucket } from '../store/bucket.js'
import type { JournalLine } from '../store/cluster.js'
import type { Log } from './log.js'

export interface Runtime {
  clock: Clock
  log: Log
  /** Resolves once other ready work has had its turn. */
  nextTurn(): Promise<void>
  /** Calls the host's `tick` after this many milliseconds, or sooner. */
  wakeIn(ms: number): void
  /** The bytes that a shard's sockets may hold together. Requests being admitted or sent may use as much again. */
  memoryBudget(): number
  /** Whether memory can be lost whenever the host is idle, so that even short-lived state is worth storing. */
  hibernates: boolean
  /** Checks signatures on another core, if there is one. */
  checkSignatures?: CheckSignatures
  /** Where the parts of files are kept. A Worker may have none. */
  bucket?: Bucket
  /** Eight hex digits that tell the store from its copies. Undefined if a copy would have a bucket of its own. */
  copyId?(): string | undefined
  /** Keeps a copy of a signed document outside the store, where that is possible. It never throws. */
  keepDocument?(document: SignedDocument): void
  /** What needs an operator, of the work that the runtime does itself. */
  problems?(): Refusal[]
  /** Present where a store can be restored to an earlier state. */
  journal?: Journal
}

/** Holds erasures and ledger heads outside the store, so that they survive a restore. */
export interface Journal {
  /** In bytes. */
  readonly size: number
  /** Durable on return. Throws `erasure-not-journaled` if the journal cannot be written. */
  add(lines: JournalLine[]): void
  /** Like `add`, but leaves out the lines that the journal has. */
  addMissing(lines: AsyncIterable<JournalLine>): Promise<void>
  /**
   * Returns the lines after the furthest of these offsets, and the offset of the journal's end unless it is empty. An
   * offset is valid only while the journal still begins as it did when that offset was returned.
   */
  read(offsets: string[]): Promise<{ lines: AsyncIterable<JournalLine>; offset?: string }>
  /** Drops the lines that no store can need any more. */
  compact(now: number): Promise<void>
  /** The head of a shard's ledger as it was last noted. A store that lacks it has lost history. */
  lastHead(shard: number): KnownHead | undefined
  /** Follows every commit. It never throws, and need not be durable. */
  noteHead(shard: number, head: KnownHead): void
}

export interface KnownHead extends LedgerPosition {
  /** The store's number of commits at the time. Some commits add no entry. */
  version: number
  /** The seed of the Merkle tree that contains the head. */
  tree?: string
  /** The file that held this head may itself be a copy, so the ledger may have gone further. */
  isCopy?: boolean
}

/** How much of a long job goes into one commit. */
export const ITEMS_PER_STEP = 500

export function featuresOf({ bucket }: Pick<Runtime, 'bucket'>): string[] {
  return bucket ? [...FEATURES, FILES] : FEATURES
}
