import { attempt, Refusal } from '../base/refusal.js'
import type { Hop } from '../chain/chain.js'
import type { Trust } from '../chain/trust.js'
import { type Verdict, verifyChain } from '../chain/verify.js'
import type { Trail } from '../envelope/message.js'
import { outsideResidency } from '../sovereignty/decide.js'
import type { Receipt } from './receipt.js'
import { checkStatement } from './statement.js'

/** Verifies a proof's chain, and that its receipt, if it has one, is the next holder's for this very chain. */
export function verifyProof(
  trail: Trail,
  receipt: Receipt | undefined,
  trust: Trust,
): Pick<Verdict, 'authentic' | 'fault'> {
  if (!receipt) return verifyChain(trail, trust)
  const unanswered = attempt(() => checkAnswers(trail, receipt, trust))
  if (unanswered instanceof Refusal) return { authentic: false, fault: unanswered }

  let revoked: Refusal | undefined
  const verdict = verifyChain(trail, trust, {
    unwitnessed(stamp, key) {
      if (key.owner === receipt.by || Date.parse(receipt.at) >= (key.revokedAt as number))
        revoked ??= new Refusal(
          'key-revoked',
          `Stamp ${stamp} uses revoked key ${key.id}, and the receipt is too late to witness it.`,
          { stamp },
        )
    },
  })
  if (verdict.authentic && revoked) return { authentic: false, fault: revoked }
  return { authentic: verdict.authentic, fault: verdict.fault ?? outsideResidency(trail.policy, receipt.location) }
}

function checkAnswers({ digest, hops }: Trail, receipt: Receipt, trust: Trust): void {
  const key = checkStatement('receipt', receipt, trust)
  if (key.revokedAt !== undefined)
    throw new Refusal(
      'key-revoked',
      `The receipt uses revoked key ${key.id}. Check the ledger exports instead, which date it.`,
    )
  const last: Partial<Hop> = hops.at(-1) ?? {}
  const taken = receipt.entries.some(
    (entry) => entry.digest === digest && entry.last_signature === last.signature && entry.status !== 'refused',
  )
  if (!taken || receipt.from !== last.identity || receipt.by !== (last.to ?? receipt.by))
    throw new Refusal(
      'receipt-invalid',
      'The receipt does not accept this envelope from its last holder. Get the proof again.',
    )
}
