// Rebuilds a Merkle tree from a run's entries, to find its root at each size that a claim names.
import { lastIn, type Origin, writeOrigin } from '../../evidence/checkpoint.js'
import { type Frontier, grow, rootOf } from '../../evidence/merkle.js'
import type { Leaf } from '../read/leaves.js'
import { isSameTree } from './exports.js'
import type { Run } from './run.js'

export class TreeWalk {
  /** The first and the last of the run's entries that are leaves of this tree. */
  readonly start: number
  readonly end: number
  /** Whether the initial tree is shown to end with the run's entries before `start`. */
  readonly followsRun: boolean
  readonly #leaves: Iterator<Leaf>
  #root?: string

  private constructor(
    readonly run: Run,
    private readonly first: number,
    private readonly tree: Frontier,
  ) {
    this.start = first + tree.size
    this.end = (run.treeChanges.find((seq) => seq > first) ?? run.last.lastSeq + 1) - 1
    this.followsRun = endsWith(tree, run, this.start)
    this.#leaves = run.leaves(this.start)
  }

  /** Undefined unless the run has the tree's first entry, or an export in it opens with that tree. */
  static of(origin: Origin, run: Run): TreeWalk | undefined {
    const { first, seed } = origin
    // An export of version 2 shows where each of its trees begins.
    const isDenied = run.exports.some(
      ({ opening, firstSeq, lastSeq, check }) =>
        opening.version > 1 &&
        firstSeq <= first &&
        first <= lastSeq &&
        !check.trees.some((each) => isSameTree(each, origin)),
    )
    if (isDenied) return undefined
    if (run.leafAt(first)?.hash.startsWith(seed)) return new TreeWalk(run, first, { size: 0, frontier: [] })
    const name = writeOrigin(origin)
    const tree = run.exports.find(({ opening }) => opening.tree?.origin === name)?.opening.tree
    return tree && new TreeWalk(run, first, { size: tree.size, frontier: [...tree.frontier] })
  }

  /** Sizes must be asked for in order. */
  rootAt(size: number): string | undefined {
    if (size < this.tree.size || lastIn({ first: this.first, size }) > this.end) return undefined
    for (; this.tree.size < size; this.#root = undefined) grow(this.tree, (this.#leaves.next().value as Leaf).hash)
    this.#root ??= rootOf(this.tree.frontier)
    return this.#root
  }
}

/**
 * Whether the tree ends with the run's entries before `next`. Each entry's hash covers all earlier entries, so it is
 * enough to compare the smallest subtree.
 */
function endsWith({ size, frontier }: Frontier, run: Run, next: number): boolean {
  const count = 2 ** (/0*$/.exec(size.toString(2))?.[0].length ?? 0)
  if (size === 0 || next - count < run.first.firstSeq) return false
  const subtree: Frontier = { size: 0, frontier: [] }
  for (const { seq, hash } of run.leaves(next - count)) {
    if (seq === next) break
    grow(subtree, hash)
  }
  return subtree.frontier[0] === frontier.at(-1)
}
