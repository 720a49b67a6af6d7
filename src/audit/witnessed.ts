// Works out who has witnessed each ledger, up to which entry, and which entries nobody has witnessed.
import { groupBy } from '../base/collections.js'
import { SKEW_MS } from '../base/time.js'
import { type Period, timeInWords } from './period.js'
import type { Ledger } from './reconcile/ledger.js'
import type { Ledgers } from './reconcile/ledgers.js'
import type { Run } from './reconcile/run.js'
import type { Shard } from './reconcile/shards.js'
import type { WitnessedPrefix } from './reconcile/witnessing.js'
import { byShard, entriesInWords } from './words.js'

/** Times are in milliseconds. */
export interface Witnessed {
  gateway: string
  shards: number
  witnesses: {
    by: string
    /**
     * False if the witness is in the gateway's organisation, or its key is revoked or was not supplied by the auditor.
     * The audit does not rely on such a witness.
     */
    vouched: boolean
    /** When the witness first cosigned the tree that it saw last. With several shards, the latest such time. */
    since: number
    /** True if entries are much older than `since`, and the witness's own ledger of that time was not given. */
    late: boolean
    /**
     * The date of its last cosignature, or of the first entry that it has not seen if that is earlier. With several
     * shards, the earliest such time.
     */
    until: number
    /** For each shard that the witness has seen: the last entry that it cosigned, and when. */
    through: { shard: number; seq: number; at: number }[]
  }[]
  /** The entries that no vouched witness has seen. `since` is the date of entry `first`. */
  unwitnessed: { shard: number; first: number; last: number; since: number }[]
}

type Witness = Witnessed['witnesses'][number]
type EntryRange = Witnessed['unwitnessed'][number]
type ShardReach = WitnessedPrefix & { shard: number; run: Run }

export const NOT_VOUCHED =
  'it is of the same organisation, or its key is revoked, or is on none of your cards and not given with --witness'

/** A witness normally cosigns a change within a minute. Its clock may differ from the clock of the gateway. */
const PROMPT_MS = 60_000 + SKEW_MS

export function witnessedOf({ gateway, shards, shardCount }: Ledger, ledgers: Ledgers): Witnessed {
  const reaches = shards.flatMap(({ shard, runs }) =>
    runs.flatMap((run) => run.witnessing.reaches.map((reach) => ({ ...reach, shard, run }))),
  )
  const isSurpassed = ({ by, isVouched, shard, seq }: ShardReach): boolean =>
    !isVouched &&
    reaches.some((other) => other.isVouched && other.by === by && other.shard === shard && other.seq >= seq)
  const relevant = reaches.filter((reach) => !isSurpassed(reach))
  const witnesses = [...groupBy(relevant, ({ by, isVouched }) => `${Number(!isVouched)} ${by}`)]
    .sort(([a], [b]) => a.localeCompare(b))
    .map(([, own]) => witnessOf(own, shards, ledgers))
  const unwitnessed = shards.flatMap(({ shard, runs }) =>
    unseenIn(runs, ({ isVouched }) => isVouched).map((range) => ({ shard, ...range })),
  )
  return { gateway, shards: shardCount, witnesses, unwitnessed }
}

function witnessOf(reaches: ShardReach[], shards: Shard[], ledgers: Ledgers): Witness {
  const { by, isVouched } = reaches[0] as ShardReach
  const furthest = new Map(reaches.map((reach) => [reach.shard, reach]))
  // A cosignature for one shard proves nothing about another shard, whose end may have been cut off.
  const ends = shards.flatMap(({ shard, runs }) => {
    const reach = furthest.get(shard)
    const end = reach ? Math.min(reach.at, reach.run.declared.until) : runs[0]?.declared.since
    const unseen = unseenIn(runs, (each) => each.by === by && each.isVouched === isVouched)
    return [end, unseen[0]?.since].filter((time): time is number => Number.isFinite(time))
  })
  const last = [...furthest.values()]
  return {
    by,
    vouched: isVouched,
    since: Math.max(...last.map((reach) => reach.run.witnessing.since(reach))),
    late: last.some((reach) => isLate(reach, ledgers)),
    until: Math.min(...ends),
    through: last.map(({ shard, seq, at }) => ({ shard, seq, at })),
  }
}

