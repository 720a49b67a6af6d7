// Compares every signed checkpoint with the exports of its ledger, and with the other checkpoints.

import { ensure } from '../../base/collections.js'
import { lastIn, type Origin, readOrigin } from '../../evidence/checkpoint.js'
import { isConsistent, type TreeHead } from '../../evidence/merkle.js'
import { type Doubt, type Finding, isDoubt, type Notice, shortfall } from '../finding.js'
import { ALL_TIME, timeInWords } from '../period.js'
import type { TieClaim } from '../read/claims.js'
import type { Evidence } from '../read/evidence.js'
import type { Restores } from '../restores/restores.js'
import { type ObservedCheckpoint, observedOf } from './observed-checkpoints.js'
import type { Rewrites } from './rewrites.js'
import type { Run } from './run.js'
import { type Shard, shardKey } from './shards.js'
import { TreeWalk } from './trees.js'
import { begunTwice, type Contradiction, judgeUnmet, ofUndeclaredShard } from './unmet-checkpoints.js'

const REWRITTEN = 'it was rewritten, or put back without a record'

/** A run's entries through `seq`. */
interface Prefix {
  run: Run
  seq: number
}

/**
 * The constructor runs the comparison. It records on each run who witnessed it and which runs it is tied to.
 */
export class CheckpointComparison {
  readonly notices: Finding[] = []
  /** At most one for each gateway. */
  readonly shortfalls = new Map<string, Doubt>()
  readonly #shards: Map<string, Shard>
  /** For each shard, a checkpoint of a tree that begins at entry 1. A second such tree needs a restore. */
  readonly #beginnings = new Map<string, ObservedCheckpoint>()

  constructor(
    shards: Shard[],
    private readonly evidence: Evidence,
    private readonly rewrites: Rewrites,
    private readonly restores: Restores,
  ) {
    this.#shards = new Map(shards.map((shard) => [shardKey(shard), shard]))
    for (const name of evidence.claims.origins) this.#compareTree(name, readOrigin(name) as Origin)
  }

  #compareTree(name: string, origin: Origin): void {
    const { evidence } = this
    const shard = this.#shards.get(shardKey(origin))
    const walks = shard?.allRuns.flatMap((run) => TreeWalk.of(origin, run) ?? []) ?? []
    /** For each checkpoint in an opening line, the prefixes that consistency proofs have shown it to extend. */
    const tied = new Map<string, Prefix[]>()
    let previous: ObservedCheckpoint | undefined
    for (const claim of evidence.claims.about(name)) {
      const holder = evidence.parts[claim.part]?.export
      if (holder && !holder.signed) continue
      if (claim.source === 'tie') {
        ensure(tied, headKey(claim.to), () => []).push(...this.#checkTie(claim, origin, walks))
        continue
      }
      const observed = observedOf(claim, origin, evidence)
      const isForked = this.restores.explainFork(observed)
      const held = this.#compareRoots(observed, walks, isForked)
      if (!isForked && previous?.size === observed.size && previous.root !== observed.root)
        this.#conflict(previous, observed)
      if (!observed.isDisowned) previous = observed

      const prefixes = [...(held ?? []), ...(tied.get(headKey(observed)) ?? [])]
      credit(prefixes, observed)
      const isKept = walks.some(({ run }) => run.isCurrent)
      const isLost = held ? isForked || !isKept : this.restores.absorb(observed, isKept)
      // A checkpoint of lost history does not contradict the current ledger.
      if (isLost) continue
      if (observed.first === 1 && !observed.isDisowned) this.#noteBeginning(observed)
      if (shard) this.#judge(observed, shard, walks, held !== undefined, prefixes.length > 0)
      else this.#judgeShard(observed)
    }
  }

