// A restore gives up the entries after `kept_through`, and their numbers are used again. So an export that was made before
// it is cut in two: what was kept joins the ledger as it is now, and the rest is a branch of its own.
import { ensure } from '../../base/collections.js'
import type { TreeName } from '../../evidence/checkpoint.js'
import type { RestoredEntry } from '../read/export-check.js'
import type { Leaves } from '../read/leaves.js'
import type { Export } from './exports.js'

/** Where a tree began that took another's place. */
export interface Turn extends TreeName {
  at: number
  /** The export that has its `restored` entry, or one that only opens in the middle of its tree. */
  shownBy: Export
  /** If the gateway noticed the loss late: the earliest time at which the two histories can have parted. */
  partedSince?: number
}

export interface Branch {
  exports: Export[]
  /** The restore that gave it up. The ledger as it is now has none. */
  lostAt?: Turn
}

export function branchesOf(exports: Export[], leaves: Leaves, lostAt?: Turn): Branch[] {
  const turns = turnsIn(exports).filter((turn) => !lostAt || (turn.at < lostAt.at && !isSameTree(turn, lostAt)))
  // A restore that was itself undone undoes nothing, as when the wrong backup was tried first.
  const standing: Turn[] = []
  for (const turn of turns.toSorted((a, b) => b.at - a.at))
    if (!standing.some((later) => undoes(later, turn))) standing.unshift(turn)
  const kept: Export[] = []
  const lost = new Map<Turn, Export[]>()
  for (const each of exports) {
    const cuts = standing.flatMap(
      (turn) => cutBy(turn, each, turns, () => partingOf(turn, each, exports, leaves)) ?? [],
    )
    const [cut] = cuts.sort((a, b) => a.seq - b.seq)
    if (!cut) kept.push(each)
    else {
      const firstSeq = Math.max(cut.seq, each.firstSeq)
      const hash = firstSeq === each.firstSeq ? each.prev : (leaves.at(each, firstSeq - 1)?.hash as string)
      const until = Math.min(each.declared.until, leaves.at(each, firstSeq)?.at ?? each.declared.until)
      // Even with no entry left, it must have begun where the restore went on, unless that is a new store.
      if (each.firstSeq <= cut.seq && cut.seq > 1)
        kept.push({ ...each, lastSeq: firstSeq - 1, hash, declared: { ...each.declared, until } })
      ensure(lost, cut.turn, () => []).push({ ...each, firstSeq, prev: hash })
    }
  }
  return [{ exports: kept, lostAt }, ...[...lost].flatMap(([turn, tails]) => branchesOf(tails, leaves, turn))]
}

function turnsIn(exports: Export[]): Turn[] {
  const recorded = exports.flatMap((shownBy) =>
    recordedIn(shownBy).map(({ seq, hash, at, isLate, backupAt }) => ({
      first: seq,
      seed: hash.slice(0, 16),
      at,
      shownBy,
      partedSince: isLate ? backupAt : undefined,
    })),
  )
  const implied = exports.flatMap((shownBy) => {
    const { tree, since } = shownBy.opening
    const [name] = shownBy.check.trees
    return tree && since && name ? { ...name, at: Date.parse(since) - 1, shownBy } : []
  })
  const all = [...recorded, ...implied.sort((a, b) => a.at - b.at)]
  return all.filter((turn, index) => all.findIndex((other) => isSameTree(other, turn)) === index)
}

/** The first entry of an export that a restore gave up, if there is one. */
function cutBy(
  turn: Turn,
  each: Export,
  turns: Turn[],
  parting: () => number,
): { turn: Turn; seq: number } | undefined {
  if (Date.parse(each.head.at) > turn.at || isOn(each, turn) || each.part === turn.shownBy.part) return undefined
  // A tree also begins where a pruned store was upgraded, and an export of version 1 does not say which it is on.
  if (each.opening.version === 1 && !isRecorded(turn)) return undefined
  const undone = turns.filter((earlier) => undoes(turn, earlier) && isOn(each, earlier))
  const broughtBack = turns.filter(
    (earlier) => isOn(turn.shownBy, earlier) && undone.some((own) => undoes(own, earlier)),
  )
  const seq = Math.min(parting(), ...[...undone, ...broughtBack].map(({ first }) => first))
  return seq <= each.lastSeq ? { turn, seq } : undefined
}

/** The first entry of an earlier export that the ledger is not known to have kept through a restore. */
function partingOf(turn: Turn, earlier: Export, all: Export[], leaves: Leaves): number {
  if (turn.partedSince === undefined) return turn.first
  const later = all.filter(({ head, part }) => part === turn.shownBy.part || Date.parse(head.at) >= turn.at)
  const shared = Math.max(0, ...later.map((each) => lastShared(earlier, each, leaves)))
  for (const { seq, at } of leaves.read(earlier, shared + 1, turn.first - 1)) if (at >= turn.partedSince) return seq
  return turn.first
}

/** The last entry that two exports have in common, or 0. Each hash stands for all before it, so a bisection finds it. */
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

function recordedIn({ check }: Export): RestoredEntry[] {
  return [...check.restores, ...check.laterRestores]
}

function undoes(later: Turn, earlier: Turn): boolean {
  const { shownBy } = later
  const wouldShow = shownBy.opening.first_seq <= earlier.first && earlier.first <= shownBy.head.last_seq
  return later.at > earlier.at && (later.first <= earlier.first || (wouldShow && !isOn(shownBy, earlier)))
}

export function isRecorded({ shownBy, first }: Turn): boolean {
  return recordedIn(shownBy).some(({ seq }) => seq === first)
}

function isOn({ check }: Export, tree: TreeName): boolean {
  return check.trees.some((each) => isSameTree(each, tree))
}

export function isSameTree(a: TreeName, b: TreeName): boolean {
  return a.first === b.first && a.seed === b.seed
}
