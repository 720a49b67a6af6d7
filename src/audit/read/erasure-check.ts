// Verifies the signed requests and confirmations of an erasure. Reconciliation later checks who was entitled to ask,
// and what each gateway then did.
import { attempt, Refusal } from '../../base/refusal.js'
import { organisationName } from '../../chain/vouching.js'
import type { EntryOf } from '../../evidence/entry.js'
import type { Confirmation } from '../../evidence/erasure.js'
import { checkStatement, type Statement } from '../../evidence/statement.js'
import { peerIn, type Terms } from '../../terms/terms.js'
import type { Verdict } from '../finding.js'
import type { EntryContext, Evidence } from './evidence.js'
import type { Ask, Recorded, SignatureInfo } from './facts.js'

/**
 * The entry is filed even if its request is invalid. Otherwise a missing card would also be reported as an erasure that
 * nobody asked for.
 */
export function checkAsk(entry: EntryOf<'erasure-asked'>, context: EntryContext): Verdict {
  const { request, again, forgotten, operator } = entry
  const checked = attempt(() => checkRequest(entry, context))
  const [fault, signing] = checked instanceof Refusal ? [checked] : [undefined, checked]
  const through = request?.through
  context.evidence.addFact({
    ...askOf(entry, context),
    again,
    forgotten,
    operator,
    through,
    hasRequest: Boolean(request),
    signing,
  })
  return { authentic: !fault, fault }
}

export function askOf(
  entry: Pick<EntryOf<'erasure-asked'>, 'digest' | 'origin' | 'by' | 'passed_to' | 'subject_request'>,
  { recorded, terms }: EntryContext,
): Ask {
  const { digest, origin, passed_to: passedTo, subject_request } = entry
  const { by } = subject_request ?? entry
  const isByGateway = Boolean(terms && peerIn(terms, by)?.gateway)
  const isAtOrigin = terms && isPublishedAt(recorded.gateway, terms, origin)
  return {
    type: 'erasure-asked',
    ...recorded,
    digest,
    origin,
    by,
    passedTo,
    isByGateway,
    isAtOrigin,
    hasRequest: false,
    forSubject: subject_request && (subject_request.digest === digest ? 'request' : 'envelope'),
  }
}

/** Whether the envelope was published at this gateway. That is always so if no route comes from another gateway. */
function isPublishedAt(gateway: string, terms: Terms, origin?: string): boolean | undefined {
  if (!terms.routes.some(({ from }) => peerIn(terms, from)?.gateway)) return true
  if (origin === undefined) return undefined
  return peerIn(terms, origin)?.gateway === false || organisationName(origin) === organisationName(gateway)
}

/** Throws unless the confirmation's signature is valid. */
export function fileConfirmation(
  confirmation: Confirmation,
  from: string,
  recorded: Recorded,
  evidence: Evidence,
): void {
  const { digest, by, onward, of_subject } = confirmation
  const signing = verifySignature('confirmation', confirmation, evidence)
  const erasedAt = Date.parse(confirmation.erased_at)
  evidence.addFact({ type: 'erasure-confirmed', ...recorded, digest, by, onward, of_subject, from, erasedAt, signing })
}

function checkRequest(entry: EntryOf<'erasure-asked'>, context: EntryContext): SignatureInfo | undefined {
  const { digest, by, request, subject_request } = entry
  const ofSubject = subject_request && verifySignature('erasure', subject_request, context.evidence)
  // The signer of a request to erase a data subject need not have had each envelope that it covers.
  if (!request) return subject_request?.digest === digest ? ofSubject : undefined
  const { gateway } = context.recorded
  const signing = verifySignature('erasure', request, context.evidence)
  if (request.digest === digest && request.by === by && (!gateway || request.to === gateway)) return signing
  throw new Refusal(
    'erasure-invalid',
    `The signed request does not match its entry, which says that ${by} asked this gateway to erase this envelope. Ask the gateway's operator where it came from.`,
  )
}

function verifySignature(kind: 'erasure' | 'confirmation', statement: Statement, evidence: Evidence): SignatureInfo {
  evidence.noteKeys([checkStatement(kind, statement, evidence.trust)])
  return { keyId: statement.key_id, at: Date.parse(statement.at) }
}
