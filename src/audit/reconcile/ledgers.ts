// Tracks which times each gateway's exports cover. A missing entry proves something only within those times.
import { groupBy } from '../../base/collections.js'
import { SKEW_MS } from '../../base/time.js'
import type { Key } from '../../chain/trust.js'
import { isBeforeRevocation, isWitness, type Witness } from '../../chain/witness.js'
import { shardOf } from '../../envelope/shard.js'
import { readOrigin } from '../../evidence/checkpoint.js'
import { type Doubt, type Finding, shortfall } from '../finding.js'
import { ALL_TIME, gapsIn, intersection, isEmpty, type Period, periodInWords, timeInWords, touches } from '../period.js'
import type { Evidence } from '../read/evidence.js'
import type { Recorded } from '../read/facts.js'
import type { Position } from '../spill.js'
import type { Export } from './exports.js'
import type { Restore } from './restores.js'
import type { Rewrites } from './rewrites.js'
import type { Run } from './run.js'
import type { Shard } from './shards.js'
import { unvouchedKey, vouchFor } from './vouching.js'

export interface Ledger {
  gateway: string
  /** The shards that have an intact export. The ledger has `shardCount` in all. */
  shards: Shard[]
  shardCount: number
  /** All runs, including those that restores discarded. */
  runs: Run[]
  /** Oldest first. */
  restores: Restore[]
  /** Its first entry is later than the end of the period. */
  beginsTooLate?: boolean
  /** The periods that the exports of every shard cover, in order. They may include time that a restore lost. */
  covered: Period[]
  /** Whether a reported failure already explains any missing entries. */
  isFaulty: boolean
}

export class Ledgers {
  readonly failures: Finding[] = []
  /**
   * The period that the answers are about. A bound that the auditor left open comes from the time all ledgers cover.
   */
  readonly period: Period
  /** Whether any terms have `edge_residency = "storage-only"`. */
  readonly hasOpenEdge: boolean
  readonly #ledgers = new Map<string, Ledger>()
  /** For each export, its runs, latest first. There is more than one only if a restore split the export. */
  readonly #runs: ({ from: number; run: Run }[] | undefined)[] = []
  readonly #hasLostRuns: boolean

