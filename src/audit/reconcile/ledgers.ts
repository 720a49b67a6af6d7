// For which times each gateway's whole ledger is at hand. Only there does the lack of an entry prove anything.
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
  /** Those that have an intact export, of `shardCount`. */
  shards: Shard[]
  shardCount: number
  /** With those that restores have given up. */
  runs: Run[]
  /** Oldest first. */
  restores: Restore[]
  /** Its first entry is later than the end of the period. */
  beginsTooLate?: boolean
  /** When every shard is covered, in order, but for what restores have lost. */
  covered: Period[]
  /** Whether a failure explains what it lacks. */
  isFaulty: boolean
}

export class Ledgers {
  readonly failures: Finding[] = []
  /** What the answers are about: the period that was asked for, and at an open end, what the ledgers share. */
  readonly period: Period
  /** Whether any terms have `edge_residency = "storage-only"`. */
  readonly hasOpenEdge: boolean
  readonly #ledgers = new Map<string, Ledger>()
  /** For each export, the run of its last entry, and then those of its earlier ones if a restore cut it. */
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
    // A new store says nothing of the time before it, when the gateway may have had another.
    // Unless the auditor named the period's end, that may be by another gateway's clock.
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

  /** Sorts one gateway's entries as they were written. A restore uses numbers again, and then their dates decide. */
  readonly order = (a: Recorded, b: Recorded): number =>
    (this.#hasLostRuns && this.dateOf(a) - this.dateOf(b)) || a.seq - b.seq

  restoresOf(gateway: string): Restore[] {
    return this.#ledgers.get(gateway)?.restores ?? []
  }

  /** Whether a restore gave this entry up. */
  isLost(entry: Recorded): boolean {
    return this.runOf(entry)?.lostAt !== undefined
  }

  /** Whether a gateway may have written entries from `first` through `last` that it lost, and that no export has. */
  hasHole(gateway: string, first: number, last: number): boolean {
    return this.restoresOf(gateway).some(({ hole, state }) => state !== 'given' && touches(first, last, hole))
  }

  /** Whether its exports lack that time, and anything shows a restore, though perhaps one that lies outside them. */
  mayHaveLost(gateway: string, at: number, topic?: string): boolean {
    if (this.covers(gateway, at, at, topic)) return false
    const trees = [...this.evidence.claims.origins]
      .flatMap((name) => readOrigin(name) ?? [])
      .filter((tree) => tree.gateway === gateway)
    const isReplaced = new Set(trees.map(({ shard }) => shard)).size < trees.length
    return isReplaced || trees.some(({ first }) => first > 1) || this.restoresOf(gateway).length > 0
  }

  /** Other evidence shows that a gateway wrote an entry then, which no export has. A restore may have lost it. */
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

  /** A broken export may be anyone's work, so nothing in it is held against anyone, or for them. */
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

  /** Whether the gateway's ledger is at hand from `first` through `last`. */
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
   * Whether what a gateway signed at `signedAt` must be in its ledger as given. If someone had it well before that, the
   * signer's clock was ahead, and after a reset the entry belongs to the earlier time.
   */
  mustHold(gateway: string, signedAt: number, seenAt: number, topic?: string): boolean {
    return this.covers(gateway, signedAt > seenAt + SKEW_MS ? seenAt - SKEW_MS : signedAt, signedAt, topic)
  }

  /** Whether an entry rests on more than a revoked key. */
  isVouched(entry: Position & { seq: number }): boolean {
    return entry.seq <= (this.runOf(entry)?.vouchedThrough ?? -1)
  }

  /**
   * Whether an entry from before a key's revocation lacks only a good head to stand for that key's signature. That is
   * what an honest export becomes when its key is revoked later, so it is `head-unvouched` and no forgery.
   */
  awaitsVouching(entry: Recorded, revoked: Key): boolean {
    return this.runOf(entry) !== undefined && !this.isVouched(entry) && isBeforeRevocation(entry.at, revoked)
  }

  /** Whether another party had cosigned a checkpoint over an entry before a key was revoked. */
  wasCosignedBefore(entry: Recorded, revoked: Key): boolean {
    return entry.seq <= (this.runOf(entry)?.witnessing.before(revoked)?.seq ?? -1)
  }

  /** An entry as its owner's word that it had seen something by then. */
  witnessOf(entry: Recorded): Witness | undefined {
    return this.isVouched(entry) ? { key: { owner: entry.gateway }, at: entry.at } : undefined
  }

  /** Whether the entry that holds a statement shows that it was signed before its key's revocation, or awaits only a head. */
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

/** Every export has all shards. So one is missing if it has none, or has fewer than another and lacks one of its periods. */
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

/** Entries lie between any two runs, so some time does too, whatever the exports declare. */
function periodsOf(runs: Run[]): Period[] {
  let earliest = ALL_TIME.since
  return runs.map(({ period: { since, until } }) => {
    const period = { since: Math.max(since, earliest), until }
    if (!isEmpty(period)) earliest = until + 1
    return period
  })
}
