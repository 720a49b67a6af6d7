// A restore discards the entries after `kept_through`, and their numbers are used again. So an export from before the
// restore is split in two. The kept entries join the current ledger, and the rest form a separate branch.
import { ensure } from '../../base/collections.js'
import type { TreeName } from '../../evidence/checkpoint.js'
import type { Leaves } from '../read/leaves.js'
import { type Export, isSameTree } from '../reconcile/exports.js'

/** The start of a Merkle tree that replaced another, as happens at a restore. */
interface TreeStart extends TreeName {
  at: number
  /** The export that has the tree's `restored` entry, or else an export that starts in the middle of the tree. */
  shownBy: Export
  /** If the gateway noticed the loss late: the earliest time at which the two histories can have diverged. */
  divergedSince?: number
}

interface Branch {
  exports: Export[]
  /** The restore that discarded this branch. The current ledger has none. */
  lostAt?: TreeStart
}

export function branchesOf(exports: Export[], leaves: Leaves, lostAt?: TreeStart): Branch[] {
  const starts = treeStartsIn(exports).filter(
    (start) => !lostAt || (start.at < lostAt.at && !isSameTree(start, lostAt)),
  )
  // Ignore a restore that a later restore undid, as when an operator tried the wrong backup first.
  const effective: TreeStart[] = []
  for (const start of starts.toSorted((a, b) => b.at - a.at))
    if (!effective.some((later) => undoes(later, start))) effective.unshift(start)
  const kept: Export[] = []
  const lost = new Map<TreeStart, Export[]>()
  for (const each of exports) {
    const cuts = effective.flatMap(
      (start) => cutBy(start, each, starts, () => divergencePoint(start, each, exports, leaves)) ?? [],
    )
    const [cut] = cuts.sort((a, b) => a.seq - b.seq)
    if (!cut) kept.push(each)
    else {
      const firstSeq = Math.max(cut.seq, each.firstSeq)
      const hash = firstSeq === each.firstSeq ? each.prev : (leaves.at(each, firstSeq - 1)?.hash as string)
      const until = Math.min(each.declared.until, leaves.at(each, firstSeq)?.at ?? each.declared.until)
      // Keep this part even if it has no entries, to check that the restore continued from it. A new store is exempt.
      if (each.firstSeq <= cut.seq && cut.seq > 1)
        kept.push({ ...each, lastSeq: firstSeq - 1, hash, declared: { ...each.declared, until } })
      ensure(lost, cut.start, () => []).push({ ...each, firstSeq, prev: hash })
    }
  }
  return [{ exports: kept, lostAt }, ...[...lost].flatMap(([start, tails]) => branchesOf(tails, leaves, start))]
}

function treeStartsIn(exports: Export[]): TreeStart[] {
  const recorded = exports.flatMap((shownBy) =>
    shownBy.check.restores.map(({ seq, hash, at, isLate, backupAt }) => ({
      first: seq,
      seed: hash.slice(0, 16),
      at,
      shownBy,
      divergedSince: isLate ? backupAt : undefined,
    })),
  )
  const implied = exports.flatMap((shownBy) => {
    const { tree, since } = shownBy.opening
    const [name] = shownBy.check.trees
    return tree && since && name ? { ...name, at: Date.parse(since) - 1, shownBy } : []
  })
  const all = [...recorded, ...implied.sort((a, b) => a.at - b.at)]
  return all.filter((start, index) => all.findIndex((other) => isSameTree(other, start)) === index)
}

/** The first entry of an export that the restore discarded, if there is one. */
function cutBy(
  start: TreeStart,
  each: Export,
  starts: TreeStart[],
  parting: () => number,
): { start: TreeStart; seq: number } | undefined {
  if (Date.parse(each.head.at) > start.at || isOn(each, start) || each.part === start.shownBy.part) return undefined
  // A tree also starts where a pruned store was upgraded, and a version 1 export does not name its tree.
  if (each.opening.version === 1 && !isRecorded(start)) return undefined
  const undone = starts.filter((earlier) => undoes(start, earlier) && isOn(each, earlier))
  const broughtBack = starts.filter(
    (earlier) => isOn(start.shownBy, earlier) && undone.some((own) => undoes(own, earlier)),
  )
  const seq = Math.min(parting(), ...[...undone, ...broughtBack].map(({ first }) => first))
  return seq <= each.lastSeq ? { start, seq } : undefined
}

/** The first entry of an earlier export that the ledger is not known to have kept through a restore. */
function divergencePoint(start: TreeStart, earlier: Export, all: Export[], leaves: Leaves): number {
  if (start.divergedSince === undefined) return start.first
  const later = all.filter(({ head, part }) => part === start.shownBy.part || Date.parse(head.at) >= start.at)
  const shared = Math.max(0, ...later.map((each) => lastShared(earlier, each, leaves)))
  for (const { seq, at } of leaves.read(earlier, shared + 1, start.first - 1)) if (at >= start.divergedSince) return seq
  return start.first
}

/** The last entry that two exports share, or 0. Each hash covers all earlier entries, so a binary search finds it. */
function lastShared(a: Export, b: Export, leaves: Leaves): number {
  const hashAt = (each: Export, seq: number): string | undefined =>
    seq < each.firstSeq ? each.prev : leaves.at(each, seq)?.hash
  let [shared, low, high] = [0, Math.max(a.firstSeq, b.firstSeq) - 1, Math.min(a.lastSeq, b.lastSeq)]
  while (low <= high) {
    const middle = Math.floor((low + high) / 2)
    if (hashAt(a, middle) === hashAt(b, middle)) [shared, low] = [middle, middle + 1]
    else high = middle - 1
  }
  return shared
}

function undoes(later: TreeStart, earlier: TreeStart): boolean {
  const { shownBy } = later
  const wouldShow = shownBy.opening.first_seq <= earlier.first && earlier.first <= shownBy.head.last_seq
  return later.at > earlier.at && (later.first <= earlier.first || (wouldShow && !isOn(shownBy, earlier)))
}

export function isRecorded({ shownBy, first }: TreeStart): boolean {
  return shownBy.check.restores.some(({ seq }) => seq === first)
}

function isOn({ check }: Export, tree: TreeName): boolean {
  return check.trees.some((each) => isSameTree(each, tree))
}
