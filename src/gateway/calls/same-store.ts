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
 * The token names a run. The store lists the runs that have used it, so the token survives a restart, but an older copy
 * of the store does not know it. A restore empties the list. On PostgreSQL the token also names the database instance,
 * which changes at a failover even if no process has noticed a loss yet.
 */
export class SameStore {
  /** As read under the lock of the commit that is being decided. */
  #instance?: string

  constructor(private readonly options: SameStoreOptions) {}

  get token(): string {
    const { hibernates, store, run, cluster } = this.options
    return hibernates ? store.id : tokenOf(run(), cluster.instance)
  }

  /** Runs in every commit. With `listsRun`, it adds this run to the store's list. */
  async begin(tx: Transaction, instance: string | undefined, listsRun: boolean): Promise<void> {
    const { hibernates, run } = this.options
    const { runs = [] } = tx.shard
    this.#instance = instance
    if (listsRun && instance !== tx.shard.instance) {
      tx.change().shard.instance = instance
      // A failover may have kept a request and lost its claim.
      await failQueuedRequests(tx, ({ claimed }) => !claimed)
    }
    // A Durable Object starts too often for a list of runs, and its platform loses no commits.
    if (listsRun && !hibernates && !runs.includes(run())) tx.change().shard.runs = [...runs, run()].slice(-RUNS_KEPT)
  }

  isNamedBy({ shard }: Transaction, token: string): boolean {
    const { hibernates, index, store } = this.options
    // Only shard 0 sends greetings, and the other Durable Objects do not know its store's id.
    if (hibernates) return index > 0 || token === store.id
    return shard.runs?.some((run) => tokenOf(run, this.#instance) === token) ?? false
  }
}

function tokenOf(run: string, instance?: string): string {
  return instance === undefined ? run : `${run}.${sha256(instance).slice(0, 16)}`
}
