// The Merkle tree of RFC 6962 over a ledger's entries. A leaf is the 32 bytes of an entry's hash. All hashes are hex.
import { sha256 } from '#primitives'

/** The state needed to keep adding leaves. */
export interface Frontier {
  size: number
  /** The roots of its complete subtrees, largest first. */
  frontier: string[]
}

export interface TreeHead {
  size: number
  root: string
}

/** A range of leaves. It includes `start` and excludes `end`. */
export type Span = [start: number, end: number]

const LEAF = new Uint8Array(33)
const NODE = new Uint8Array(65).fill(1)

/** Adds a leaf. Returns the new hashes to store: the leaf's, and then that of each subtree that it completes. */
export function grow(tree: Frontier, entryHash: string): string[] {
  let hash = leafHash(entryHash)
  const added = [hash]
  for (let rest = tree.size++; rest % 2 === 1; rest = (rest - 1) / 2) {
    hash = nodeHash(tree.frontier.pop() as string, hash)
    added.push(hash)
  }
  tree.frontier.push(hash)
  return added
}

export function rootOf(frontier: string[]): string {
  return frontier.length > 0 ? frontier.reduceRight((right, left) => nodeHash(left, right)) : sha256('')
}

/** The indexes of the roots of a span's complete subtrees, in the list of all hashes that `grow` has returned. */
export function placesOf([start, end]: Span): number[] {
  if (start === end) return []
  const height = heightWithin(end - start)
  const next = start + 2 ** height
  return [hashCount(next - 1) + height, ...placesOf([next, end])]
}

/** How many hashes `grow` has returned for a tree of this size. */
export function hashCount(size: number): number {
  return 2 * size - subtreeCount(size)
}

/** How many complete subtrees a tree of this size has. */
export function subtreeCount(size: number): number {
  return size.toString(2).replaceAll('0', '').length
}

/** The spans whose roots are the proof that a leaf is in a tree. */
export function inclusionSpans(index: number, size: number): Span[] {
  return descend(index, size, ([start, end]) => end - start === 1).siblings
}

/** The spans whose roots prove that the tree of size `old` is a prefix of the tree of size `size`. */
export function consistencySpans(old: number, size: number): Span[] {
  if (old === 0) return []
  const { reached, siblings } = descend(old - 1, size, ([, end]) => end === old)
  return reached[0] > 0 ? [reached, ...siblings] : siblings
}

export function isIncluded(entryHash: string, index: number, tree: TreeHead, proof: string[]): boolean {
  if (index < 0 || index >= tree.size) return false
  const spans = inclusionSpans(index, tree.size)
  return proof.length === spans.length && climb(leafHash(entryHash), index, spans, proof) === tree.root
}

export function isConsistent(old: TreeHead, tree: TreeHead, proof: string[]): boolean {
  if (old.size > tree.size || proof.length !== consistencySpans(old.size, tree.size).length) return false
  if (old.size === 0) return old.root === rootOf([]) && (tree.size > 0 || tree.root === old.root)
  const last = old.size - 1
  const { reached, siblings } = descend(last, tree.size, ([, end]) => end === old.size)
  const [shared = '', ...hashes] = reached[0] > 0 ? proof : [old.root, ...proof]
  const left = hashes.filter((_, step) => (siblings[step] as Span)[0] < last)
  return rootOf([...left.reverse(), shared]) === old.root && climb(shared, last, siblings, hashes) === tree.root
}

/** Goes from the root towards a leaf. The siblings on the way are listed from the bottom up. */
function descend(leaf: number, size: number, isThere: (span: Span) => boolean): { reached: Span; siblings: Span[] } {
  const siblings: Span[] = []
  let reached: Span = [0, size]
  while (!isThere(reached)) {
    const [start, end]: Span = reached
    const middle = start + 2 ** heightWithin(end - start - 1)
    siblings.unshift(leaf < middle ? [middle, end] : [start, middle])
    reached = leaf < middle ? [start, middle] : [middle, end]
  }
  return { reached, siblings }
}

function climb(from: string, leaf: number, siblings: Span[], hashes: string[]): string {
  const isLeft = (step: number): boolean => (siblings[step] as Span)[0] < leaf
  return hashes.reduce((hash, other, step) => (isLeft(step) ? nodeHash(other, hash) : nodeHash(hash, other)), from)
}

/** The height of the largest complete tree with at most this many leaves. Bit operators would fail at 2 ** 32. */
function heightWithin(leaves: number): number {
  return leaves.toString(2).length - 1
}

function leafHash(entryHash: string): string {
  return sha256(putHex(LEAF, 1, entryHash))
}

function nodeHash(left: string, right: string): string {
  return sha256(putHex(putHex(NODE, 1, left), 33, right))
}

/** Writes a hex hash into `bytes`. This runs for every entry of every commit, so it allocates nothing. */
function putHex(bytes: Uint8Array, offset: number, hex: string): Uint8Array {
  for (let i = 0; i < 32; i++) bytes[offset + i] = 16 * digit(hex.charCodeAt(2 * i)) + digit(hex.charCodeAt(2 * i + 1))
  return bytes
}

function digit(code: number): number {
  return (code & 15) + (code >> 6) * 9
}
