import { attempt, Refusal } from '../base/refusal.js'
import type { Hop } from '../chain/chain.js'
import type { Key, Trust } from '../chain/trust.js'
import { type Verdict, verifyChain } from '../chain/verify.js'
import { isWitness } from '../chain/witness.js'
import type { Trail } from '../envelope/message.js'
import { outsideResidency } from '../sovereignty/decide.js'
import type { Receipt } from './receipt.js'
import { checkStatement } from './statement.js'

/** Verifies a proof's chain, and that its receipt, if it has one, is the next holder's for this very chain. */
export function verifyProof(trail: Trail, receipt: Receipt | undefined, trust: Trust): Omit<Verdict, 'onlyLate'> {
  if (!receipt) return verifyChain(trail, trust)
  const issuer = attempt(() => checkAnswers(trail, receipt, trust))
  if (issuer instanceof Refusal) return { authentic: false, fault: issuer, keys: [] }
  const witness = { key: issuer, at: Date.parse(receipt.at) }
  const { authentic, fault, keys } = verifyChain(trail, trust, {
    isWitnessedElsewhere: (key) => isWitness(witness, key),
  })
  return { authentic, keys, fault: fault ?? outsideResidency(trail.policy, receipt.location) }
}

/** Returns the key that signed the receipt. */
function checkAnswers({ digest, hops }: Trail, receipt: Receipt, trust: Trust): Key {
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
  return key
}
