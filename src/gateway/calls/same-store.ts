// A request is sent again only to the store that it was first sent to, because any other may have forgotten that it ran.
// A gateway gives its partners a token for its store, and admits a new request only if the token still stands.

import { sha256 } from '#primitives'
import type { Transaction } from '../commit/transaction.js'
import { failQueuedRequests } from './restored.js'

/** A request that was first sent to an earlier run than these fails, which is always safe. */
const RUNS_KEPT = 32

export interface SameStoreOptions {
  index: number
  store: { id: string }
  hibernates: boolean
  replica?: { view: { instance: string } }
  /** Random. It changes at each start, and whenever the store is found to have lost history. */
  run(): string
}

/**
 * The token names a run. The store lists the runs that have worked on it, so a restart keeps the token good, and an older
 * copy of the store does not know it. A restore empties the list. A database adds its own instance, which changes at a
 * failover even if no replica has yet noticed a loss.
 */
export class SameStore {
  /** As read under the lock of the commit that is being decided. */
  #instance?: string

  constructor(private readonly options: SameStoreOptions) {}

  get token(): string {
    const { hibernates, store, run, replica } = this.options
    return hibernates ? store.id : tokenOf(run(), replica?.view.instance)
  }

  /** For every commit. With `listsRun`, it puts this run on the store's list. */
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
    // Only shard 0 greets, and other objects do not know its id.
    if (hibernates) return index > 0 || token === store.id
    return shard.runs?.some((run) => tokenOf(run, this.#instance) === token) ?? false
  }
}

function tokenOf(run: string, instance?: string): string {
  return instance === undefined ? run : `${run}.${sha256(instance).slice(0, 16)}`
}
