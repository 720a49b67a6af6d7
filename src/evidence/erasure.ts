// A gateway's signed request that the next holder erase an envelope, and that holder's signed confirmation.
import * as z from 'zod'
import { exactTime, hash, identity, keyId, listOf, place, signature } from '../chain/schema.js'
import { code } from './receipt.js'

/** How many requests go in one exchange, and how many confirmations come back for each. All fit into one frame. */
export const MAX_ERASURES = { requests: 32, confirmations: 16, onward: 16, through: 16 }

const statement = { by: identity, key_id: keyId, location: place, at: exactTime, signature }
const name = z.string().min(1).max(255)
const gateways = z.array(identity).max(MAX_ERASURES.onward)

export const erasureRequestSchema = z.strictObject({
  digest: hash,
  message_id: name,
  topic: name,
  /** With these it applies only to an envelope of that origin, which has also passed through those gateways. */
  origin: identity.optional(),
  through: z.array(identity).max(MAX_ERASURES.through).optional(),
  to: identity,
  ...statement,
})

export const confirmationSchema = z.strictObject({
  digest: hash,
  /** Since when it has held no content of it, and takes none. */
  erased_at: exactTime,
  /** The gateways after it in the chain, however far, by how they have answered so far. */
  onward: z.strictObject({ confirmed: gateways, pending: gateways, unable: gateways }),
  ...statement,
})

/** With `code` it will not confirm. Otherwise its own confirmation comes first, and then those that it has been given. */
const answer = z.object({
  digest: hash,
  origin: identity.optional(),
  code: code.optional(),
  confirmations: z.array(confirmationSchema).max(MAX_ERASURES.confirmations).default([]),
})

export const erasureRequests = z.object({
  requests: listOf(erasureRequestSchema).refine((all) => all.length <= MAX_ERASURES.requests, 'are too many.'),
})
export const erasureAnswers = z.object({ answers: listOf(answer) })

export type ErasureRequest = z.output<typeof erasureRequestSchema>
export type Confirmation = z.output<typeof confirmationSchema>
export type ErasureAnswer = z.output<typeof answer>

/** What a hub is told. It has `origin` only where the digest may also be that of another publisher's envelope. */
export type ErasureNotice = Pick<ErasureRequest, 'digest' | 'message_id' | 'topic' | 'origin'>
