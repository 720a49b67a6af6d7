// Remembers the latest ledger entries of each outcome. They may lie behind millions of others, where no search could reach.

import { merged } from '../../base/collections.js'
import { isLaterPiece } from '../../envelope/pieces.js'
import type { Entry, EntryFields, EntryTexts } from '../../evidence/entry.js'
import type { ShardState } from '../../store/state.js'

export const OUTCOMES = [
  'accepted',
  'refused',
  'withheld',
  'parked',
  'failed',
  'expired',
  'erased',
  'redriven',
  'discarded',
] as const

export type Outcome = (typeof OUTCOMES)[number]

export const LATEST_KEPT = 25

type Written = { [Type in Entry['type']]: [type: Type, fields: EntryFields<Type>, texts?: EntryTexts] }[Entry['type']]

/** Call this when the entry has become the head. */
export function noteOutcomes(
  shard: ShardState,
  ...entry: [type: Entry['type'], fields: object, texts?: EntryTexts]
): void {
  for (const outcome of outcomesOf(...(entry as Written))) {
    const seqs = shard.latest?.[outcome]?.slice(1 - LATEST_KEPT) ?? []
    seqs.push(shard.head.seq)
    shard.latest = merged(shard.latest ?? {}, { [outcome]: seqs })
  }
}

/** The envelopes of an `erased` entry that expired while some peers, or work queues of theirs, waited for them. */
export function expiredIn({ envelopes }: EntryFields<'erased'>): { digest: string; peers: string[] }[] {
  return envelopes.flatMap(({ digest, reason, undelivered, in_queues = [] }) => {
    const peers = [...undelivered, ...in_queues]
    return peers.length > 0 && ['expiry', 'parked'].includes(reason) ? { digest, peers } : []
  })
}

function outcomesOf(...[type, fields, texts]: Written): Outcome[] {
  switch (type) {
    case 'admitted':
      // A stream is one decision for its first piece, and one for its end.
      if (fields.answers && isLaterPiece(JSON.parse(texts?.header as string).message_id)) return []
      return fields.withheld.length > 0 ? ['accepted', 'withheld'] : ['accepted']
    case 'streamed':
      return ['accepted']
    case 'refused':
      return fields.withheld?.length ? ['refused', 'withheld'] : ['refused']
    case 'refused-many':
      return ['refused']
    case 'call-failed':
      // A caller may hang up as it pleases.
      return [fields.code === 'cancelled' ? 'accepted' : 'failed']
    case 'erased':
      return expiredIn(fields).length > 0 ? ['expired'] : []
    case 'lost':
      return ['failed']
    case 'erasure-asked':
    case 'erasure-unconfirmed':
      return ['erased']
    case 'withheld':
    case 'parked':
    case 'redriven':
    case 'discarded':
      return [type]
    default:
      return []
  }
}
