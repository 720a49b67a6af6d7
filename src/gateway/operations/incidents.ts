// The envelopes behind the troubles that the status only counts, or does not show: failed calls, expiries and open erasures.

import type { PeerState } from '../../store/state.js'
import { type Latest, latest, type Named, nameOf } from './latest.js'
import type { Source } from './parked.js'

const RECENT_MS = 3_600_000
export const INCIDENTS_LISTED = 5

export interface OpenErasure extends Named {
  peer: string
  /** Whether the peer cannot confirm the erasure. Otherwise it has yet to answer. */
  isUnable: boolean
  code?: string
  askedAt: number
}

export interface Incidents {
  /** Of the last hour. */
  failed: Latest
  expired: Latest
  /** The oldest of each kind, for each peer. */
  erasures: OpenErasure[]
}

export async function incidents(source: Source, peers: ReadonlyMap<string, PeerState>): Promise<Incidents> {
  const { store, clock } = source
  const erasures: OpenErasure[] = []
  for (const [peer, counts] of peers)
    for (const state of (['parked', 'queued'] as const).filter((each) => counts.notices?.[each])) {
      const notices = await store.items(peer, { after: 0, most: INCIDENTS_LISTED, state }, 'notice')
      const records = await store.records(notices.map(({ envelope }) => envelope))
      for (const { envelope, code, queuedAt: askedAt } of notices) {
        const record = records.find(({ id }) => id === envelope)
        if (record) erasures.push({ ...nameOf(record), peer, isUnable: state === 'parked', code, askedAt })
      }
    }
  const since = clock.now() - RECENT_MS
  return { failed: await latest(source, 'failed', since), expired: await latest(source, 'expired', since), erasures }
}