  constructor(
    private readonly evidence: Evidence,
    shards: Shard[],
    rewrites: Rewrites,
    asked: Partial<Period>,
  ) {
    const given = evidence.parts.flatMap(({ export: check }) => (check?.opening ? check : []))
    const byGateway = groupBy(shards, ({ gateway }) => gateway)
    for (const [gateway, checks] of groupBy(given, ({ opening }) => opening?.gateway as string)) {
      const hasBroken = checks.some(({ signed }) => !signed)
      const ledger = this.#settle(gateway, byGateway.get(gateway) ?? [], hasBroken)
      this.#ledgers.set(gateway, { ...ledger, isFaulty: ledger.isFaulty || rewrites.has(gateway) })
    }
    this.#hasLostRuns = shards.some(({ runs, allRuns }) => allRuns.length > runs.length)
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
      if (
        Math.min(end, ledger.covered.at(-1)?.until ?? end) < Math.min(...ledger.runs.map(beginningOf)) &&
        !ledger.isFaulty
      )
        Object.assign(ledger, { beginsTooLate: true, covered: [], restores: [] })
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
   */
  readonly order = (a: Recorded, b: Recorded): number =>
    (this.#hasLostRuns && this.dateOf(a) - this.dateOf(b)) || a.seq - b.seq

  /** Whether a gateway wrote `a` after `b`. Each shard has its own numbers, so only dates can compare two shards. */
  isAfter(a: Recorded, b: Recorded): boolean {
    const isSameShard = this.runOf(a)?.first.opening.shard === this.runOf(b)?.first.opening.shard
    return isSameShard ? this.order(a, b) > 0 : this.dateOf(a) > this.dateOf(b)
  }

  restoresOf(gateway: string): Restore[] {
    return this.#ledgers.get(gateway)?.restores ?? []
  }

  /** Whether a restore discarded this entry. */
  isLost(entry: Recorded): boolean {
    return this.runOf(entry)?.lostAt !== undefined
  }

  /** Whether a gateway may have written entries from `first` through `last` that it lost, and that no export has. */
  hasHole(gateway: string, first: number, last: number): boolean {
    return this.restoresOf(gateway).some(({ hole, state }) => state !== 'given' && touches(first, last, hole))
  }

  /**
   * Whether the gateway's exports do not cover `at`, and there is any sign of a restore, even one outside the exports.
   */
  mayHaveLost(gateway: string, at: number, topic?: string): boolean {
    if (this.covers(gateway, at, at, topic)) return false
    const trees = [...this.evidence.claims.origins]
      .flatMap((name) => readOrigin(name) ?? [])
      .filter((tree) => tree.gateway === gateway)
    const isReplaced = new Set(trees.map(({ shard }) => shard)).size < trees.length
    return isReplaced || trees.some(({ first }) => first > 1) || this.restoresOf(gateway).length > 0
  }

  /**
   * Records that other evidence shows an entry at this time, which no export has. A restore may have lost the entry.
   */
  noteMissingEntry(gateway: string, at: number, topic?: string): void {
    this.#restoreOver(gateway, at, at, topic)?.noteMissing()
  }

  /** A restore that may have lost what a gateway wrote from `first` through `last`, of this topic if that is known. */
  #restoreOver(gateway: string, first: number, last: number, topic?: string): Restore | undefined {
    return this.restoresOf(gateway).find(
      ({ hole, shard, shards }) => touches(first, last, hole) && (!topic || shardOf(topic, shards) === shard),
    )
  }

  runsOf(gateway: string): Run[] {
    return this.#ledgers.get(gateway)?.runs ?? []
  }

  /**
   * Whether the line is in a broken export. Anyone may have altered such an export, so it counts for and against
   * nobody.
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
    return isCovered === true && !this.#restoreOver(gateway, first, last, topic)
  }

  /** Whether the gateway's exports leave out some of the time from `first` through `last` that they could have held. */
  isCutWithin(gateway: string, first: number, last: number): boolean {
    if (this.#restoreOver(gateway, first, last)) return true
    return (this.#ledgers.get(gateway)?.shards ?? []).some(({ exports, runs }) => {
      // Even a whole export ends a little before its head is signed.
      const exportedAt = Math.max(...runs.map((run) => Date.parse(run.last.head.at))) - SKEW_MS
      return (
        gapsIn(
          { since: first, until: Math.min(last + 1, exportedAt) },
          exports.map(({ declared }) => declared),
        ).length > 0
      )
    })
  }

  /**
   * Whether the exports must record what a gateway signed at `signedAt`. If another party saw the signature well before
   * that, the signer's clock was ahead. After a clock reset, the entry then belongs to the earlier time.
   */
  mustHold(gateway: string, signedAt: number, seenAt: number, topic?: string): boolean {
    return this.covers(gateway, signedAt > seenAt + SKEW_MS ? seenAt - SKEW_MS : signedAt, signedAt, topic)
  }

  /** Whether anything other than a revoked key vouches for the entry. */
  isVouched(entry: Position & { seq: number }): boolean {
    return entry.seq <= (this.runOf(entry)?.vouchedThrough ?? -1)
  }

  /**
   * Whether an entry is dated before a key's revocation, but lacks an export head under a valid key. An honest export
   * gets into that state when its key is revoked later. So it is reported as `head-unvouched`, and not as a forgery.
   */
  awaitsVouching(entry: Recorded, revoked: Key): boolean {
    return this.runOf(entry) !== undefined && !this.isVouched(entry) && isBeforeRevocation(entry.at, revoked)
  }

  /** Whether another party had cosigned a checkpoint over an entry before a key was revoked. */
  wasCosignedBefore(entry: Recorded, revoked: Key): boolean {
    return entry.seq <= (this.runOf(entry)?.witnessing.before(revoked)?.seq ?? -1)
  }

  /** Treats an entry as its gateway's testimony that it had seen something by the entry's date. */
  witnessOf(entry: Recorded): Witness | undefined {
    return this.isVouched(entry) ? { key: { owner: entry.gateway }, at: entry.at } : undefined
  }

  /**
   * Whether an entry shows that a statement in it was signed before its key's revocation, or would with a valid head.
   */
  wasHeldInTime(entry: Recorded, revoked: Key): boolean {
    if (this.awaitsVouching(entry, revoked) || this.wasCosignedBefore(entry, revoked)) return true
    const holder = this.witnessOf(entry)
    return holder !== undefined && isWitness(holder, revoked)
  }

  /** Where the ledgers fall short of the period. */
  *shortfalls(): Generator<Doubt> {
    for (const ledger of this.all.filter(({ isFaulty }) => !isFaulty)) {
      const { gateway } = ledger
      if (ledger.beginsTooLate) {
        yield shortfall(
          'ledger-gap',
          `The ledger of ${gateway} has no entry before ${timeInWords(this.period.until)}, when the period ends, so its store was made later. Ask for an export of the store that it had then. If it had none, leave its export out.`,
        )
        continue
      }
      const revoked = ledger.runs.map(unvouchedKey).find(Boolean)
      if (revoked)
        yield shortfall(
          'head-unvouched',
          `An export of ${gateway} is signed with key ${revoked.id}, which has been revoked since, and nothing else vouches for its end. Ask for an export under its current key.`,
        )
      if (revoked && ledger.covered.length === 0) continue
      const exportedAt = Math.max(...ledger.runs.map(({ last }) => Date.parse(last.head.at)))
      for (const gap of this.#gapsOf(ledger)) {
        const advice =
          gap.since >= exportedAt
            ? 'Its export was made before the period ended. Ask for a new one afterwards, or name an earlier --until.'
            : 'Ask for an export of that time.'
        yield shortfall('ledger-gap', `The ledger of ${gateway} is missing ${periodInWords(gap)}. ${advice}`)
      }
    }
    if (isEmpty(this.period))
      yield shortfall(
        'ledger-gap',
        'There is no time in the period that every ledger covers. Ask for exports of one period.',
      )
  }

  /** A gap between two exports counts even outside the period. */
  #gapsOf({ covered }: Ledger): Period[] {
    const since = Math.min(this.period.since, covered[0]?.since ?? ALL_TIME.until)
    const until = Math.max(this.period.until, covered.at(-1)?.until ?? ALL_TIME.since)
    return gapsIn({ since, until }, covered)
  }

