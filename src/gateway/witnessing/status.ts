// The status of each witness of our ledger, and of each partner's ledger that has lost history.
import { sum } from '../../base/collections.js'
import { isoTime } from '../../base/time.js'
import type { Setup } from '../../config/setup.js'
import type { WitnessAnswer } from '../../evidence/witness-protocol.js'
import type { PeerState } from '../../store/state.js'
import { ifRecent } from '../time.js'

/** Stands in for the HTTP status when no response came. */
export const NO_ANSWER = 0

export interface WitnessStatus {
  id: string
  /** `waiting` until its first cosignature, and `behind` while the ledger has entries that it has not seen. */
  state: 'current' | 'behind' | 'waiting' | 'refused'
  cosigned_at?: string
  entries_behind: number
  error?: string
}

export interface Trouble {
  state?: 'refused'
  /** The witness has cosigned a history that this ledger lacks. An export then says so. */
  disputesHistory?: true
  error: string
}

/** One shard's part of the witnesses' status. */
export interface WitnessPart {
  size: number
  cosigned: { by: string; size: number; at: number }[]
  troubles: (Trouble & { by: string })[]
}

type Finding = NonNullable<PeerState['diverged']>['finding']

export interface LedgerLoss {
  finding: Finding
  at: string
  message: string
  /** Of the envelopes that the partner recently lost: how many were sent again, and how many could not be. */
  resent: number
  lost: number
}

const FINDINGS: Record<Finding, string> = {
  restored: 'Its ledger records a restore from a backup.',
  replaced: 'It has started a new ledger, so its store was lost or replaced.',
  'went-back': 'Its ledger lacks entries that it had signed for, and records no restore. Ask its operator why.',
  forked: 'Its ledger contradicts a version that it signed earlier. Ask its operator why.',
}

const UNEXPLAINED =
  'It has lost envelopes that it had signed receipts for, and its ledger does not show why. Ask its operator.'

const OTHER_HISTORY =
  'It has cosigned a history that this ledger lacks. A second copy of this gateway may be running. If you have restored the store instead, stop the gateway and run `stampgate restore --record`.'

const SEND_KEYS = 'Give its operator what `stampgate ledger checkpoint --keys` prints.'

/**
 * Describes a witness's failure without quoting the witness, since the text is logged. Returns undefined if the next
 * round will fix it. `isShort` says that the witness has claimed a larger size than ours. Without that, a 400 may come
 * from a proxy.
 */
export function troubleIn({ status, body }: WitnessAnswer, isPublic: boolean, isShort: boolean): Trouble | undefined {
  const refused = (error: string): Trouble => ({ state: 'refused', error })
  if (status === 200)
    return refused('Its cosignature does not verify, or is dated in the future. Check its key, and the clocks.')
  // Some public witnesses answer a fork with an empty 409. One with a size only asks for another proof.
  if ((status === 400 && isShort) || status === 422 || (isPublic && status === 409 && body.trim() === ''))
    return { ...refused(OTHER_HISTORY), disputesHistory: true }
  if (!isPublic) return status === 403 ? refused('It does not accept our key. Send it our card.') : undefined
  if (status === 403 || status === 404) return refused(`It does not know this ledger or its key. ${SEND_KEYS}`)
  if (status === 500)
    return refused(`It answers HTTP 500, as some witnesses do for a key that they do not know. ${SEND_KEYS}`)
  return { error: status === NO_ANSWER ? body : `It answers HTTP ${status}.` }
}

export function witnessesOf({ peers, witnesses }: Setup, parts: WitnessPart[]): WitnessStatus[] {
  const partners = [...peers.values()].filter(({ gateway }) => gateway).map(({ id }) => id)
  return [...partners, ...witnesses.keys()].map((id) => {
    const cosigned = parts.map((part) => part.cosigned.find(({ by }) => by === id))
    const times = cosigned.flatMap((each) => each?.at ?? [])
    const behind = sum(parts.map(({ size }, shard) => Math.max(size - (cosigned[shard]?.size ?? 0), 0)))
    const trouble = parts.flatMap(({ troubles }) => troubles).find(({ by }) => by === id)
    const { state, error } = trouble ?? {}
    return {
      id,
      state: state ?? (times.length === 0 ? 'waiting' : behind > 0 ? 'behind' : 'current'),
      cosigned_at: times.length > 0 ? isoTime(Math.max(...times)) : undefined,
      entries_behind: behind,
      error,
    }
  })
}

/** From a peer's state in each shard. */
export function lossIn(parts: Pick<PeerState, 'diverged' | 'lacked'>[], now: number): LedgerLoss | undefined {
  const [diverged] = parts.flatMap((part) => ifRecent(part.diverged, now))
  const lacked = parts.flatMap((part) => ifRecent(part.lacked, now))
  const times = [...ifRecent(diverged, now), ...lacked].map(({ at }) => at)
  if (times.length === 0) return undefined
  // Envelopes can be found missing before a checkpoint shows why. A loss between two checkpoints shows in neither.
  return {
    finding: diverged?.finding ?? 'went-back',
    at: isoTime(Math.max(...times)),
    message: diverged ? FINDINGS[diverged.finding] : UNEXPLAINED,
    resent: sum(lacked.map(({ resent }) => resent)),
    lost: sum(lacked.map(({ lost }) => lost)),
  }
}
