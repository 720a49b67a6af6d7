// What is sent to a peer about an erasure: a notice for a hub, and a signed request for a gateway.

import { isoTime } from '../../base/time.js'
import type { Setup } from '../../config/setup.js'
import type {
  AnyErasureRequest,
  ErasureAnswer,
  ErasureNotice,
  HubNotice,
  PassedSubjectRequest,
} from '../../evidence/erasure.js'
import { DATA_SUBJECTS, RECOVERY } from '../../evidence/greeting.js'
import { signStatement } from '../../evidence/statement.js'
import { type Disclosure, type SubjectRequest, signSubjectRequest } from '../../evidence/subject-request.js'
import { type ErasableRecord, isSubjectRecord, originOf, type SubjectRecord } from '../../store/records.js'
import type { StoreReader } from '../../store/store.js'
import { decryptDisclosure } from './subject-key.js'

export const UNSUPPORTED = 'erasure-unsupported'

/** An erasure that a peer is to be told of. */
export interface PendingErasure {
  record: ErasableRecord
  /** Whether another envelope, which must not be erased, may have the same digest. */
  isAmbiguous: boolean
  /** Present if the record is that of a request to erase a data subject. */
  disclosure?: Disclosure
}

export async function pendingErasures(
  store: StoreReader,
  records: ErasableRecord[],
  setup: Setup,
): Promise<PendingErasure[]> {
  const all = await store.find({ digests: records.map(({ digest }) => digest) })
  const kept = new Set(all.flatMap(({ status, digest, erasure }) => (status === 'accepted' && !erasure ? digest : [])))
  return records.map((record) =>
    isSubjectRecord(record)
      ? { record, isAmbiguous: false, disclosure: decryptDisclosure(setup, record.digest, record.subject.encrypted) }
      : { record, isAmbiguous: kept.has(record.digest) || isUnverified(record) },
  )
}

export function noticeOf(erasure: PendingErasure): HubNotice {
  const { record, disclosure } = erasure
  if (!disclosure) return envelopeNoticeOf(erasure)
  const published_until = isoTime((record as SubjectRecord).subject.until)
  return { type: 'erased-subject', data_subject: disclosure.data_subject, request_id: record.digest, published_until }
}

function envelopeNoticeOf({ record, isAmbiguous }: PendingErasure): ErasureNotice {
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
): { requests: AnyErasureRequest[]; unsent: ErasureAnswer[] } {
  const signer = setup.signer(now)
  const readsOrigin = partner.features?.includes(RECOVERY) ?? false
  const canSend = ({ isAmbiguous, disclosure }: PendingErasure): boolean =>
    disclosure ? partner.features?.includes(DATA_SUBJECTS) === true : readsOrigin || !isAmbiguous
  const requests = erasures.filter(canSend).map((erasure) => {
    const { record, disclosure } = erasure
    if (disclosure) return { ...passedTo(partner.id, record as SubjectRecord, setup, now), ...disclosure }
    const scope = readsOrigin && { origin: originOf(record), through: throughOf(record) }
    return signStatement('erasure', { ...envelopeNoticeOf(erasure), ...scope, to: partner.id }, signer, now)
  })
  return { requests, unsent: unable(erasures.filter((each) => !canSend(each))) }
}

/** This gateway signs its own request again, so that the request outlasts the key that first signed it. */
export function currentSubjectRequest(request: SubjectRequest, setup: Setup, now: number): SubjectRequest {
  return request.by === setup.id ? signSubjectRequest(request, setup.signer(now), now) : request
}

function passedTo(
  partner: string,
  { erasure, subject }: SubjectRecord,
  setup: Setup,
  now: number,
): Omit<PassedSubjectRequest, keyof Disclosure> {
  const times = subject.exchanges.flatMap(({ peer, publishedAt }) => (peer === partner ? publishedAt : []))
  const subject_request = currentSubjectRequest(erasure?.subjectRequest as SubjectRequest, setup, now)
  return { subject_request, since: times.length > 0 ? isoTime(Math.min(...times)) : undefined }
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
