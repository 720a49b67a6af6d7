// Tracks which times each gateway's exports cover. A missing entry proves something only within those times.
import { groupBy } from '../../base/collections.js'
import { SKEW_MS } from '../../base/time.js'
import { ALL_TIME, gapsIn, type Period } from '../period.js'
import type { Evidence } from '../read/evidence.js'
import type { Recorded } from '../read/facts.js'
import type { Restores } from '../restores/restores.js'
import type { Position } from '../spill.js'
import { beginsAfter, type Ledger, ledgerOf } from './ledger.js'
import type { Rewrites } from './rewrites.js'
import type { Run } from './run.js'
import type { Shard } from './shards.js'
import { vouchFor } from './vouching.js'

export class Ledgers {
  /**
   * The period that the answers are about. A bound that the auditor left open comes from the time all ledgers cover.
   */
  readonly period: Period
  /** Whether any terms have `edge_residency = "storage-only"`. */
  readonly hasOpenEdge: boolean
  readonly #ledgers = new Map<string, Ledger>()
  /** For each export, its runs, latest first. There is more than one only if a restore split the export. */
  readonly #runs: ({ from: number; run: Run }[] | undefined)[] = []

  constructor(
    private readonly evidence: Evidence,
    shards: Shard[],
    rewrites: Rewrites,
    readonly restores: Restores,
    asked: Partial<Period>,
  ) {
    const given = evidence.parts.flatMap(({ export: check }) => (check?.opening ? check : []))
    for (const shard of shards) vouchFor(shard, evidence, restores)
    for (const run of shards.flatMap(({ allRuns }) => allRuns))
      for (const { part, firstSeq: from, lastSeq } of run.exports) {
        const known = this.#runs[part] ?? []
        // If two parts begin at the same number, the one that has entries must be found first.
        this.#runs[part] = [...known, { from: lastSeq < from ? from - 1 : from, run }].sort((a, b) => b.from - a.from)
      }
    for (const [gateway, checks] of groupBy(given, ({ opening }) => opening?.gateway as string)) {
      const own = shards.filter((shard) => shard.gateway === gateway)
      const hasBroken = checks.some(({ signed }) => !signed)
      const ledger = ledgerOf(gateway, own, hasBroken)
      this.#ledgers.set(gateway, { ...ledger, isFaulty: ledger.isFaulty || rewrites.has(gateway) })
    }
    this.hasOpenEdge = given.some(({ termsChanges }) => termsChanges.some(({ hasOpenEdge }) => hasOpenEdge))
    const covered = this.all.map((ledger) => ledger.covered).filter(({ length }) => length > 0)
    this.period = {
      since: asked.since ?? Math.max(...covered.map((periods) => (periods[0] as Period).since)),
      until: asked.until ?? Math.min(...covered.map((periods) => (periods.at(-1) as Period).until)),
    }
    // A new store proves nothing about earlier times, when the gateway may have had another store. Unless the auditor
    // named the period's end, that end may come from another gateway's clock, so allow for skew.
    const end = asked.until ?? this.period.until + SKEW_MS
    for (const ledger of this.all)
      if (beginsAfter(ledger, end)) Object.assign(ledger, { beginsTooLate: true, covered: [] })
  }

