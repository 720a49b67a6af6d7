// Work that falls due with time or on an operator's word. Each step is bounded, so relaying never waits long for it.
import type { Head } from '../evidence/export.js'
import { checkStatement } from '../evidence/statement.js'
import { Refusal } from '../sovereignty/refusal.js'
import type { Erasable } from '../store/envelopes.js'
import type { Fate } from '../store/feeds.js'
import { digestsOf } from './delivery/settle.js'
import { breathe, type Core } from './runtime.js'

const STEP = { rows: 500, bytes: 8 * 1_048_576 }

export interface Redrive {
  peer?: string
  digest?: string
  /** Also replays what was delivered, from this time on. */
  since?: number
}

export function nextUpkeep({ store, setup }: Core): number {
  return Math.min(store.envelopes.nextErasure(setup.config.retention * 1000), store.feeds.nextRetry())
}

/** Erases some of the content that is due. Returns whether there was any. */
export function eraseDue({ store, setup }: Core): boolean {
  const due: Erasable[] = []
  let bytes = 0
  for (const row of store.envelopes.erasable(store.now(), setup.config.retention * 1000, STEP.rows)) {
    if (bytes < STEP.bytes) due.push(row)
    bytes += row.size
  }
  if (due.length === 0) return false
  store.transact((now) => {
    const missed = new Map<number, string[]>()
    for (const { envelope, peer } of store.feeds.close(
      due.map(({ id }) => id),
      now,
    ))
      missed.set(envelope, [...(missed.get(envelope) ?? []), peer])
    store.envelopes.erase(due, now)
    const envelopes = due.map(({ id, digest, expires_at }) => ({
      digest,
      reason: expires_at <= now ? ('expiry' as const) : ('retention' as const),
      undelivered: missed.get(id) ?? [],
    }))
    store.ledger.append(now, 'erased', { envelopes })
  })
  return true
}

/** Queues again some of the parked envelopes whose peer may have mended the cause. */
export function retryParked({ store }: Core): void {
  const due = store.feeds.dueForRetry(store.now(), STEP.rows)
  if (due.length === 0) return
  store.transact(() => {
    for (const fate of due) store.feeds.requeue(fate)
  })
}

/** Returns how many envelopes were queued again. */
export async function redrive(core: Core, { peer, digest, since }: Redrive): Promise<number> {
  const { feeds } = core.store
  let count = 0
  for (const to of peer === undefined ? core.setup.peers.keys() : [peer]) {
    const end = feeds.tail(to)
    if (since !== undefined)
      count += await requeueAll(core, to, end, digest, (after) => feeds.replayable(to, after, since, STEP.rows))
    count += await requeueAll(core, to, end, digest, (after) => feeds.parked(to, after, STEP.rows))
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

/** Drops the entries that an export holds, given its signed head. Returns how many. */
export async function prune(core: Core, head: Head): Promise<number> {
  const { store, setup } = core
  const { ledger } = store
  checkStatement('head', head, setup.trust)
  const count = head.last_seq - ledger.floor.seq
  if (
    head.by !== setup.id ||
    head.last_seq > ledger.head.seq ||
    (count > 0 && ledger.hashAt(head.last_seq) !== head.hash)
  )
    throw new Refusal('export-mismatch', 'The export is not of this ledger. Export again, and prune with that file.')
  if (head.first_seq > ledger.floor.seq + 1)
    throw new Refusal(
      'export-mismatch',
      `The export starts at entry ${head.first_seq}, and the ledger at ${ledger.floor.seq + 1}. Export without --since, so that nothing is lost.`,
    )
  if (count > 0) store.transact((now) => ledger.prune(now, head.last_seq))
  while (store.transact(() => ledger.sweep(STEP.rows))) await breathe(core)
  for (let after: number | undefined = 0; after !== undefined; await breathe(core)) {
    const from: number = after
    after = store.transact((now) => store.envelopes.forget(from, ledger.floor.seq, now, STEP.rows))
  }
  return Math.max(count, 0)
}
