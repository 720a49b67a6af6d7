// Joins the exports of one shard by `seq` and hash. Their declared times join nothing: those are only their signer's word.
import type { Key } from '../../chain/trust.js'
import { isWitness } from '../../chain/witness.js'
import type { Head, Opening } from '../../evidence/export.js'
import type { Finding } from '../finding.js'
import { ALL_TIME, isEmpty, type Period } from '../period.js'
import type { Evidence } from '../read/evidence.js'
import type { ClockReset, ExportCheck, TermsChange } from '../read/export-check.js'
import { bucketOf } from '../spill.js'

/** An export that is intact, as its gateway signed it. */
export interface Export {
  part: number
  file: string
  opening: Opening
  head: Head
  key: Key
  check: ExportCheck
}

/** An unbroken stretch of one shard's chain. */
export class Run {
  readonly exports: Export[] = []
  readonly termsChanges: TermsChange[] = []
  readonly resets: ClockReset[] = []
  /** The entries up to here rest on more than a revoked key. */
  vouchedThrough = -1
  /** The times at which nothing can have been written that the run lacks. */
  period: Period = { since: 0, until: 0 }
  /** For each export, how far the run had come without it. */
  readonly #knownThrough = new Map<number, number>()
  /** The export that reaches furthest. */
  last: Export

  constructor(readonly first: Export) {
    this.last = first
    this.add(first)
  }

  add(next: Export): void {
    const known = this.exports.length === 0 ? -1 : this.last.head.last_seq
    this.#knownThrough.set(next.part, known)
    this.exports.push(next)
    this.termsChanges.push(...next.check.termsChanges.filter(({ seq }) => seq > known))
    this.resets.push(...next.check.resets.filter(({ seq }) => seq > known))
    if (next.head.last_seq > known) this.last = next
  }

  /** Whether another export has this entry too, and counts for both. */
  isRepeat(part: number, seq: number): boolean {
    return seq <= (this.#knownThrough.get(part) ?? -1)
  }

  has(part: number): boolean {
    return this.#knownThrough.has(part)
  }

  termsAt(seq: number): TermsChange | undefined {
    return this.termsChanges.findLast((change) => change.seq <= seq)
  }

  /** An entry that was dated ahead counts as dated at the reset that follows it. */
  dateOf({ seq, at }: { seq: number; at: number }): number {
    return this.resets.reduce((date, reset) => (reset.seq > seq ? Math.min(date, reset.to) : date), at)
  }

  /** The latest time that the ledger has been set back from, between two entries. Only its owner says that it was wrong. */
  resetFrom(afterSeq: number, beforeSeq: number): number {
    const between = this.resets.filter(({ seq }) => afterSeq < seq && seq < beforeSeq)
    return Math.max(...between.map(({ from }) => from))
  }

  /**
   * Works out `period`. A head vouches for every entry before it, so an export under a revoked key stands if a later
   * one joins it, or up to the time of a receipt that names its last entry. What such a head declares counts for nothing.
   */
  settle(evidence: Evidence): void {
    const ends = this.exports.flatMap((each) => {
      const until = each.key.revokedAt === undefined ? declared(each).until : receiptedUntil(each, evidence)
      return until === undefined ? [] : [{ seq: each.head.last_seq, until }]
    })
    const end = ends.sort((a, b) => a.seq - b.seq || a.until - b.until).at(-1)
    if (!end) return
    const starts = this.exports.filter(({ opening }) => opening.first_seq === this.first.opening.first_seq)
    const declaredSince = (each: Export): number =>
      each.key.revokedAt === undefined ? declared(each).since : (each.check.firstEntryAt ?? end.until) + 1
    const isWhole = this.first.opening.first_seq === 1
    this.vouchedThrough = end.seq
    this.period = { since: isWhole ? ALL_TIME.since : Math.min(...starts.map(declaredSince)), until: end.until }
  }
}

/** Returns the runs, and what does not fit together. */
export function joinExports(exports: Export[], evidence: Evidence): { runs: Run[]; failures: Finding[] } {
  const runs: Run[] = []
  const failures: Finding[] = []
  for (const next of exports.toSorted((a, b) => a.opening.first_seq - b.opening.first_seq)) {
    const run = runs.at(-1)
    const meets = run !== undefined && next.opening.first_seq <= run.last.head.last_seq + 1
    const failure = run && (meets ? fork(run, next, evidence) : hiddenGap(run, next))
    if (failure) failures.push(failure)
    if (meets && !failure) run.add(next)
    else runs.push(new Run(next))
  }
  for (const run of runs) run.settle(evidence)
  return { runs, failures }
}

/** Each hash stands for all before it, so it is enough to compare the last entry that both have. */
function fork(run: Run, next: Export, evidence: Evidence): Finding | undefined {
  const endsFirst = run.last.head.last_seq <= next.head.last_seq
  const { hash, last_seq } = (endsFirst ? run.last : next).head
  const isOther = (part: number): boolean => (endsFirst ? part === next.part : run.has(part))
  const { opening } = endsFirst ? next : run.first
  const agrees =
    last_seq === opening.first_seq - 1
      ? hash === opening.prev
      : evidence.links.read(bucketOf(hash)).some((link) => link[0] === hash && isOther(link[1]))
  if (!agrees)
    return failure(
      next,
      'ledger-rewritten',
      `This export of ${opening.gateway} and ${run.last.file} differ at or before entry ${last_seq}: its ledger was rewritten or restored. Ask it why.`,
    )
  const inForce = run.termsAt(next.opening.first_seq - 1)
  if (inForce?.hash === next.opening.terms?.hash) return undefined
  return failure(
    next,
    'ledger-rewritten',
    `This export of ${opening.gateway} opens with other terms than ${run.last.file} has in force there. Ask it why.`,
  )
}

/** Exports that leave no time between them must leave no entries between them. */
function hiddenGap({ last }: Run, next: Export): Finding | undefined {
  const [before, after] = [declared(last), declared(next)]
  // After a reset, the same time comes twice.
  const wasReset = last.check.resets.length + next.check.resets.length > 0
  if (after.since > before.until || isEmpty(before) || isEmpty(after) || wasReset) return undefined
  return failure(
    next,
    'entries-missing',
    `Entries ${last.head.last_seq + 1} to ${next.opening.first_seq - 1} of ${next.opening.gateway} are in neither ${last.file} nor this export, though their periods leave no time for them. Ask for one export of both periods.`,
  )
}

function receiptedUntil(signed: Export, evidence: Evidence): number | undefined {
  const { head, key } = signed
  const times = evidence.receipts.read(bucketOf(head.hash)).flatMap((receipt) => {
    const holder = evidence.parts[receipt.part]?.export?.signed?.key
    const isSeen =
      receipt.head === head.hash &&
      receipt.issuer === head.by &&
      holder &&
      isWitness({ key: holder, at: receipt.at }, key)
    return isSeen ? [receipt.issuedAt + 1] : []
  })
  return times.length > 0
    ? Math.min(
        declared(signed).until,
        times.reduce((a, b) => Math.max(a, b)),
      )
    : undefined
}

export function declared({ opening: { since, until } }: Export): Period {
  return { since: since === undefined ? ALL_TIME.since : Date.parse(since), until: Date.parse(until) }
}

function failure({ file }: Export, code: string, message: string): Finding {
  return { kind: 'reconciliation', file, authentic: false, fault: { code, message } }
}