  get all(): Ledger[] {
    return [...this.#ledgers.values()]
  }

  isGiven(gateway: string): boolean {
    return this.#ledgers.has(gateway)
  }

  /** The run that a line is in, unless it is in no export or in a broken one. */
  runOf({ part, seq = 0 }: Pick<Position, 'part'> & { seq?: number }): Run | undefined {
    const parts = this.#runs[part]
    return (parts?.length === 1 ? parts[0] : (parts?.find(({ from }) => from <= seq) ?? parts?.at(-1)))?.run
  }

  /**
   * Sorts one gateway's entries in the order written. A restore reuses numbers, so after a restore dates come first.
   * Entries on both sides of a restore can have one date, because the ledger's time stands still while the clock is behind.
   */
  readonly order = (a: Recorded, b: Recorded): number =>
    (this.restores.haveReusedNumbers && (this.dateOf(a) - this.dateOf(b) || this.#placeOf(a) - this.#placeOf(b))) ||
    a.seq - b.seq

  /** A discarded entry has its place just before the `restored` entry that discarded it. */
  #placeOf(fact: Recorded): number {
    const restore = this.runOf(fact)?.discardedBy
    return restore ? restore.first - 0.5 : fact.seq
  }

  /**
   * Whether a gateway wrote `a` after `b`, while its store still had `b`. Each shard has its own numbers, so only dates
   * can compare two shards.
   */
  follows(a: Recorded, b: Recorded): boolean {
    const [runA, runB] = [this.runOf(a), this.runOf(b)]
    if (runB?.isCurrent === false && runA !== runB) return false
    const isSameShard = runA?.first.opening.shard === runB?.first.opening.shard
    return isSameShard ? this.order(a, b) > 0 : this.dateOf(a) > this.dateOf(b)
  }

  runsOf(gateway: string): Run[] {
    return this.#ledgers.get(gateway)?.runs ?? []
  }

  /**
   * Whether the line is in a broken export. Anyone may have altered such an export, so the audit does not use it as
   * evidence.
   */
  isBroken(position: Position): boolean {
    return this.evidence.parts[position.part]?.export !== undefined && !this.runOf(position)
  }

  isRepeat(fact: Position & Partial<Recorded>): boolean {
    return !fact.isCarried && fact.seq !== undefined && this.runOf(fact)?.isRepeat(fact.part, fact.seq) === true
  }

  isCounted(fact: Recorded): boolean {
    return !this.isBroken(fact) && !this.isRepeat(fact)
  }

  dateOf(fact: Recorded): number {
    return this.runOf(fact)?.dateOf(fact) ?? fact.at
  }

  /** From the date of the first fact to that of the last, or without end if more is to come. */
  spanOf(facts: Recorded[], isOpen: boolean): [first: number, last: number] {
    let [first, last] = [ALL_TIME.until, isOpen ? ALL_TIME.until : ALL_TIME.since]
    for (const fact of facts) {
      first = Math.min(first, this.dateOf(fact))
      last = Math.max(last, this.dateOf(fact))
    }
    return [first, last]
  }

  /** Whether the gateway's exports cover all the time from `first` through `last`. */
  covers(gateway: string, first: number, last: number, topic?: string): boolean {
    const isCovered = this.#ledgers.get(gateway)?.covered.some(({ since, until }) => since <= first && last < until)
    return isCovered === true && !this.restores.mayHide(gateway, first, last, topic)
  }

  /**
   * Whether the gateway's exports leave out some of the time from `first` through `last` that they could have held. Even a
   * whole export ends a little before its head is signed, so the last `marginMs` before that do not count.
   */
  isCutWithin(gateway: string, first: number, last: number, marginMs = SKEW_MS): boolean {
    if (this.restores.mayHide(gateway, first, last)) return true
    return (this.#ledgers.get(gateway)?.shards ?? []).some(({ exports, runs }) => {
      const exportedAt = Math.max(...runs.map((run) => Date.parse(run.last.head.at))) - marginMs
      const periods = exports.map(({ declared }) => declared)
      return gapsIn({ since: first, until: Math.min(last + 1, exportedAt) }, periods).length > 0
    })
  }

  /**
   * Whether the exports must record what a gateway signed at `signedAt`. If another party saw the signature well before
   * that, the signer's clock was ahead. After a clock reset, the entry then belongs to the earlier time.
   */
  mustHold(gateway: string, signedAt: number, seenAt: number, topic?: string): boolean {
    return this.covers(gateway, signedAt > seenAt + SKEW_MS ? seenAt - SKEW_MS : signedAt, signedAt, topic)
  }
}
