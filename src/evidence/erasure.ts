// A gateway's signed request that the next holder erase an envelope, and that holder's signed confirmation.

import * as z from 'zod'
import { exactTime, hash, identity, listOf } from '../chain/schema.js'
import { code } from './receipt.js'
import { statementFields } from './statement.js'
import { disclosureSchema, subjectRequestSchema } from './subject-request.js'

/** Requests per exchange, confirmations per request, list lengths, and the size of the answers that fit into one frame. */
export const MAX_ERASURES = { requests: 32, confirmations: 100, onward: 100, through: 16, answerBytes: 480_000 }

/** Release 0.2.0 refuses an answer with more confirmations than this, and a confirmation with a longer list. */
export const SHORT_LIST = 16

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
  ...statementFields,
})

/** A request to erase a data subject, as one gateway passes it to the next. */
const passedSubjectRequest = z.object({
  subject_request: subjectRequestSchema,
  ...disclosureSchema.shape,
  /** When the oldest data about the person that the two gateways have exchanged was published. */
  since: exactTime.optional(),
})

export const anyErasureRequest = z.union([erasureRequestSchema, passedSubjectRequest])

export const confirmationSchema = z.strictObject({
  digest: hash,
  /** The digest is the id of a request to erase a data subject, and all that the request covers has been erased. */
  of_subject: z.literal(true).optional(),
  /** From this time the signer has stored none of the envelope's content, and refuses the envelope if it arrives. */
  erased_at: exactTime,
  /** All gateways downstream of the signer, grouped by their answer so far. */
  onward: z.strictObject({ confirmed: gateways, pending: gateways, unable: gateways }),
  ...statementFields,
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
  requests: listOf(anyErasureRequest).refine((all) => all.length <= MAX_ERASURES.requests, 'are too many.'),
})
export const erasureAnswers = z.object({ answers: listOf(answer) })

/** The first confirmation is by the gateway that made the proof. */
export const subjectProofSchema = z.strictObject({
  type: z.literal('subject-proof'),
  request: subjectRequestSchema,
  confirmations: z.array(confirmationSchema).min(1),
  disclosure: disclosureSchema.optional(),
})

export type SubjectProof = z.output<typeof subjectProofSchema>
export type PassedSubjectRequest = z.output<typeof passedSubjectRequest>
export type AnyErasureRequest = z.output<typeof anyErasureRequest>
export type ErasureRequest = z.output<typeof erasureRequestSchema>
export type Confirmation = z.output<typeof confirmationSchema>
export type ErasureAnswer = z.output<typeof answer>

/**
 * What a hub is told of an erasure. `origin` is present only if another publisher's envelope may have the same digest.
 */
export const erasureNotice = z.object({
  digest: z.string(),
  message_id: z.string(),
  topic: z.string(),
  origin: z.string().optional(),
})

/** What a hub is told when a data subject has been erased. */
export const subjectNotice = z.object({
  type: z.literal('erased-subject'),
  data_subject: z.string(),
  request_id: z.string(),
  /** Data that was published later is not covered. */
  published_until: z.string(),
})

export type ErasureNotice = z.output<typeof erasureNotice>
export type SubjectNotice = z.output<typeof subjectNotice>
export type HubNotice = ErasureNotice | SubjectNotice

export function hasLongList({ onward }: Confirmation): boolean {
  return Object.values(onward).some((gateways) => gateways.length > SHORT_LIST)
}

/** What an answer to the notice must name. */
export function referenceOf(notice: HubNotice): Pick<ErasureAnswer, 'digest' | 'origin'> {
  return 'type' in notice ? { digest: notice.request_id } : { digest: notice.digest, origin: notice.origin }
}
