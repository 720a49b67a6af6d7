// An organisation's signed request to erase everything about one of its data subjects. It holds only a salted hash of
// the id, so it can go into ledgers and proofs. The id and the salt travel beside it, and are stored only encrypted.

import * as z from 'zod'
import { sha256 } from '#primitives'
import { canonical } from '../base/json.js'
import { Refusal } from '../base/refusal.js'
import { exactTime, hash } from '../chain/schema.js'
import type { Signer } from '../chain/signer.js'
import type { Trust } from '../chain/trust.js'
import {
  comparableSubject,
  MAX_SUBJECT_LENGTH,
  subjectOrganisationOf,
  vouchesForOrganisation,
} from '../envelope/data-subjects.js'
import { signStatement, statementFields } from './statement.js'

export const subjectRequestSchema = z.strictObject({
  /** The request id. */
  digest: hash,
  /** The request covers what was published up to this time. */
  until: exactTime,
  ...statementFields,
})

/** The id and the salt, which show whom a request is about. */
export const disclosureSchema = z.strictObject({
  data_subject: z
    .string()
    .max(MAX_SUBJECT_LENGTH)
    .regex(/^[^:]+:./s),
  salt: z.string().regex(/^[0-9a-f]{32}$/),
})

export type SubjectRequest = z.output<typeof subjectRequestSchema>
export type Disclosure = z.output<typeof disclosureSchema>

export function requestIdOf({ by, until }: Pick<SubjectRequest, 'by' | 'until'>, disclosure: Disclosure): string {
  return sha256(
    canonical({ by, data_subject: comparableSubject(disclosure.data_subject), salt: disclosure.salt, until }),
  )
}

export function signSubjectRequest(
  { digest, until }: Pick<SubjectRequest, 'digest' | 'until'>,
  signer: Signer,
  now: number,
): SubjectRequest {
  return signStatement('erasure', { digest, until }, signer, now)
}

/** Throws unless the request is about this data subject, and its signer may erase that person. It checks no signature. */
export function checkDisclosure(request: SubjectRequest, disclosure: Disclosure, trust: Trust): void {
  if (requestIdOf(request, disclosure) !== request.digest)
    throw new Refusal('erasure-invalid', 'The request is not about the data subject that is given with it.')
  requireRight(request.by, disclosure.data_subject, trust)
}

/**
 * Only a gateway of the organisation that names a person may erase what is about that person. An organisation without
 * a gateway of its own is represented by the gateway that vouches for its hubs.
 */
export function requireRight(gateway: string, subject: string, trust: Trust): void {
  // Every spelling that has the same hash must have the same owner.
  const organisation = (comparableSubject(subject).split(':')[0] as string).toLowerCase()
  const isItsOwn = (id: string): boolean => subjectOrganisationOf(id) === organisation && trust.isGatewayCard(id)
  const vouches = vouchesForOrganisation(gateway, organisation, trust)
  if (isItsOwn(gateway) || (vouches && !trust.cards.some(({ id }) => isItsOwn(id)))) return
  throw new Refusal(
    'not-your-subject',
    `Only the organisation before the id's first colon may erase this data subject, and ${gateway} is not its gateway. Ask that organisation to erase it.`,
  )
}
