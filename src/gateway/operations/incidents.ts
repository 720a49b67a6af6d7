// The envelopes behind the troubles that the status only counts, or does not show: failed calls and expiries.
// Also the history that a restore has lost.

import { entryAt } from '../../store/entries.js'
import { lastRestoreOf } from '../../store/state.js'
import { ifRecent } from '../time.js'
import { type Latest, latest } from './latest.js'
import type { Source } from './parked.js'

const RECENT_MS = 3_600_000
export const INCIDENTS_LISTED = 5

/** The store may lack what happened from `since` until it was restored at `at`. */
export interface LostHistory {
  since: number
  at: number
}

export interface Incidents {
  /** Of the last hour. */
  failed: Latest
  expired: Latest
  /** Of the last three days. */
  lostHistory?: LostHistory
}

export async function incidents(source: Source): Promise<Incidents> {
  const since = source.clock.now() - RECENT_MS
  return {
    failed: await latest(source, 'failed', since),
    expired: await latest(source, 'expired', since),
    lostHistory: await lostHistoryIn(source),
  }
}

async function lostHistoryIn({ store, state, clock }: Source): Promise<LostHistory | undefined> {
  const [loss] = ifRecent(state.recovery && { since: state.recovery.since, at: state.restoredAt ?? 0 }, clock.now())
  const tree = loss && lastRestoreOf(state)
  const entry = tree && (await entryAt(store, state, tree.first))
  // A backup that ends with the last entry of the replaced store has lost nothing.
  return entry?.type === 'restored' && entry.lost?.through_hash === entry.prev ? undefined : loss
}