  #settle(gateway: string, shards: Shard[], hasBroken: boolean): Ledger {
    const failed = this.failures.length
    const shardCount = Math.max(1, ...shards.flatMap(({ exports }) => exports.map(({ opening }) => opening.shards)))
    const byNumber = new Map(shards.map((shard) => [shard.shard, shard]))
    const all = Array.from({ length: shardCount }, (_, shard) => byNumber.get(shard))
    for (const shard of shards) vouchFor(shard, this.evidence)
    this.failures.push(...shards.flatMap(({ failures }) => failures))

    const missing = missingShards(all.map((shard) => shard?.exports ?? []))
    if (missing.length > 0 && !hasBroken) {
      const message = `The export of ${gateway} lacks shard ${missing.join(', ')}, so some topics are not in it. Ask for the whole export.`
      this.failures.push({ kind: 'reconciliation', authentic: true, fault: { code: 'shard-missing', message } })
    }
    const runs = shards.flatMap(({ allRuns }) => allRuns)
    for (const run of runs)
      for (const { part, firstSeq: from, lastSeq } of run.exports) {
        const known = this.#runs[part] ?? []
        // A part with no entries yields to the one that begins at the same number.
        this.#runs[part] = [...known, { from: lastSeq < from ? from - 1 : from, run }].sort((a, b) => b.from - a.from)
      }
    return {
      gateway,
      shards: all.filter((shard) => shard !== undefined),
      shardCount,
      runs,
      restores: shards.flatMap(({ restores }) => restores).sort((a, b) => a.entry.at - b.entry.at),
      covered: all.map((shard) => periodsOf(shard?.runs ?? [])).reduce(intersection, [ALL_TIME]),
      isFaulty: hasBroken || this.failures.length > failed,
    }
  }
}

/** The date of the ledger's first entry, if the run begins there. It is infinite if the run has no entry at all. */
function beginningOf(run: Run): number {
  if (run.first.firstSeq > 1) return ALL_TIME.since
  const first = run.leafAt(1)
  return first ? run.dateOf(first) : ALL_TIME.until
}

/**
 * Every export file has all shards. So a shard is missing if it has no export, or if it has fewer exports than another
 * shard and lacks one of that shard's periods.
 */
function missingShards(shards: Export[][]): number[] {
  const lacksOneOf = (own: Export[], others: Export[]): boolean =>
    own.length < others.length &&
    others.some(
      ({ declared }) =>
        !isEmpty(declared) &&
        intersection(
          [declared],
          own.map((each) => each.declared),
        ).length === 0,
    )
  const fullest = shards.reduce((a, b) => (b.length > a.length ? b : a))
  return shards.flatMap((own, shard) => (own.length === 0 || lacksOneOf(own, fullest) ? [shard] : []))
}

/** Some entries are missing between any two runs. So their periods must not touch, whatever the exports declare. */
function periodsOf(runs: Run[]): Period[] {
  let earliest = ALL_TIME.since
  return runs.map(({ period: { since, until } }) => {
    const period = { since: Math.max(since, earliest), until }
    if (!isEmpty(period)) earliest = until + 1
    return period
  })
}
