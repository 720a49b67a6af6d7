// Reads a shard's latest decisions, and finds the envelopes that they name only by digest.

import { readTrail } from '../../envelope/decode.js'
import type { StreamSize } from '../../evidence/call-outcome.js'
import type { Entry } from '../../evidence/entry.js'
import { entryAt } from '../../store/entries.js'
import { type DecisionRecord, isRequest, isSubjectRecord } from '../../store/records.js'
import { expiredIn, LATEST_KEPT, OUTCOMES, type Outcome } from '../commit/outcomes.js'
import type { Source } from './parked.js'

export interface Named {
  /** For a request to erase a data subject, this is the request's id, and there is no topic. */
  messageId: string
  topic?: string
  /** For a call's request: the peer that it was released to. */
  calledPeer?: string
  /** For a call's request, if its reply was a stream that is over. */
  streamed?: StreamSize
}

export interface Latest {
  /** Newest first. */
  entries: Entry[]
  /** By digest. */
  envelopes: Record<string, Named>
}

/** Without `outcome`, it reads decisions of every outcome. It stops at the first that is older than `since`. */
export async function latest({ store, state }: Source, outcome?: Outcome, since = 0): Promise<Latest> {
  const seqs = new Set((outcome ? [outcome] : OUTCOMES).flatMap((each) => state.latest?.[each] ?? []))
  const entries: Entry[] = []
  for (const seq of [...seqs].sort((a, b) => b - a).slice(0, LATEST_KEPT)) {
    const entry = await entryAt(store, state, seq)
    if (entry && Date.parse(entry.at) < since) break
    if (entry) entries.push(entry)
  }
  const digests = entries.flatMap(digestsIn).slice(0, LATEST_KEPT)
  const found = digests.length > 0 ? await store.find({ digests }) : []
  const known = found.filter(({ status }) => status !== 'refused')
  return { entries, envelopes: Object.fromEntries(known.map((record) => [record.digest, nameOf(record)])) }
}

/** The envelopes that an entry's rows are about. For a reply that is its request. A batch is one row, and names none. */
export function digestsIn(entry: Entry): string[] {
  if (entry.type === 'admitted') return entry.answers ? [readTrail(entry, []).derivedFrom as string] : []
  if (entry.type === 'erased') return expiredIn(entry).map(({ digest }) => digest)
  if ('digests' in entry) return entry.digests.length === 1 ? entry.digests : []
  return entry.type !== 'refused' && 'digest' in entry ? [entry.digest] : []
}

export function nameOf(record: DecisionRecord): Named {
  if (isSubjectRecord(record)) return { messageId: record.digest }
  const call = isRequest(record) ? record.call : undefined
  return { messageId: record.messageId, topic: record.topic, calledPeer: call?.to, streamed: call?.streamed }
}
