import type { Fate } from '../store/feeds.js'
import { digestsOf } from './delivery/settle.js'
import { breathe, type Core, ROWS_PER_STEP } from './runtime.js'

export interface Redrive {
  peer?: string
  digest?: string
  /** Also replays what was delivered, from this time on. */
  since?: number
}

/** Returns how many envelopes were queued again. */
export async function redrive(core: Core, { peer, digest, since }: Redrive): Promise<number> {
  const { feeds } = core.store
  let count = 0
  for (const to of peer === undefined ? core.setup.peers.keys() : [peer]) {
    const end = feeds.tail(to)
    if (since !== undefined)
      count += await requeueAll(core, to, end, digest, (after) => feeds.replayable(to, after, since, ROWS_PER_STEP))
    count += await requeueAll(core, to, end, digest, (after) => feeds.parked(to, after, ROWS_PER_STEP))
  }
  return count
}

async function requeueAll(
  core: Core,
  to: string,
  end: number,
  digest: string | undefined,
  read: (after: number) => Fate[],
): Promise<number> {
  const { store } = core
  let count = 0
  for (let after = 0; after < end; await breathe(core)) {
    const rows = read(after)
    const fates = rows.filter((fate) => fate.position <= end && (digest ?? fate.digest) === fate.digest)
    after = rows.at(-1)?.position ?? end
    count += fates.length
    if (fates.length === 0) continue
    store.transact((now) => {
      for (const fate of fates) store.feeds.requeue(fate)
      store.envelopes.reviewRetention(
        fates.map(({ envelope }) => envelope),
        now,
      )
      store.ledger.append(now, 'redriven', { to, digests: digestsOf(fates) })
    })
  }
  return count
}
