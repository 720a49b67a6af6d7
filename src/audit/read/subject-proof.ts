// Checks the proof that a data subject has been erased: the signed request, and each gateway's confirmation.

import { attempt, Refusal } from '../../base/refusal.js'
import type { SubjectProof } from '../../evidence/erasure.js'
import { checkUnrevoked } from '../../evidence/statement.js'
import { checkDisclosure } from '../../evidence/subject-request.js'
import type { Verdict } from '../finding.js'
import type { Evidence } from './evidence.js'

export function checkSubjectProof(proof: SubjectProof, evidence: Evidence): Verdict {
  const fault = attempt(() => checkSignatures(proof, evidence))
  if (fault instanceof Refusal) return { authentic: false, fault }
  const { request, confirmations, disclosure } = proof
  // The requester must confirm with its own signature, and so must every gateway that a confirmation names.
  const named = [request.by, ...confirmations.flatMap(({ onward }) => Object.values(onward).flat())]
  const unconfirmed = [...new Set(named)].filter((gateway) => !confirmations.some(({ by }) => by === gateway))
  const message = `The proof has no confirmation by ${unconfirmed.join(', ')}. \`stampgate trace ${request.digest}\` says why.`
  return {
    authentic: true,
    shortfall: unconfirmed.length > 0 ? { code: 'confirmation-missing', message } : undefined,
    subjectErasure: {
      request_id: request.digest,
      by: request.by,
      published_until: request.until,
      data_subject: disclosure?.data_subject,
      confirmations,
    },
  }
}

function checkSignatures({ request, confirmations, disclosure }: SubjectProof, evidence: Evidence): void {
  const { trust } = evidence
  evidence.noteKeys([checkUnrevoked('erasure', request, trust)])
  if (disclosure) checkDisclosure(request, disclosure, trust)
  for (const each of confirmations) {
    evidence.noteKeys([checkUnrevoked('confirmation', each, trust)])
    if (each.digest !== request.digest || !each.of_subject)
      throw new Refusal(
        'confirmation-invalid',
        `The confirmation of ${each.by} is not for this request. Get the proof again.`,
      )
  }
}
