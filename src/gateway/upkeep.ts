import type { Erasable } from '../store/envelopes.js'
import { type Core, ROWS_PER_STEP } from './runtime.js'

const BYTES_PER_STEP = 8 * 1_048_576

export function nextUpkeep({ store, setup }: Core): number {
  return Math.min(store.envelopes.nextErasure(setup.config.retention * 1000), store.feeds.nextRetry())
}

/** Erases some of the content that is due. Returns whether there was any. */
export function eraseDue({ store, setup }: Core): boolean {
  const due: Erasable[] = []
  let bytes = 0
  for (const row of store.envelopes.erasable(store.now(), setup.config.retention * 1000, ROWS_PER_STEP)) {
    if (bytes < BYTES_PER_STEP) due.push(row)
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
  const due = store.feeds.dueForRetry(store.now(), ROWS_PER_STEP)
  if (due.length === 0) return
  store.transact(() => {
    for (const fate of due) store.feeds.requeue(fate)
  })
}
