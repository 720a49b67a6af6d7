// What Node or a Durable Object supplies.

import type { Clock } from '../base/clock.js'
import type { CheckSignatures } from '../chain/verify.js'
import type { LedgerPosition } from '../evidence/entry.js'
import type { JournalLine } from '../store/cluster.js'
import type { Log } from './log.js'

export interface Runtime {
  clock: Clock
  log: Log
  /** Resolves once other ready work has had its turn. */
  nextTurn(): Promise<void>
  /** Calls the host's `tick` after this many milliseconds, or sooner. */
  wakeIn(ms: number): void
  /** The bytes that a shard's sockets may hold together, and as much again for calls that are being admitted or sent. */
  memoryBudget(): number
  /** Whether memory can vanish at any idle moment, so that even what is soon out of date is worth storing. */
  hibernates: boolean
  /** On another core, if there is one. */
  checkSignatures?: CheckSignatures
  /** Where a store can be put back to an earlier state. */
  journal?: Journal
}

/** Outlasts the store. */
export interface Journal {
  /** In bytes. */
  readonly size: number
  /** Durable on return, if it can be. It never throws. */
  add(lines: JournalLine[]): void
  /**
   * The lines after the furthest of these offsets, and the offset of their end, if there are lines at all. An offset
   * counts only while the journal still begins as it did when that offset was given out.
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
  /** How many commits the store had had. Some add no entry. */
  version: number
  /** The seed of the tree that has it. */
  tree?: string
  /** The note is itself a copy, so the ledger may have gone further. */
  isCopy?: boolean
}

/** How much of a long job goes into one commit. */
export const ITEMS_PER_STEP = 500
