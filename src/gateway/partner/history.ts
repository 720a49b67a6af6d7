// The messages by which a partner tells a restored gateway their shared history.

import * as z from 'zod'
import { hash, identity } from '../../chain/schema.js'
import { anyErasureRequest, erasureRequestSchema } from '../../evidence/erasure.js'

/** How many records one page of history is made from. */
export const HISTORY_LENGTH = 200

/** Names one restore of one shard. */
export const restore = z.string().max(64)

/** What a restored shard asks of a partner. */
export const question = z.object({ restore, since: z.number() })
export type Question = z.output<typeof question>

const name = z.string().min(1).max(255)
/**
 * The `depth` at which a history counts as complete. Depth is the number of gateways along any chain that have reported
 * what they know. A gateway that is itself waiting for a partner cannot give a complete history, so without this limit
 * restored gateways in a ring would wait for each other for ever.
 */
export const COMPLETE = 8
export const completeness = z.object({
  depth: z.int().min(0).max(COMPLETE),
  /** Even an incomplete history is complete for the envelopes that were sent after this time. */
  doubts_before: z.number().optional(),
  /** No envelope with a data subject has ever passed between the two gateways. */
  no_subjects: z.boolean().optional(),
})
export const history = z.object({
  /**
   * The erasure requests that the partner has sent to the restored gateway, signed again. Requests to erase a data
   * subject are here whichever of the two passed them on.
   */
  made: z.array(anyErasureRequest).max(HISTORY_LENGTH),
  /** The erasure requests that the restored gateway has sent to the partner, with their original signatures. */
  received: z.array(z.object({ request: erasureRequestSchema, expires_at: z.number() })).max(HISTORY_LENGTH),
  /** The envelopes that the restored gateway may have forgotten sending. */
  envelopes: z
    .array(z.object({ digest: hash, message_id: name, topic: name, origin: identity, expires_at: z.number() }))
    .max(HISTORY_LENGTH),
})

export type Completeness = z.output<typeof completeness>
export type History = z.output<typeof history>