  /**
   * Returns the prefixes whose root is the checkpoint's, or undefined if no export can compute a root at that size.
   * With `isForked`, a recorded restore explains why an export has a different root.
   */
  #compareRoots(observed: ObservedCheckpoint, walks: TreeWalk[], isForked: boolean): Prefix[] | undefined {
    const { gateway, size, root, last, leaf, words } = observed
    let held: Prefix[] | undefined
    for (const walk of walks) {
      const { run, start, end } = walk
      const found = walk.rootAt(size)
      const hasOtherLeaf = leaf && start <= leaf.seq && leaf.seq <= end && run.hashAt(leaf.seq) !== leaf.hash
      if (hasOtherLeaf || (found && found !== root)) {
        if (isForked) continue
        const problem = `The ledger of ${gateway} differs, at or before entry ${hasOtherLeaf ? leaf.seq : last}, from ${words}`
        this.#contradict(observed, { file: run.last.file, problem: `${problem}: ${REWRITTEN}.`, ground: 'root' })
      }
      const binds = found === root && (last >= start || walk.followsRun)
      if (found) held = [...(held ?? []), ...(binds ? [{ run, seq: last }] : [])]
    }
    return held
  }

  #checkTie(tie: TieClaim, origin: Origin, walks: TreeWalk[]): Prefix[] {
    const { gateway, first } = origin
    const seq = lastIn({ first, size: tie.size })
    return walks.flatMap((walk) => {
      const root = seq >= walk.start ? walk.rootAt(tie.size) : undefined
      if (!root) return []
      if (isConsistent({ size: tie.size, root }, tie.to, tie.hashes)) return { run: walk.run, seq }
      if (this.restores.explainFork({ ...origin, last: seq, signedBy: ALL_TIME.until })) return []
      const [file, other] = [this.evidence.fileOf(tie), walk.run.last.file]
      const problem = `The consistency proof in ${file} does not lead from entry ${seq} in ${other} to the checkpoint of ${gateway}`
      this.rewrites.add(gateway, `${problem}: ${REWRITTEN}.`, { file }, 'root')
      return []
    })
  }

  #conflict(one: ObservedCheckpoint, other: ObservedCheckpoint): void {
    const problem = `${one.gateway} signed for two histories through entry ${one.last}, in ${one.words} and in ${other.words}`
    this.#contradict(other, { file: this.evidence.fileOf(other), problem: `${problem}: ${REWRITTEN}.`, ground: 'root' })
  }

  #noteBeginning(observed: ObservedCheckpoint): void {
    const known = ensure(this.#beginnings, shardKey(observed), () => observed)
    if (known.seed !== observed.seed) ensure(this.shortfalls, observed.gateway, () => begunTwice(known.where, observed))
  }

  #judge(observed: ObservedCheckpoint, shard: Shard, walks: TreeWalk[], isHeld: boolean, isShown: boolean): void {
    const { gateway, source, last } = observed
    const found = judgeUnmet(observed, shard, walks, isHeld)
    for (const each of found)
      if (isDoubt(each)) ensure(this.shortfalls, gateway, () => each)
      else this.#contradict(observed, each)
    if (isShown || isHeld || found.length > 0 || (source !== 'file' && source !== 'proof')) return
    this.#unmatched(observed, `The exports of ${gateway} do not have entry ${last} of this checkpoint's tree`)
  }

  /** Judges a checkpoint of a shard for which no export was given. */
  #judgeShard(observed: ObservedCheckpoint): void {
    const { gateway, source } = observed
    const firstShard = this.#shards.get(shardKey({ gateway, shard: 0 }))
    const found = firstShard && ofUndeclaredShard(observed, firstShard)
    if (found) this.#contradict(observed, found)
    else if (source === 'file' && this.#shards.size > 0)
      this.#unmatched(observed, `No export has the ledger of ${gateway} that this checkpoint is of`)
  }

  #unmatched(observed: ObservedCheckpoint, why: string): void {
    const notice: Notice = {
      code: 'checkpoint-unmatched',
      message: `${why}, so it was not compared. Ask for one that does.`,
    }
    const [file, { line }] = [this.evidence.fileOf(observed), observed]
    this.notices.push({ kind: 'reconciliation', file, line, authentic: true, notice })
  }

  /**
   * Reports a contradiction. If the checkpoint's key is revoked, a thief may have signed it. But a gateway dates its
   * own revocations and could disown any checkpoint, so that case is still reported, as a shortfall.
   */
  #contradict(observed: ObservedCheckpoint, { file, problem, ground, needsDate }: Contradiction): void {
    const { gateway, where, isDisowned, revokedAt = 0, datedBy } = observed
    if (isDisowned) {
      const message = `The records of ${gateway} disagree with what it signed in ${where}, with a key that it has withdrawn from ${timeInWords(revokedAt)}. A thief may have signed that, or the records were rewritten and the withdrawal dated back. Ask its partners when they heard of the withdrawal.`
      ensure(this.shortfalls, gateway, () => shortfall('checkpoint-disowned', message))
    } else this.rewrites.add(gateway, problem, { file }, ground, needsDate ? datedBy : undefined)
  }
}

/**
 * Records what a checkpoint proves about its prefixes: they belong to one history, and its cosigners have witnessed
 * them.
 */
function credit(prefixes: Prefix[], { cosignings, origin, last }: ObservedCheckpoint): void {
  for (const { run, seq } of prefixes) {
    for (const cosigning of cosignings) run.witnessing.add({ ...cosigning, origin, seq, isEnd: seq === last })
    if (seq === run.last.lastSeq) for (const other of prefixes) run.tiedTo.add(other.run)
  }
}

function headKey({ size, root }: TreeHead): string {
  return `${size} ${root}`
}
