// What the audit's other rules may ask about restores. A restore discards the end of a ledger, so the ledger's silence
// about the lost time proves nothing. Only this folder knows how to work out that time.

import { ensure } from '../../base/collections.js'
import { SKEW_MS } from '../../base/time.js'
import { shardOf } from '../../envelope/shard.js'
import { readOrigin } from '../../evidence/checkpoint.js'
import { type Doubt, type Finding, shortfall } from '../finding.js'
import { touches } from '../period.js'
import { type Divergence, type Evidence, foundNewTree } from '../read/evidence.js'
import type { Export } from '../reconcile/exports.js'
import type { ObservedCheckpoint } from '../reconcile/observed-checkpoints.js'
import type { DiscardedBy, Run } from '../reconcile/run.js'
import { branchesOf, isRecorded } from './branches.js'
import { reportRestores } from './report.js'
import { Restore, type SignedTree } from './restore.js'

export class Restores {
  /** Whether some export has entries that a restore discarded. Their numbers were then used twice. */
  haveReusedNumbers = false
  /** Oldest first. */
  readonly #byGateway = new Map<string, Restore[]>()
  /** The gateways whose exports show a new tree, and not the `restored` entry that began it. */
  readonly #unrecorded = new Set<string>()

  constructor(private readonly evidence: Evidence) {}

  /**
   * Splits one shard's exports into the current ledger and the branches that restores discarded. `join` makes the runs
   * of each. Returns all the runs, those of the current ledger first.
   */
  split(exports: Export[], join: (branch: Export[], discardedBy?: DiscardedBy) => Run[]): Run[] {
    const { gateway } = (exports[0] as Export).opening
    const branches = branchesOf(exports, this.evidence.leaves).map(({ exports, lostAt }) => ({
      lostAt,
      runs: join(exports, lostAt),
    }))
    this.haveReusedNumbers ||= branches.length > 1
    if (branches.some(({ lostAt }) => lostAt && !isRecorded(lostAt))) this.#unrecorded.add(gateway)

    const runs = branches.flatMap((branch) => branch.runs)
    const found = runs.flatMap((run) =>
      run.exports.flatMap(({ check, firstSeq, lastSeq }) =>
        check.restores
          .filter(({ seq, isListed }) => isListed || (firstSeq <= seq && seq <= lastSeq))
          .map((entry) => ({ entry, run })),
      ),
    )
    const known = ensure(this.#byGateway, gateway, () => [])
    // The run that has the entry says more about it than a run whose opening line lists it.
    for (const { entry, run } of found.sort((a, b) => Number(a.entry.isListed) - Number(b.entry.isListed))) {
      if (known.some((each) => each.entry.hash === entry.hash)) continue
      const discarded = branches.flatMap((branch) => (branch.lostAt?.first === entry.seq ? branch.runs : []))
      known.push(new Restore(entry, run, runs, discarded))
    }
    known.sort((a, b) => a.entry.at - b.entry.at)
    return runs
  }

  /** Whether there is any sign that a gateway was restored, even at a time outside its exports. */
  areSuspected(gateway: string): boolean {
    const trees = [...this.evidence.claims.origins]
      .flatMap((name) => readOrigin(name) ?? [])
      .filter((tree) => tree.gateway === gateway)
    const isReplaced = new Set(trees.map(({ shard }) => shard)).size < trees.length
    return isReplaced || trees.some(({ first }) => first > 1) || this.#of(gateway).length > 0
  }

  /** Whether a restore may hide what a gateway wrote from `first` through `last`, on this topic if that is known. */
  mayHide(gateway: string, first: number, last: number, topic?: string): boolean {
    return this.#hiding(gateway, first, last, topic) !== undefined
  }

  /** Whether a gateway has lost entries from `first` through `last` that the exports are not shown to have. */
  hasUnknownEntries(gateway: string, first = -Infinity, last = Infinity): boolean {
    return this.#of(gateway).some(({ hole, state }) => state !== 'given' && touches(first, last, hole))
  }

  /** The last restore that undid whatever a gateway did at some time from `first` through `last`. */
  undoing(gateway: string, first: number, last: number): Pick<Restore, 'window' | 'state'> | undefined {
    return this.#of(gateway).findLast(({ window }) => touches(first, last, window))
  }

  /** Records that other evidence shows an entry at this time, which no export has. A restore may have lost it. */
  noteMissingEntry(gateway: string, at: number, topic?: string): void {
    this.#hiding(gateway, at, at, topic)?.noteMissing()
  }

  /** Whether a restore explains why this tree has two different roots. */
  explainFork(tree: SignedTree): boolean {
    return this.#ofShard(tree).some((restore) => restore.isForkedAt(tree))
  }

  /**
   * Whether a restore explains a checkpoint whose entries no export has. If so, those entries count as lost. `isKept`
   * is true if the current ledger still has the start of the checkpoint's tree.
   */
  absorb(observed: ObservedCheckpoint, isKept: boolean): boolean {
    const own = this.#ofShard(observed)
    const restore = own.find((each) => each.isForkedAt(observed)) ?? own.find((each) => each.hasLost(observed, isKept))
    restore?.noteMissing(observed.last)
    return restore !== undefined
  }

  /** Whether a restore explains what a partner found wrong with a gateway's ledger. */
  explainDivergence(divergence: Divergence): boolean {
    const { peer, at } = divergence
    return this.#of(peer).some(({ entry }) => foundNewTree(divergence) || entry.at >= at - SKEW_MS)
  }

  /** A trusted `restored` entry vouches for a run up to the last entry that it names as lost. */
  vouchFor(run: Run): { seq: number; until: number }[] {
    return this.#ofShard(run.first.opening).flatMap(({ entry: { seq, at, lost }, run: { vouchedThrough } }) =>
      lost && seq <= vouchedThrough && run.hashAt(lost.through_seq) === lost.through_hash
        ? { seq: lost.through_seq, until: at }
        : [],
    )
  }

  /** Call this last, because the other rules find entries that a restore lost. */
  *report(gateway: string): Generator<Finding | Doubt> {
    yield* reportRestores(this.#of(gateway))
    if (this.#unrecorded.has(gateway))
      yield shortfall(
        'restored',
        `${gateway} seems to have been restored from a backup between two of its exports, and neither records that. Ask for an export of the time between.`,
      )
  }

  #of(gateway: string): Restore[] {
    return this.#byGateway.get(gateway) ?? []
  }

  #ofShard({ gateway, shard }: { gateway: string; shard: number }): Restore[] {
    return this.#of(gateway).filter((restore) => restore.shard === shard)
  }

  #hiding(gateway: string, first: number, last: number, topic?: string): Restore | undefined {
    return this.#of(gateway).find(
      ({ hole, shard, shards }) => touches(first, last, hole) && (!topic || shardOf(topic, shards) === shard),
    )
  }
}
