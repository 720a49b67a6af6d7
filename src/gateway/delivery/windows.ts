// Limits how much is on its way to a peer at once. The rest waits in the store.
import type { Clock } from '../../base/clock.js'
import { WINDOW } from '../../client/protocol.js'
import { MAX_PAYLOAD_BYTES } from '../../envelope/stamped/types.js'
import { envelopesOf, type StoreReader } from '../../store/store.js'

/** A call this small never waits. The limit on calls in flight bounds the sum of such calls. */
const SMALL_BYTES = 65_536

/** This many calls fit in the window whatever their sizes, so their sizes need not be read. */
const FEW = Math.floor(WINDOW.bytes / (1.5 * MAX_PAYLOAD_BYTES))

/** For how long after a call another is expected. */
const EXPECTED_MS = 250

/** While there are calls, `perMs` envelopes may be in flight for each millisecond of a call's round trip, and always `least`. */
const BESIDE_CALLS = { perMs: 0.5, least: 8 }

/**
 * A call bypasses the queue, but it would still wait while the peer works through full batches. So while a peer has
 * calls, fewer envelopes may be in flight to it. The further away the peer is, the more are allowed, because the work
 * then adds less to a call's time.
 */
export class BacklogWindows {
  /** By peer: its latest call, when that was sent by `Clock.elapsed`, and how long the last receipt took. */
  readonly #calls = new Map<string, { position?: number; sentAt: number; roundTripMs: number }>()

  constructor(private readonly clock: Clock) {}

  sent(peer: string, [position]: number[]): void {
    const { roundTripMs = 0 } = this.#calls.get(peer) ?? {}
    this.#calls.set(peer, { position, sentAt: this.clock.elapsed(), roundTripMs })
  }

  answered(peer: string, positions: number[]): void {
    const call = this.#calls.get(peer)
    if (call?.position && positions.includes(call.position)) call.roundTripMs = this.clock.elapsed() - call.sentAt
  }

  of(peer: string): number {
    const call = this.#calls.get(peer)
    if (!call || this.clock.elapsed() - call.sentAt > EXPECTED_MS) return Number.POSITIVE_INFINITY
    return Math.max(Math.floor(call.roundTripMs * BESIDE_CALLS.perMs), BESIDE_CALLS.least)
  }
}

/** Selects, oldest first, the calls for a partner that may be in flight together. It bounds their memory. */
export async function callsInWindow(
  store: StoreReader,
  peer: string,
  queued: number[],
  now: number,
): Promise<number[]> {
  if (queued.length <= FEW) return queued
  const items = await store.items(peer, queued)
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
