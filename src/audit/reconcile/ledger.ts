// One gateway's ledger, put together from its shards, and where it falls short of the audit's period.
import { type Doubt, type Finding, shortfall } from '../finding.js'
import { ALL_TIME, gapsIn, intersection, isEmpty, type Period, periodInWords, timeInWords } from '../period.js'
import type { Export } from './exports.js'
import type { Run } from './run.js'
import type { Shard } from './shards.js'
import { unvouchedKey } from './vouching.js'

export interface Ledger {
  gateway: string
  /** The shards that have an intact export. The ledger has `shardCount` in all. */
  shards: Shard[]
  shardCount: number
  /** All runs, including discarded ones. */
  runs: Run[]
  /** Its first entry is later than the end of the period. */
  beginsTooLate?: boolean
  /** The periods that the exports of every shard span, in order. `Ledgers.covers` also leaves out lost history. */
  covered: Period[]
  failures: Finding[]
  /** Whether a reported failure already explains any missing entries. */
  isFaulty: boolean
}

/** `hasBroken` is true if one of the gateway's exports is not what it signed. */
export function ledgerOf(gateway: string, shards: Shard[], hasBroken: boolean): Ledger {
  const shardCount = Math.max(1, ...shards.flatMap(({ exports }) => exports.map(({ opening }) => opening.shards)))
  const byNumber = new Map(shards.map((shard) => [shard.shard, shard]))
  const all = Array.from({ length: shardCount }, (_, shard) => byNumber.get(shard))
  const failures = shards.flatMap((shard) => shard.failures)
  const missing = missingShards(all.map((shard) => shard?.exports ?? []))
  if (missing.length > 0 && !hasBroken) {
    const message = `The export of ${gateway} lacks shard ${missing.join(', ')}, so some topics are not in it. Ask for the whole export.`
    failures.push({ kind: 'reconciliation', authentic: true, fault: { code: 'shard-missing', message } })
  }
  return {
    gateway,
    shards: all.filter((shard) => shard !== undefined),
    shardCount,
    runs: shards.flatMap(({ allRuns }) => allRuns),
    covered: all.map((shard) => periodsOf(shard?.runs ?? [])).reduce(intersection, [ALL_TIME]),
    failures,
    isFaulty: hasBroken || failures.length > 0,
  }
}

/** Whether the ledger's first entry is later than `end`, or than the end of its own exports. */
export function beginsAfter({ covered, runs, isFaulty }: Ledger, end: number): boolean {
  return !isFaulty && Math.min(end, covered.at(-1)?.until ?? end) < Math.min(...runs.map(beginningOf))
}

/** Where the ledgers fall short of the period. */
export function* shortfallsOf(ledgers: Ledger[], period: Period): Generator<Doubt> {
  for (const { gateway, runs, covered, beginsTooLate } of ledgers.filter(({ isFaulty }) => !isFaulty)) {
    if (beginsTooLate) {
      const message = `${gateway} has no record from before ${timeInWords(period.until)}, when the period ends, so its database was made later. Ask for an export of the database that it had then. If it had none, leave its export out.`
      yield { ...shortfall('ledger-gap', message), needs: gateway }
      continue
    }
    const revoked = runs.map(unvouchedKey).find(Boolean)
    if (revoked)
      yield shortfall(
        'head-unvouched',
        `An export of ${gateway} is signed with key ${revoked.id}, which has been withdrawn since, and nothing else confirms that it is complete. Ask for an export under its current key.`,
      )
    if (revoked && covered.length === 0) continue
    const exportedAt = Math.max(...runs.map(({ last }) => Date.parse(last.head.at)))
    // A gap between two exports counts even outside the period.
    const since = Math.min(period.since, covered[0]?.since ?? ALL_TIME.until)
    const until = Math.max(period.until, covered.at(-1)?.until ?? ALL_TIME.since)
    for (const gap of gapsIn({ since, until }, covered)) {
      const advice =
        gap.since >= exportedAt
          ? 'Its export was made before the period ended. Ask for a new one afterwards, or name an earlier --until.'
          : 'Ask for an export of that time.'
      const message = `The records of ${gateway} are missing ${periodInWords(gap)}. ${advice}`
      yield { ...shortfall('ledger-gap', message), needs: gateway }
    }
  }
  if (!isEmpty(period)) return
  const ends = ledgers.flatMap(({ gateway, covered }) =>
    covered.slice(-1).map((last) => `${gateway} ${periodInWords(last)}`),
  )
  yield shortfall(
    'ledger-gap',
    `The exports have no time in common: ${ends.join('; ')}. Ask for exports of one period.`,
  )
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
  const lacksOneOf = (own: Export[], others: Export[]): boolean => {
    const periods = own.map(({ declared }) => declared)
    const isMissing = ({ declared }: Export): boolean =>
      !isEmpty(declared) && intersection([declared], periods).length === 0
    return own.length < others.length && others.some(isMissing)
  }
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
