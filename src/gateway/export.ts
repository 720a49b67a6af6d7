import { sha256 } from '#primitives'
import { canonical } from '../base/json.js'
import { isoTime } from '../base/time.js'
import { FORMAT_VERSION, type Head, type Opening } from '../evidence/export.js'
import { signStatement } from '../evidence/statement.js'
import type { Core } from './runtime.js'

/** From `since`, and before `until`, in milliseconds. */
export interface Period {
  since?: number
  until?: number
}

/** Fixes the run of entries that a period means at this moment, and signs for it. */
export function planExport({ store, setup, shard }: Core, period: Period): { opening: Opening; head: Head } {
  const { ledger } = store
  store.flush()
  const now = store.seal()
  // Other entries of the same millisecond as the last pruned one may be gone with it.
  const since = ledger.floor.seq > 0 ? Math.max(period.since ?? 0, ledger.floor.at + 1) : period.since
  const until = Math.min(period.until ?? now, now)
  const first_seq = period.since === undefined ? ledger.floor.seq + 1 : ledger.seqFrom(period.since)
  const last_seq = period.until === undefined ? ledger.head.seq : Math.max(ledger.seqFrom(period.until), first_seq) - 1
  const range = {
    shard,
    since: since === undefined ? undefined : isoTime(Math.min(since, until)),
    until: isoTime(until),
    first_seq,
  }
  const opening: Opening = {
    type: 'export',
    version: FORMAT_VERSION,
    gateway: setup.id,
    shards: setup.config.shards,
    ...range,
    prev: ledger.hashAt(first_seq - 1),
    terms: ledger.termsBefore(first_seq),
  }
  const head = {
    type: 'head' as const,
    opening: sha256(canonical(opening)),
    ...range,
    last_seq,
    hash: ledger.hashAt(last_seq),
  }
  return { opening, head: signStatement('head', head, setup.signer(now), now) }
}