/**
 * The entries of one shard that no witness selected by `counts` has seen. A run counts as seen if it is tied to a later
 * run that was seen.
 */
function unseenIn(runs: Run[], counts: (reach: WitnessedPrefix) => boolean): Omit<EntryRange, 'shard'>[] {
  const seenIn = ({ witnessing }: Run): number =>
    Math.max(0, ...witnessing.reaches.filter(counts).map(({ seq }) => seq))
  return runs.flatMap((run, index) => {
    const isSeenLater = runs
      .slice(index + 1)
      .some((later) => run.tiedTo.has(later) && later.treeChanges.length === 0 && seenIn(later) > 0)
    const first = isSeenLater ? undefined : run.firstToWitnessAfter(seenIn(run))
    return first ? { first: first.seq, last: run.last.lastSeq, since: first.at } : []
  })
}

function isLate(reach: ShardReach, ledgers: Ledgers): boolean {
  const { by, run } = reach
  const since = run.witnessing.since(reach)
  const written = run.firstToWitnessAfter(0)?.at ?? since
  return since - written > PROMPT_MS && !ledgers.covers(by, written, since - 1)
}

/** One line for the ledgers that are witnessed as they should be, and one for each thing that is wrong. */
export function witnessingInBrief(ledgers: Witnessed[], { until }: Period): string[] {
  const names = (some: Witnessed[]): string => some.map(({ gateway }) => gateway).join(', ')
  const gapOf = ({ unwitnessed }: Witnessed): number => Math.min(...unwitnessed.map(({ since }) => since))
  const problemsOf = (ledger: Witnessed): string[] => [
    ...lateInWords(ledger),
    ...(gapOf(ledger) < until - PROMPT_MS
      ? [`Nobody has countersigned some records of ${ledger.gateway}, from ${timeInWords(gapOf(ledger))}.`]
      : []),
  ]
  const seen = ledgers.filter(({ witnesses }) => witnesses.some(({ vouched }) => vouched))
  const unseen = ledgers.filter((ledger) => !seen.includes(ledger) && ledger.unwitnessed.length > 0)
  const fullyWitnessed = seen.filter((ledger) => problemsOf(ledger).length === 0)
  const tail = fullyWitnessed.some((ledger) => gapOf(ledger) < until) ? ', apart from the last minutes' : ''
  const whose =
    fullyWitnessed.length === ledgers.length && fullyWitnessed.length > 1
      ? "each party's records"
      : `the records of ${names(fullyWitnessed)}`
  return [
    fullyWitnessed.length > 0 && `Another party has countersigned ${whose}${tail}, so that a later change would show.`,
    unseen.length > 0 && `No other party is shown to have countersigned the records of ${names(unseen)}.`,
    ...seen.flatMap(problemsOf),
  ].filter((line) => line !== false)
}

export function reachInWords({ through }: Witness, shards: number): string {
  return byShard(
    through.map((each) => ({ ...each, shards })),
    ({ seq }) => `entry ${seq}`,
  )
}

/** A late witness, such as a new partner, matters only if no other witness was there in time. */
export function lateInWords({ gateway, witnesses }: Witnessed): string[] {
  const counted = witnesses.filter(({ vouched }) => vouched).sort((a, b) => a.since - b.since)
  if (!counted[0] || counted.some(({ late }) => !late)) return []
  const { by, since } = counted[0]
  return [
    `Countersigning of the records of ${gateway} began only on ${timeInWords(since)}. The records of ${by} would show whether it had signed another version before.`,
  ]
}

export function unwitnessedInWords({ gateway, shards, witnesses, unwitnessed }: Witnessed): string[] {
  if (unwitnessed.length === 0) return []
  if (!witnesses.some(({ vouched }) => vouched)) return [`Nobody is shown to have witnessed the ledger of ${gateway}.`]
  const ranges = byShard(
    unwitnessed.map((each) => ({ ...each, shards })),
    ({ first, last }) => entriesInWords(first, last),
  )
  const since = Math.min(...unwitnessed.map((each) => each.since))
  return [`Unwitnessed in the ledger of ${gateway}: ${ranges}, from ${timeInWords(since)}.`]
}
