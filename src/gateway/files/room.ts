// Decides whether an upload has room, and which stalled uploads must end to give it or anything else room.

import { sum } from '../../base/collections.js'
import { Refusal } from '../../base/refusal.js'
import type { Upload } from '../../store/state.js'
import { endUploads, filesOf } from '../commit/files.js'
import type { Transaction } from '../commit/transaction.js'

/** An upload that has been idle for this long gives up its room to whatever needs it. */
export const STALL_MS = 60_000

/** Files leave this much of a disk to envelopes and to erasure. */
export const SPARE_BYTES = 64 * 1_048_576

/** A partner offers a refused file again and again, so the refusal is written only this often. */
const RENOTE_MS = 600_000

export interface Need {
  peer: string
  bytes: number
  /** It is for an upload that has yet to begin. */
  isNew?: boolean
  /** The bytes in use in the store, and the room that the bucket has left. */
  used: number
  free: number
}

type State = Pick<Transaction, 'shard' | 'peer' | 'setup' | 'clockTime'>

export function isStalled({ activeAt }: Upload, now: number): boolean {
  return now - activeAt >= STALL_MS
}

/** Ends the stalled uploads that are in the way. Returns why there is still no room, if there is none. */
export function makeRoom(tx: Transaction, need: Need): Refusal | undefined {
  const ending = uploadsToEvict(tx, need)
  endUploads(tx, (upload) => ending.includes(upload))
  return exceededLimit(tx, need, [])
}

/** Like `makeRoom`, for a file that has this size so far. It notes for the console if the peer's share is too small. */
export function makeRoomForFile(tx: Transaction, need: Need, size: number): Refusal | undefined {
  const [refusal, known, at] = [makeRoom(tx, need), tx.peer(need.peer).refusedFile, tx.clockTime]
  if (refusal?.code === 'peer-store-full') {
    if (!known || size > known.size || Math.abs(at - known.at) > RENOTE_MS)
      tx.editPeer(need.peer).refusedFile = { size, at }
  } else if (known && size >= known.size) tx.editPeer(need.peer).refusedFile = undefined
  return refusal
}

/** The stalled uploads that must end for the need to be met, the longest idle first. There are none if that would not help. */
export function uploadsToEvict(state: State, need: Need): Upload[] {
  const stalled = filesOf(state)
    .uploads.filter((upload) => isStalled(upload, state.clockTime))
    .sort((a, b) => a.activeAt - b.activeAt)
  for (const ending: Upload[] = []; ; ) {
    const code = exceededLimit(state, need, ending)?.code
    if (!code) return ending
    const next = stalled.find((each) => !ending.includes(each) && (code === 'store-full' || each.peer === need.peer))
    if (!next) return []
    ending.push(next)
  }
}

/** Why there would be no room even without these uploads. The peer's own limits come first, since only its own uploads help there. */
function exceededLimit(state: State, { peer, bytes, isNew, used, free }: Need, without: Upload[]): Refusal | undefined {
  const { store_bytes, peer_bytes, uploads: most } = state.setup.limits(state.setup.peers.get(peer))
  const ownOf = (uploads: Upload[]): Upload[] => uploads.filter((each) => each.peer === peer)
  const beyond = (uploads: Upload[]): number => bytes - sum(uploads.map(({ size }) => size))
  const later = { retryAfter: 5 }
  if (state.peer(peer).storedBytes + beyond(ownOf(without)) >= peer_bytes)
    return new Refusal(
      'peer-store-full',
      `The file would take ${peer} past its limit of ${peer_bytes} stored bytes. Try again once content has been erased or limits.peer_bytes raised.`,
      later,
    )
  if (isNew && ownOf(filesOf(state).uploads).length - ownOf(without).length >= most)
    return new Refusal(
      'too-many-uploads',
      `${peer} has reached its limit of ${most} uploads in progress. Finish one first.`,
      later,
    )
  if (free - beyond(without) < SPARE_BYTES) return diskFull()
  if (used + filesOf(state).bytes + beyond(without) < store_bytes) return undefined
  return new Refusal(
    'store-full',
    "The file does not fit in the gateway's store. Try again once content has been erased or limits.store_bytes raised.",
    later,
  )
}

export function diskFull(): Refusal {
  const message = "The gateway's disk has no room for the file. Try again once content has been erased or space freed."
  return new Refusal('store-full', message, { retryAfter: 5 })
}
