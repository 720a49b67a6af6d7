// What is sent to a peer about an erasure: a notice for a hub, and a signed request for a gateway.

import type { Setup } from '../../config/setup.js'
import type { ErasureAnswer, ErasureNotice, ErasureRequest } from '../../evidence/erasure.js'
import { RECOVERY } from '../../evidence/greeting.js'
import { signStatement } from '../../evidence/statement.js'
import { type ErasableRecord, originOf } from '../../store/records.js'
import type { StoreReader } from '../../store/store.js'

export const UNSUPPORTED = 'erasure-unsupported'

/** An erasure that a peer is to be told of. */
export interface PendingErasure {
  record: ErasableRecord
  /** Whether another envelope, which must not be erased, may have the same digest. */
  isAmbiguous: boolean
}

export async function pendingErasures(store: StoreReader, records: ErasableRecord[]): Promise<PendingErasure[]> {
  const all = await store.find({ digests: records.map(({ digest }) => digest) })
  const kept = new Set(all.flatMap(({ status, digest, erasure }) => (status === 'accepted' && !erasure ? digest : [])))
  return records.map((record) => ({ record, isAmbiguous: kept.has(record.digest) || isUnverified(record) }))
}

export function noticeOf({ record, isAmbiguous }: PendingErasure): ErasureNotice {
  const { digest, messageId: message_id, topic } = record
  const origin = isAmbiguous ? originOf(record) : undefined
  return { digest, message_id, topic, ...(origin && { origin }) }
}

/**
 * Requests are signed when they are sent, so a request that has waited still uses a current key. A partner without the
 * recovery feature would erase by digest alone, so it is not sent an ambiguous request. `unsent` has an answer for each
 * of those, which says that the partner cannot confirm.
 */
export function requestsFor(
  erasures: PendingErasure[],
  partner: { id: string; features?: string[] },
  setup: Setup,
  now: number,
): { requests: ErasureRequest[]; unsent: ErasureAnswer[] } {
  const signer = setup.signer(now)
  const readsOrigin = partner.features?.includes(RECOVERY) ?? false
  const canSend = ({ isAmbiguous }: PendingErasure): boolean => readsOrigin || !isAmbiguous
  const requests = erasures.filter(canSend).map((erasure) => {
    const { record } = erasure
    const scope = readsOrigin && { origin: originOf(record), through: throughOf(record) }
    return signStatement('erasure', { ...noticeOf(erasure), ...scope, to: partner.id }, signer, now)
  })
  return { requests, unsent: unable(erasures.filter((each) => !canSend(each))) }
}

export function unable(erasures: PendingErasure[], code: string = UNSUPPORTED): ErasureAnswer[] {
  return erasures.map(({ record }) => ({ digest: record.digest, origin: originOf(record), code, confirmations: [] }))
}

/** For a forgotten envelope, only the next holder can check that the requester had the right to erase it. */
function isUnverified(record: ErasableRecord): boolean {
  return record.status === 'barred' && (record.lost ? record.lost.isUnverified === true : true)
}

/** The gateways that a forgotten envelope must have come through, if the request for its erasure is rightful. */
function throughOf(record: ErasableRecord): string[] | undefined {
  if (record.status !== 'barred' || !record.request) return undefined
  return [...(record.request.through ?? []), record.request.by]
}
