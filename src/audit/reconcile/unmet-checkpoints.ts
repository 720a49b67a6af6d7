// Judges a checkpoint whose entries an export lacks. Usually the entries are just later or earlier than the export.
import { SKEW_MS } from '../../base/time.js'
import { type Doubt, shortfall } from '../finding.js'
import { timeInWords } from '../period.js'
import type { ObservedCheckpoint } from './observed-checkpoints.js'
import type { Ground } from './rewrites.js'
import type { Run } from './run.js'
import type { Shard } from './shards.js'
import type { TreeWalk } from './trees.js'

export interface Contradiction {
  /** The file that it is reported on. */
  file?: string
  problem: string
  ground: Ground
  /** True if the contradiction depends on the checkpoint's date. */
  needsDate?: boolean
}

type Judgement = Contradiction | Doubt | undefined

/** `isHeld` is true if some export has the checkpoint's entries. Then only the other runs are left to judge. */
export function judgeUnmet(
  observed: ObservedCheckpoint,
  shard: Shard,
  walks: TreeWalk[],
  isHeld: boolean,
): (Contradiction | Doubt)[] {
  return shard.runs.flatMap((run) => {
    const walk = walks.find((each) => each.run === run)
    if (!walk) return (showsTrees(run) ? ofOtherTree(observed, run, isHeld) : unboundVersion(observed, run)) ?? []
    const { last, source } = observed
    if (last < walk.start - Number(walk.followsRun))
      return last >= run.first.firstSeq && source !== 'frontier' ? unchecked(observed, run) : []
    return (!isHeld && last > walk.end && pastTheEnd(observed, walk, shard)) || []
  })
}

/** A store never changes its number of shards, so an extra shard was left out or belongs to another store. */
export function ofUndeclaredShard(observed: ObservedCheckpoint, { exports }: Shard): Contradiction | undefined {
  const { gateway, shard, signedBy, currentAt = Number.NEGATIVE_INFINITY, words } = observed
  const denial = exports.find(
    ({ opening, declared }) => opening.shards <= shard && declared.since <= signedBy && currentAt < declared.until,
  )
  const problem = `This export of ${gateway} says that its ledger has no shard ${shard}, and ${words} is of that shard: it was left out, or the store replaced.`
  return denial && { file: denial.file, problem, ground: 'origin' }
}

function pastTheEnd(observed: ObservedCheckpoint, { run, end }: TreeWalk, { allRuns }: Shard): Judgement {
  const { gateway, last, signedBy, words, source } = observed
  if (end < run.last.lastSeq) {
    const problem = `${gateway} records a restore after entry ${end}, but the old ledger goes on to entry ${last} in ${words}, at a date that the restore does not explain.`
    return { file: run.last.file, problem, ground: 'date', needsDate: true }
  }
  const { until } = run.declared
  // After a clock reset, the same time occurs twice.
  if (allRuns.some(({ resets }) => resets.some(({ seq }) => seq > end))) return undefined
  if (signedBy < until) {
    const problem = `The ledger of ${gateway} ends at entry ${end} and claims to be whole until ${timeInWords(until)}, but had reached entry ${last} by then in ${words}: it was cut short, or put back without a record.`
    return { file: run.last.file, problem, ground: 'date', needsDate: true }
  }
  if (source !== 'held' || signedBy >= until + 2 * SKEW_MS) return undefined
  return shortfall(
    'checkpoint-unchecked',
    `A partner says that ${gateway} has lost records up to number ${last}, and its export ends too close to that time to tell. Ask for a new export.`,
  )
}

function ofOtherTree(observed: ObservedCheckpoint, run: Run, isHeld: boolean): Judgement {
  const { gateway, first, last, signedBy, currentAt, words } = observed
  const trees = run.exports.flatMap(({ check }) => check.trees)
  if (first === 1 && trees.some((tree) => tree.first === 1)) {
    // Either tree may begin with a `restored` entry, unless the export has entry 1 and the other tree is the older.
    const isLater = Number.isFinite(signedBy) && signedBy - SKEW_MS >= run.declared.until
    if (isLater || run.first.firstSeq > 1) return begunTwice(run.last.file, observed)
    const problem = `${gateway} has two ledgers with different first entries, in ${run.last.file} and in ${words}, and no recorded restore explains it: its store was replaced.`
    return { file: run.last.file, problem, ground: 'origin' }
  }
  if (isHeld) return undefined
  const { since, until } = run.declared
  const begins = Math.min(...trees.map((tree) => tree.first))
  const isInPeriod = currentAt !== undefined && currentAt >= since && (signedBy < until || first < begins)
  // Only a restore ends a tree. A tree that starts with any other entry claims that the ledger had no tree before.
  const isDenied = first < begins && begins >= run.first.firstSeq && !run.treeChanges.includes(begins)
  if (last >= begins && (isInPeriod || isDenied)) {
    const problem = `${gateway} kept another tree than its export has, from entry ${first}, which no recorded restore explains: ${words}. Its ledger was rewritten, or its store replaced.`
    return { file: run.last.file, problem, ground: 'origin', needsDate: !isDenied }
  }
  const hasSameNumbers = first <= run.last.lastSeq && last >= run.first.firstSeq
  const mayBeInPeriod = signedBy >= since && (hasSameNumbers || (currentAt !== undefined && first < begins))
  if (!isInPeriod && !mayBeInPeriod) return undefined
  return shortfall(
    'checkpoint-unchecked',
    `${gateway} has signed records from number ${first} on that are not in its exports. That happens after a restore from a backup. Ask for a new export of all its records.`,
  )
}

/** A version 1 export does not name its tree. If it starts in mid-ledger, it cannot be compared with a checkpoint. */
function unboundVersion(observed: ObservedCheckpoint, run: Run): Judgement {
  const { gateway, first, last, signedBy, words } = observed
  if (run.exports.some(({ head }) => signedBy < Date.parse(head.at))) {
    const problem = `This export of ${gateway} has version 1, but was made after ${words}. A gateway that signs checkpoints never writes version 1.`
    return { file: run.last.file, problem, ground: 'origin', needsDate: true }
  }
  return first <= run.last.lastSeq && last >= run.first.firstSeq ? unchecked(observed, run) : undefined
}

function showsTrees({ exports }: Run): boolean {
  return exports.some(
    ({ opening, check }) => opening.first_seq === 1 || (opening.version > 1 && check.trees.length > 0),
  )
}

function unchecked({ gateway }: ObservedCheckpoint, { first }: Run): Doubt {
  return shortfall(
    'checkpoint-unchecked',
    `${gateway} has signed for records in ${first.file}, and that export says too little to compare the two. Ask for a new export of that time.`,
  )
}

export function begunTwice(other: string, { gateway, where }: ObservedCheckpoint): Doubt {
  return shortfall(
    'checkpoint-unchecked',
    `${gateway} has started two separate ledgers, which happens when its database is lost: compare ${other} with ${where}. Ask for a new export of all its records.`,
  )
}
