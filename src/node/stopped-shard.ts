// Recovers the store of a gateway that is not running, for the commands that replace or move that store.

import { setImmediate as nextTurn } from 'node:timers/promises'
import { systemClock } from '../base/clock.js'
import type { Setup } from '../config/setup.js'
import { ALONE } from '../gateway/cluster.js'
import { Writer } from '../gateway/commit/writer.js'
import { JournaledErasures } from '../gateway/erasure/journal.js'
import type { Loss } from '../gateway/recovery/loss.js'
import { Recovery } from '../gateway/recovery/recovery.js'
import type { Journal } from '../gateway/runtime.js'
import type { Store } from '../store/store.js'

export const quiet = (): void => undefined

export interface StoppedShard {
  store: Store
  shard: number
  setup: Setup
  journal: Journal
}

/** Runs the recovery that a gateway runs at its start. With `loss`, it first records a restore. */
export async function recover({ store, shard, setup, journal }: StoppedShard, loss?: Loss): Promise<void> {
  const shared = {
    store,
    index: shard,
    cluster: ALONE,
    journal,
    setup: () => setup,
    clock: systemClock,
    nextTurn,
    log: quiet,
  }
  const writer: Writer = new Writer(await store.snapshot(), {
    ...shared,
    time: { now: async () => Date.now() },
    begin: (tx) => recovery.begin(tx),
    written: () => recovery.written(),
  })
  const journaled = new JournaledErasures({ ...shared, writer, erased: quiet })
  const recovery = new Recovery({ ...shared, writer, journaled, wakeIn: quiet })
  if (loss) await recovery.report(loss)
  await recovery.ready()
}
