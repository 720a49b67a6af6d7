// Bounds the memory of the large requests and replies that are on their way to a partner. The rest wait in the store.
import { WINDOW } from '../../client/protocol.js'
import { MAX_PAYLOAD_BYTES } from '../../envelope/stamped/types.js'
import { envelopesOf, type StoreReader } from '../../store/store.js'

/** A call this small never waits. The limit on calls in flight bounds the sum of such calls. */
const SMALL_BYTES = 65_536

/** This many calls fit in the window whatever their sizes, so their sizes need not be read. */
const FEW = Math.floor(WINDOW.bytes / (1.5 * MAX_PAYLOAD_BYTES))

/** Selects, oldest first, the calls queued for a partner that may be in flight at the same time. */
export async function callsInWindow(
  store: StoreReader,
  peer: string,
  queued: number[],
  now: number,
): Promise<number[]> {
  if (queued.length <= FEW) return queued
  const items = await store.itemsAt(peer, queued)
  const records = await envelopesOf(store, items)
  const envelopeAt = new Map(items.map(({ position, envelope }) => [position, envelope]))
  let bytes = 0
  return queued.filter((position) => {
    const record = records.get(envelopeAt.get(position) ?? 0)
    if (!record || record.size <= SMALL_BYTES || record.policy.expires_at <= now) return true
    bytes += record.size
    return bytes <= WINDOW.bytes
  })
}
