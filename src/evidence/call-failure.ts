// What gateways tell each other about an open call. These notices have no content, and travel hop by hop along the
// request's path.

import { z } from 'zod'
import { count, hash, identity, listOf } from '../chain/schema.js'
import { code } from './receipt.js'

export const callFailure = {
  /** The digest of the request. */
  digest: hash,
  code,
  /** The gateway at which the call failed. `leg` says whether the request or the reply failed there. */
  by: identity,
  leg: z.enum(['request', 'reply']),
  /**
   * For a call that nobody refused: how far `by` had got with that leg. It was never sent, or sent without a
   * confirmation, or taken. `to` is the next gateway. Without `to`, the next party is a hub.
   */
  stage: z.enum(['queued', 'sent', 'taken']).optional(),
  to: identity.optional(),
}

/** A notice has the topic, so that its receiver can find the shard that has the request. */
const topic = z.string().max(255)

/** Says that a call has ended without its whole reply. It goes towards the caller, towards the service, or both. */
export const failureNotice = z.object({ ...callFailure, topic })
export const failureNotices = z.object({ failures: listOf(failureNotice) })

/** Says how many pieces of a reply the caller has read. It goes towards the service. */
const readNotice = z.object({ digest: hash, topic, read: count })
export const readNotices = z.object({ reads: listOf(readNotice) })

export type FailureNotice = z.output<typeof failureNotice>
export type ReadNotice = z.output<typeof readNotice>
export type CallFailure = Omit<FailureNotice, 'digest' | 'topic'>
