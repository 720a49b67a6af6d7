// The envelopes behind the troubles that the status only counts, or does not show: failed calls, expiries and open erasures.
// Also the history that a restore has lost.

import { entryAt } from '../../store/entries.js'
import { byId } from '../../store/records.js'
import { lastRestoreOf, type PeerState } from '../../store/state.js'
import { ifRecent } from '../time.js'
import { type Latest, latest, type Named, nameOf } from './latest.js'
import type { Source } from './parked.js'

const RECENT_MS = 3_600_000
export const INCIDENTS_LISTED = 5

export interface OpenErasure extends Named {
  digest: string
  peer: string
  /** Whether the peer cannot confirm the erasure. Otherwise it has yet to answer. */
  isUnable: boolean
  code?: string
  askedAt: number
}

/** The store may lack what happened from `since` until it was restored at `at`. */
export interface LostHistory {
  since: number
  at: number
}

export interface Incidents {
  /** Of the last hour. */
  failed: Latest
  expired: Latest
  /** The oldest of each kind, for each peer. One beyond `INCIDENTS_LISTED` shows that there are more. */
  erasures: OpenErasure[]
  /** Of the last three days. */
  lostHistory?: LostHistory
}

export async function incidents(source: Source, peers: ReadonlyMap<string, PeerState>): Promise<Incidents> {
  const { store, clock } = source
  const erasures: OpenErasure[] = []
  for (const [peer, counts] of peers) erasures.push(...(await openErasures(store, peer, counts, INCIDENTS_LISTED + 1)))
  const since = clock.now() - RECENT_MS
  return {
    failed: await latest(source, 'failed', since),
    expired: await latest(source, 'expired', since),
    erasures,
    lostHistory: await lostHistoryIn(source),
  }
}

/** The peer's oldest open erasures, up to `most` of each kind. */
export async function openErasures(
  store: Source['store'],
  peer: string,
  counts: PeerState,
  most: number,
): Promise<OpenErasure[]> {
  const erasures: OpenErasure[] = []
  for (const state of (['parked', 'queued'] as const).filter((each) => counts.notices?.[each])) {
    const notices = await store.items(peer, { after: 0, most, state }, 'notice')
    const records = byId(await store.records(notices.map(({ envelope }) => envelope)))
    for (const { envelope, code, queuedAt: askedAt } of notices) {
      const record = records.get(envelope)
      if (record)
        erasures.push({ ...nameOf(record), digest: record.digest, peer, isUnable: state === 'parked', code, askedAt })
    }
  }
  return erasures
}

async function lostHistoryIn({ store, state, clock }: Source): Promise<LostHistory | undefined> {
  const [loss] = ifRecent(state.recovery && { since: state.recovery.since, at: state.restoredAt ?? 0 }, clock.now())
  const tree = loss && lastRestoreOf(state)
  const entry = tree && (await entryAt(store, state, tree.first))
  // A backup that ends with the last entry of the replaced store has lost nothing.
  return entry?.type === 'restored' && entry.lost?.through_hash === entry.prev ? undefined : loss
}
