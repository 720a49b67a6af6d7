// Stores a shard's Merkle trees. Every hash that a proof can need is in one list, which pruning never touches.
import { merged } from '../base/collections.js'
import { Refusal } from '../base/refusal.js'
import { lastIn, newTree, type Tree } from '../evidence/checkpoint.js'
import type { LedgerPosition } from '../evidence/entry.js'
import {
  consistencySpans,
  type Frontier,
  grow,
  hashCount,
  inclusionSpans,
  isConsistent,
  isIncluded,
  placesOf,
  rootOf,
  type Span,
  type TreeHead,
} from '../evidence/merkle.js'
import type { ShardState } from './state.js'
import type { Changes, StoreReader } from './store.js'

/** Appends an entry as the next leaf. An entry that `begins` a tree must be the first in its commit. */
export function addLeaf({ shard, hashes }: Changes, entry: Omit<LedgerPosition, 'at'>, begins = false): void {
  if (hashes.list.length === 0) {
    const last = begins ? undefined : shard.trees.at(-1)
    const tree = last ? merged(last, { frontier: [...last.frontier] }) : newTree(entry)
    shard.trees = [...(last ? shard.trees.slice(0, -1) : shard.trees), tree]
    hashes.first = offsetOf(tree) + hashCount(tree.size)
  }
  hashes.list.push(...grow(shard.trees.at(-1) as Tree, entry.hash))
}

/** The tree that has this entry as a leaf. */
export function treeOf({ trees }: ShardState, seq: number): Tree | undefined {
  return trees.find((tree) => tree.first <= seq && seq <= lastIn(tree))
}

/** Whether the ledger of `state` has this entry. It compares the leaf hash, so it works for pruned entries too. */
export async function hasEntry(
  store: Pick<StoreReader, 'hashes'>,
  state: ShardState,
  { seq, hash }: Omit<LedgerPosition, 'at'>,
): Promise<boolean> {
  if (seq >= state.head.seq) return seq === state.head.seq && hash === state.head.hash
  const tree = treeOf(state, seq)
  // An entry from before the first tree has no leaf to compare.
  if (!tree) return true
  const place = offsetOf(tree) + hashCount(seq - tree.first)
  const [leaf] = grow({ size: 0, frontier: [] }, hash)
  return (await store.hashes([place])).get(place) === leaf
}

/** Where a tree's hashes start in the list. A tree has fewer than two hashes per leaf, so trees never overlap. */
function offsetOf({ first }: Tree): number {
  return 2 * (first - 1)
}

/**
 * Reads proofs and earlier states of a tree. It checks each against the root, so damaged data is never signed or shown.
 */
export class Prover {
  constructor(
    private readonly store: Pick<StoreReader, 'hashes'>,
    readonly tree: Tree,
  ) {}

  async at(size: number): Promise<Frontier & TreeHead> {
    const { tree } = this
    const now = { size: tree.size, root: rootOf(tree.frontier), frontier: tree.frontier }
    if (size === tree.size) return now
    const [frontier = [], ...proof] = await this.#subtrees([[0, size], ...consistencySpans(size, tree.size)])
    const then = { size, root: rootOf(frontier), frontier }
    return unlessDamaged(then, isConsistent(then, now, proof.map(rootOf)))
  }

  async consistency(old: number, head: TreeHead): Promise<string[]> {
    const [root = '', ...proof] = (await this.#subtrees([[0, old], ...consistencySpans(old, head.size)])).map(rootOf)
    return unlessDamaged(proof, isConsistent({ size: old, root }, head, proof))
  }

  async inclusion({ seq, hash }: Omit<LedgerPosition, 'at'>, head: TreeHead): Promise<string[]> {
    const index = seq - this.tree.first
    const proof = (await this.#subtrees(inclusionSpans(index, head.size))).map(rootOf)
    return unlessDamaged(proof, isIncluded(hash, index, head, proof))
  }

  /** For each span, the roots of its complete subtrees. */
  async #subtrees(spans: Span[]): Promise<string[][]> {
    const places = spans.map((span) => placesOf(span).map((place) => offsetOf(this.tree) + place))
    const found = await this.store.hashes([...new Set(places.flat())])
    return places.map((each) => each.map((place) => unlessDamaged(found.get(place) as string, found.has(place))))
  }
}

function unlessDamaged<T>(value: T, isIntact: boolean): T {
  if (isIntact) return value
  throw new Refusal(
    'store-damaged',
    "A stored hash of the ledger's tree is damaged, so no proof was made. Check the disk.",
  )
}
