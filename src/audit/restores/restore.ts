// Works out what a recorded restore lost, and how much of that is in exports from before the restore.
import { SKEW_MS } from '../../base/time.js'
import { ALL_TIME, type Period } from '../period.js'
import type { ObservedCheckpoint } from '../reconcile/observed-checkpoints.js'
import type { Run } from '../reconcile/run.js'
import type { RestoredEntry } from './entry.js'

export type SignedTree = Pick<ObservedCheckpoint, 'gateway' | 'shard' | 'first' | 'last' | 'signedBy'>

/** One restore of one shard. */
export class Restore {
  readonly gateway: string
  readonly shard: number
  readonly shards: number
  /** The time in which the lost entries were written. The restore explains no missing entry outside it. */
  readonly window: Period
  /** The part of `window` that no export covers. */
  readonly hole: Period
  /** The exports have the history from before the restore without a gap up to this entry. */
  readonly givenThrough: number
  /** The highest number that a lost entry is known to have had. */
  reach: number
  /** Whether any evidence shows an entry of the window that no export has. */
  #hasMissingEntry = false
  /** The first number that may name one entry in the current ledger and a different entry in the lost history. */
  readonly #divergedFrom: number
  readonly #hasEnd: boolean
  readonly #hasExport: boolean

  /** `run` has the `restored` entry. `runs` are all the runs of that shard, and `discarded` those that it cut off. */
  constructor(
    readonly entry: RestoredEntry,
    readonly run: Run,
    runs: Run[],
    discarded: Run[],
  ) {
    const { seq, prev, lost, backupAt, isLate } = entry
    const { gateway, shard, shards } = run.first.opening
    this.gateway = gateway
    this.shard = shard
    this.shards = shards
    const at = run.dateOf(entry)
    // After a reset of the clock, the backup may be dated later than the restore.
    const since = backupAt <= at ? backupAt : Math.min(run.leafAt(seq - 1)?.at ?? ALL_TIME.since, at)
    this.#divergedFrom = isLate ? firstDatedFrom(since, run) : seq
    this.window = { since, until: at + 1 }

    const goesOn = isLate
      ? discarded
      : runs.filter((other) => other.hashAt(seq - 1) === prev && other.hashAt(seq) !== entry.hash)
    const before = [
      ...run.exports.filter(({ head }) => head.last_seq === seq - 1),
      ...goesOn.flatMap(({ exports }) => exports),
    ].filter(({ head }) => Date.parse(head.at) <= entry.at)
    // If the gateway noticed the loss late, an export from just before the entry may be of either history.
    const coveredUntil = isLate ? ALL_TIME.since : Math.max(...before.map((each) => each.declared.until))
    this.hole = { since: Math.min(Math.max(since, coveredUntil), at), until: at + 1 }
    this.givenThrough = Math.max(seq - 1, ...before.map(({ lastSeq }) => lastSeq))
    this.reach = Math.max(this.givenThrough, lost?.through_seq ?? 0)
    this.#hasExport = coveredUntil >= since
    // If an export continues past the entry named as the last one, the gateway did not know where its loss ended.
    this.#hasEnd =
      lost?.through_hash === prev
        ? this.givenThrough < seq
        : runs.some(({ first, last }) => first.opening.first_seq <= seq && last.hash === lost?.through_hash)
  }

  /**
   * `given` if exports have every lost entry, and `missing` if they do not. `open-ended` if they have every lost entry
   * that is known, but the `restored` entry does not say where the loss ended.
   */
  get state(): 'given' | 'open-ended' | 'missing' {
    if (this.#hasMissingEntry) return 'missing'
    if (this.#hasEnd) return 'given'
    return this.#hasExport && this.givenThrough >= this.reach ? 'open-ended' : 'missing'
  }

  /** Some evidence shows a lost entry that no export has. */
  noteMissing(seq = 0): void {
    this.#hasMissingEntry = true
    this.reach = Math.max(this.reach, seq)
  }

  /** Whether the tree from `first` had two histories through entry `last`, before the gateway noticed the loss. */
  isForkedAt({ first, last, signedBy }: SignedTree): boolean {
    const { isLate, seq } = this.entry
    return isLate && first < seq && last >= this.#divergedFrom && signedBy >= this.window.since
  }

  /**
   * Whether this restore explains a checkpoint whose entries no export has. `isKept` is true if the current ledger
   * still has the start of the checkpoint's tree.
   */
  hasLost({ first, last, signedBy, currentAt }: ObservedCheckpoint, isKept: boolean): boolean {
    const { entry, window } = this
    if (signedBy < window.since) return false
    const isInTime = currentAt !== undefined && currentAt < window.until
    // A witness can cosign an old checkpoint again at any time, so its date alone does not outweigh the entry.
    const mayBeInTime = isInTime || currentAt === undefined || last <= (entry.lost?.through_seq ?? 0)
    if (isKept) return first < entry.seq && last >= entry.seq && mayBeInTime
    // A whole tree may have started and ended within the lost time, as when a gateway starts without its store.
    if (currentAt !== undefined) return isInTime
    return Number.isFinite(signedBy) ? signedBy < window.until + 2 * SKEW_MS : first === 1 || last >= entry.seq
  }
}

/** The number of the first entry dated `since` or later. Zero if that entry may lie before the run. */
function firstDatedFrom(since: number, run: Run): number {
  for (const { seq, at } of run.leaves(0)) if (at >= since) return seq > run.first.firstSeq ? seq : 0
  return run.last.lastSeq + 1
}
