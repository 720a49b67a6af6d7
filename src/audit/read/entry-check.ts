// Runs the checks that need only one ledger entry, and files the entry's facts for reconciliation.

import { attempt, Refusal } from '../../base/refusal.js'
import { isSignedBy, titleOf } from '../../chain/document.js'
import { placeAt } from '../../chain/whereabouts.js'
import { readTrail } from '../../envelope/decode.js'
import type { Entry, EntryOf } from '../../evidence/entry.js'
import { checkStatement } from '../../evidence/statement.js'
import { peerIn } from '../../terms/terms.js'
import type { Reason, Verdict } from '../finding.js'
import { bucketOf } from '../spill.js'
import { checkCosigned, checkDiverged, checkWitnessed } from './checkpoint-check.js'
import { checkAdmission, checkRefusal } from './decision-check.js'
import type { ReadAhead } from './entry-chains.js'
import { checkAsk, fileConfirmation } from './erasure-check.js'
import type { EntryContext, Evidence } from './evidence.js'
import { fileOperatorAction } from './operator-actions.js'
import { falsePlace, locationIn } from './places.js'

const PASSED: Verdict = { authentic: true }

export function checkEntry(entry: Entry, context: EntryContext, ahead: ReadAhead): Verdict {
  fileOperatorAction(entry, context)
  const verdict = attempt(() => checkByType(entry, context, ahead))
  return verdict instanceof Refusal ? { authentic: false, fault: verdict } : verdict
}

function checkByType(entry: Entry, context: EntryContext, ahead: ReadAhead): Verdict {
  const { evidence, recorded } = context
  switch (entry.type) {
    case 'admitted':
    case 'restamped':
      return checkAdmission(entry, context, ahead)
    case 'refused': {
      const { format, digest, header, signed_by } = entry
      return format && digest && signed_by
        ? checkRefusal(entry, readTrail({ format, digest, header }, signed_by), context)
        : noteUnnamedRefusals(entry.from, { [entry.code]: 1 }, context)
    }
    case 'refused-many':
      return noteUnnamedRefusals(entry.from, entry.codes, context)
    case 'receipt':
      return checkReceipt(entry, context)
    case 'terms':
      return { authentic: true, fault: checkTerms(entry, evidence) }
    case 'erased':
      for (const each of entry.envelopes) evidence.addFact({ type: 'erased', ...recorded, ...each })
      return PASSED
    case 'kept':
      for (const digest of entry.digests)
        evidence.addFact({ type: 'kept', ...recorded, digest, hasEnded: entry.ended === true })
      return PASSED
    case 'fetched':
      evidence.addFact({ type: 'fetched', ...recorded, digest: entry.digest, to: entry.to })
      return PASSED
    case 'clock-reset': {
      const by =
        entry.confirmed_by === recorded.gateway ? 'its operator or its own clock' : `the time at ${entry.confirmed_by}`
      const message = `${recorded.gateway} set its ledger's time back to ${entry.at}, and says that ${by} confirmed it.`
      return { authentic: true, notice: { code: 'clock-reset', message } }
    }
    case 'cosigned':
      return checkCosigned(entry, context)
    case 'witnessed':
      return checkWitnessed(entry, context)
    case 'diverged':
      return checkDiverged(entry, context)
    case 'erasure-asked':
      return checkAsk(entry, context)
    case 'erasure-confirmed':
      fileConfirmation(entry.confirmation, entry.from, recorded, evidence)
      return PASSED
    case 'erasure-told':
    case 'erasure-unconfirmed': {
      const { type, digest, origin, to } = entry
      evidence.addFact({ type, ...recorded, digest, origin, to, code: 'code' in entry ? entry.code : undefined })
      return PASSED
    }
    case 'call-failed': {
      const { digest: request, code, by, leg, stage, to } = entry
      evidence.addCallFact({ role: 'failure', ...recorded, request, failure: { code, by, leg, stage, to } })
      return PASSED
    }
    case 'streamed': {
      const { digest: request, pieces, bytes } = entry
      evidence.addCallFact({ role: 'stream', ...recorded, request, size: { pieces, bytes } })
      return PASSED
    }
    case 'document-forked':
      return checkFork(entry)
    case 'document':
    case 'restored':
    case 'pruned':
    case 'exported':
    case 'clock-confirmed':
    case 'queue-deleted':
      return PASSED
    default:
      return checkSettlement(entry, context)
  }
}

