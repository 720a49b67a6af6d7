// A gateway's signed request that the next holder erase an envelope, and that holder's signed confirmation.
import * as z from 'zod'
import { exactTime, hash, identity, keyId, listOf, place, signature } from '../chain/schema.js'
import { code } from './receipt.js'

/**
 * Limits that make an exchange fit into one frame: requests per exchange, confirmations per request, and list lengths.
 */
export const MAX_ERASURES = { requests: 32, confirmations: 16, onward: 16, through: 16 }

const statement = { by: identity, key_id: keyId, location: place, at: exactTime, signature }
const name = z.string().min(1).max(255)
const gateways = z.array(identity).max(MAX_ERASURES.onward)

export const erasureRequestSchema = z.strictObject({
  digest: hash,
  message_id: name,
  topic: name,
  /** These narrow the request to an envelope that has this origin, and that has passed through these gateways. */
  origin: identity.optional(),
  through: z.array(identity).max(MAX_ERASURES.through).optional(),
  to: identity,
  ...statement,
})

export const confirmationSchema = z.strictObject({
  digest: hash,
  /** From this time the signer has stored none of the envelope's content, and refuses the envelope if it arrives. */
  erased_at: exactTime,
  /** All gateways downstream of the signer, grouped by their answer so far. */
  onward: z.strictObject({ confirmed: gateways, pending: gateways, unable: gateways }),
  ...statement,
})

/**
 * The answer to one request. `code` means that the gateway will not confirm. Otherwise its own confirmation comes
 * first, followed by those that it received from downstream.
 */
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

/**
 * What a hub is told of an erasure. `origin` is present only if another publisher's envelope may have the same digest.
 */
export type ErasureNotice = Pick<ErasureRequest, 'digest' | 'message_id' | 'topic' | 'origin'>
