// A request is sent again only to the store that it was first sent to, because any other may have forgotten that it
// ran. A gateway gives its partners a token for its store, and admits a new request only if that token is still valid.

import { sha256 } from '#primitives'
import type { Transaction } from '../commit/transaction.js'
import type { ShardContext } from '../context.js'
import { failQueuedRequests } from './restored.js'

/** A request that was first sent to an older run than these is failed, which is always safe. */
const RUNS_KEPT = 32

interface SameStoreOptions extends ShardContext {
  /** Random. It changes at each start, and whenever the store is found to have lost history. */
  run(): string
}

/**
 * The token names a run. The store lists the runs that have used it, so the token survives a restart. A restore empties
 * the list. So does opening a copy of the gateway's folder, because the original may have run more requests. On
 * PostgreSQL the token also names the database instance, which changes at a failover even if no process has noticed a
 * loss yet.
 */
export class SameStore {
  /** As read under the lock of the commit that is being decided. */
  #instance?: string
  readonly #isInCopy: boolean

  constructor(private readonly options: SameStoreOptions) {
    const { journal, index, writer } = options
    // Without a noted head, nothing shows that a store which has run is the original.
    this.#isInCopy = journal !== undefined && (journal.lastHead(index)?.isCopy ?? writer.shard.runs !== undefined)
  }

  get token(): string {
    const { hibernates, store, run, cluster } = this.options
    return hibernates ? store.id : tokenOf(run(), cluster.instance)
  }

  /** Runs in every commit. With `listsRun`, it adds this run to the store's list. */
  async begin(tx: Transaction, instance: string | undefined, listsRun: boolean): Promise<void> {
    const { hibernates, run } = this.options
    this.#instance = instance
    // A command must do this too, because its commit makes the folder look like an original.
    if (this.#isInCopy && instance === undefined && tx.shard.copied?.run !== run()) {
      Object.assign(tx.change().shard, { copied: { at: tx.now, run: run() }, runs: undefined })
      await failUnclaimed(tx)
    }
    if (!listsRun) return
    if (instance !== tx.shard.instance) {
      tx.change().shard.instance = instance
      await failUnclaimed(tx)
    }
    const { runs = [] } = tx.shard
    // A Durable Object starts too often for a list of runs, and its platform loses no commits.
    if (!hibernates && !runs.includes(run())) tx.change().shard.runs = [...runs, run()].slice(-RUNS_KEPT)
  }

  isNamedBy({ shard }: Transaction, token: string): boolean {
    const { hibernates, index, store } = this.options
    // Only shard 0 sends greetings, and the other Durable Objects do not know its store's id.
    if (hibernates) return index > 0 || token === store.id
    return shard.runs?.some((run) => tokenOf(run, this.#instance) === token) ?? false
  }
}

/** Whether a request of this date may have run in a history that the store lacks. This catches a sender that names no store. */
export function predatesStore({ shard: { restoredAt = 0, copied }, now }: Transaction, madeAt: number): boolean {
  // If the clock has been set back since the copy was found, that date would bar every new request.
  return madeAt < restoredAt || (copied !== undefined && madeAt < copied.at && copied.at <= now)
}

/** A copy or a failover may have kept a request and lost its claim. */
function failUnclaimed(tx: Transaction): Promise<void> {
  return failQueuedRequests(tx, ({ claimed }) => !claimed)
}

function tokenOf(run: string, instance?: string): string {
  return instance === undefined ? run : `${run}.${sha256(instance).slice(0, 16)}`
}