/** A fork is only a notice. The gateway that recorded it did no wrong, and the signer has no ledger here. */
function checkFork({ held, shown }: EntryOf<'document-forked'>): Verdict {
  const isProven =
    held.sha256 !== shown.sha256 && [held, shown].every((head) => head.id === held.id && isSignedBy(head, held.root))
  if (!isProven)
    throw new Refusal('document-invalid', 'The two versions are not both signed by one root. Ask the gateway why.')
  const message = `${titleOf(shown)} contradicts a version ${held.version} that the same root signed.`
  return { authentic: true, notice: { code: 'document-forked', message } }
}

/** Compares each peer's location in the terms with its card. The terms may be an entry, or be in an opening line. */
export function checkTerms({ terms, at }: EntryOf<'terms'>, evidence: Evidence): Reason | undefined {
  for (const { id, gateway } of terms.peers) if (gateway) evidence.gateways.add(id)
  return terms.peers
    .map(({ id, location }) => falsePlace({ peer: id, stated: location, at: Date.parse(at) }, evidence.trust))
    .find(Boolean)
}

function noteUnnamedRefusals(from: string, codes: Record<string, number>, context: EntryContext): Verdict {
  const { evidence, recorded } = context
  const place = placeAt(evidence.trust.keys(recorded.gateway), recorded.at)
  for (const [code, count] of Object.entries(codes))
    evidence.unnamedRefusals.add(recorded, { ...recorded, from, place, code, count })
  return PASSED
}

function checkReceipt({ receipt }: EntryOf<'receipt'>, { evidence, recorded }: EntryContext): Verdict {
  const { by: issuer, key_id: keyId, from, location, ledger_head: head, entries } = receipt
  evidence.noteKeys([checkStatement('receipt', receipt, evidence.trust)])
  if (recorded.gateway && (from !== recorded.gateway || issuer === from))
    throw new Refusal(
      'receipt-invalid',
      `The receipt is by ${issuer} for ${from}, and not by a partner for this gateway. Ask the gateway's operator where it came from.`,
    )
  evidence.gateways.add(issuer)

  const issued = { ...recorded, issuer, keyId, issuedAt: Date.parse(receipt.at) }
  evidence.receipts.add(bucketOf(head), {
    ...issued,
    head,
    accepts: entries.some(({ status }) => status === 'accepted'),
  })
  for (const { digest, status, code, last_signature: signature } of entries)
    if (digest) evidence.addFact({ type: 'answer', ...issued, digest, location, status, code, signature })
  return PASSED
}

function checkSettlement(entry: Extract<Entry, { to: string; digests: string[] }>, context: EntryContext): Verdict {
  if ('in_queue' in entry) return PASSED
  const { evidence, recorded, terms } = context
  const { type, to } = entry
  const [code, location] = ['code' in entry ? entry.code : undefined, locationIn(terms, to)]
  const operator = 'operator' in entry ? entry.operator : undefined
  for (const digest of entry.digests) evidence.addFact({ type, ...recorded, digest, to, code, location, operator })
  if (entry.type !== 'delivered' || entry.via !== 'socket' || !terms || !peerIn(terms, to)?.gateway) return PASSED
  const message = `The entry records a delivery to ${to} without a receipt, but the terms say that ${to} is a gateway, which always gives one. Ask the sender why.`
  return { authentic: true, fault: { code: 'receipt-missing', message } }
}
