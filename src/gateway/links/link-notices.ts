// Sends erasure notices over a link: as signed requests to a partner, and as plain notices to a hub.

import type { ErasureAnswer } from '../../evidence/erasure.js'
import { referenceOf } from '../../evidence/erasure.js'
import { untoldAt } from '../consumers/consumers.js'
import { noticeOf, type PendingErasure, unable } from '../erasure/requests.js'
import { askToErase } from '../partner/erase.js'
import type { CallContext, Link } from './connector.js'
import type { UnderWay } from './under-way.js'

export async function sendNoticesOver(
  {
    peer,
    link,
    underWay,
    setup,
    clock,
  }: Omit<CallContext, 'network' | 'documents'> & { link: Link; underWay: UnderWay },
  all: PendingErasure[],
  signal: AbortSignal,
): Promise<ErasureAnswer[]> {
  if (link.partner) {
    const partner = { id: peer, api: link.partner, features: await link.features?.(signal) }
    return askToErase(partner, all, setup(), clock.now())
  }
  // The other notices wait only for the hub's subscribers.
  const erasures = all.filter(
    ({ record: { erasure } }) =>
      !erasure?.hubs.includes(peer) || untoldAt(erasure, peer).some(({ name }) => name === undefined),
  )
  if (!link.notify || erasures.length === 0) return unable(erasures)
  const notices = erasures.map(noticeOf)
  // If an erasure request arrives before its envelope, a gateway refuses the envelope later. A hub does not, so its
  // notice must wait until the envelope is no longer in flight.
  await underWay.ended(erasures.map(({ record }) => record.digest))
  const answers = await link.notify(notices, signal)
  const references = notices.map(referenceOf)
  return answers.map((answer, index) => ({ ...answer, ...references[index] }))
}
