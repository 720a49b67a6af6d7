import { ALL_TIME, type Period } from '../period.js'
import type { Evidence } from '../read/evidence.js'
import type { ClockReset, TermsChange } from '../read/export-check.js'
import type { Leaf } from '../read/leaves.js'
import type { Export } from './exports.js'
import { Witnessing } from './witnessing.js'

/** The restore that discarded a run: its time, and the number of its `restored` entry. */
export interface DiscardedBy {
  at: number
  first: number
}

/** An unbroken range of one shard's entries, joined from one or more exports. */
export class Run {
  readonly exports: Export[] = []
  readonly termsChanges: TermsChange[] = []
  readonly resets: ClockReset[] = []
  /** The entries at which a Merkle tree replaces the one before. */
  readonly treeChanges: number[] = []
  readonly witnessing: Witnessing
  /** The runs that a signed checkpoint shows to be in one history with the end of this run. */
  readonly tiedTo = new Set<Run>()
  /** Something other than a revoked key vouches for the entries up to this number. */
  vouchedThrough = -1
  /** The period for which the run is shown to have every entry. */
  period: Period = { since: 0, until: 0 }
  /** The period that the run's exports declare, even if their keys have been revoked. */
  readonly declared: Period = { since: ALL_TIME.until, until: ALL_TIME.since }
  /** For each export, the last entry that the run already had when that export was added. */
  readonly #knownThrough = new Map<number, number>()
  /** The export that reaches furthest. */
  last: Export

  /** The runs of the current ledger have no `discardedBy`. */
  constructor(
    readonly first: Export,
    private readonly evidence: Evidence,
    readonly discardedBy?: DiscardedBy,
  ) {
    this.last = first
    this.witnessing = new Witnessing(evidence.revokedKeys)
    this.add(first)
  }

  add(next: Export): void {
    const known = this.exports.length === 0 ? -1 : this.last.lastSeq
    const isNew = ({ seq }: { seq: number }): boolean => known < seq && seq <= next.lastSeq
    this.#knownThrough.set(next.part, known)
    this.exports.push(next)
    this.termsChanges.push(...next.check.termsChanges.filter(isNew))
    this.resets.push(...next.check.resets.filter(isNew))
    for (const { first, replacesAnother } of next.check.trees)
      if (replacesAnother && isNew({ seq: first })) this.treeChanges.push(first)
    const { since, until } = next.declared
    if (next.firstSeq === this.first.firstSeq) this.declared.since = Math.min(this.declared.since, since)
    if (next.lastSeq >= known) this.declared.until = next.lastSeq > known ? until : Math.max(this.declared.until, until)
    if (next.lastSeq > known) this.last = next
  }

  get isCurrent(): boolean {
    return this.discardedBy === undefined
  }

  /** Whether an export that was added earlier also has this entry. Only that first copy is counted. */
  isRepeat(part: number, seq: number): boolean {
    return seq <= (this.#knownThrough.get(part) ?? -1)
  }

  /** A discarded run also yields the kept entries of the export that it was split from. */
  *leaves(from: number): Generator<Leaf> {
    for (const each of this.exports) {
      const known = this.#knownThrough.get(each.part) as number
      yield* this.evidence.leaves.read(each, Math.max(from, known + 1), each.lastSeq)
    }
  }

  leafAt(seq: number): Leaf | undefined {
    const [leaf] = this.leaves(seq)
    return leaf?.seq === seq ? leaf : undefined
  }

  hashAt(seq: number): string | undefined {
    if (seq === this.last.lastSeq) return this.last.hash
    return seq === this.first.firstSeq - 1 ? this.first.prev : this.leafAt(seq)?.hash
  }

  firstToWitnessAfter(seq: number): Leaf | undefined {
    for (const leaf of this.leaves(seq + 1)) if (leaf.needsWitness) return leaf
    return undefined
  }

  termsAt(seq: number): TermsChange | undefined {
    return this.termsChanges.findLast((change) => change.seq <= seq)
  }

  /** An entry that was dated in the future counts as dated at the clock reset that follows it. */
  dateOf({ seq, at }: { seq: number; at: number }): number {
    return this.resets.reduce((date, reset) => (reset.seq > seq ? Math.min(date, reset.to) : date), at)
  }

  /** The latest time from which the clock was set back between two entries. Only the gateway says that it was wrong. */
  resetFrom(afterSeq: number, beforeSeq: number): number {
    const between = this.resets.filter(({ seq }) => afterSeq < seq && seq < beforeSeq)
    return Math.max(...between.map(({ from }) => from))
  }
}
