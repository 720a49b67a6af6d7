// The notice that a call will get no reply. It has no content, and returns hop by hop along the request's path.
import * as z from 'zod'
import { hash, identity, listOf } from '../chain/schema.js'
import { code } from './receipt.js'

export const callFailure = {
  /** The digest of the request. */
  digest: hash,
  code,
  /** The gateway at which the call failed. `leg` says whether the request or the reply failed there. */
  by: identity,
  leg: z.enum(['request', 'reply']),
}

/** The notice adds the topic, so that its receiver can find the shard that has the request. */
export const failureNotice = z.object({ ...callFailure, topic: z.string().max(255) })
export const failureNotices = z.object({ failures: listOf(failureNotice) })

export type FailureNotice = z.output<typeof failureNotice>
export type CallFailure = Omit<FailureNotice, 'digest' | 'topic'>
