import { canonical, type JsonObject } from '../base/json.js'
import { attempt, Refusal } from '../base/refusal.js'
import type { Hop } from '../chain/chain.js'
import { parseWith } from '../chain/schema.js'
import type { Key, Trust } from '../chain/trust.js'
import { type Verdict, verifyChain } from '../chain/verify.js'
import { isWitness, type Witness } from '../chain/witness.js'
import type { Trail } from '../envelope/message.js'
import { outsideResidency } from '../sovereignty/decide.js'
import type { Checkpoint } from './checkpoint.js'
import { hashOfEntry } from './entry.js'
import type { Confirmation } from './erasure.js'
import { type Proof, proofSchema } from './export.js'
import { isIncluded } from './merkle.js'
import type { Receipt } from './receipt.js'
import { checkUnrevoked } from './statement.js'

/**
 * Parses a proof. An entry's hash covers the entry as written, so it is checked on the raw value and not the parsed
 * one.
 */
export function readProof(record: JsonObject): Proof {
  const proof = parseWith(proofSchema, record)
  const { entry } = (record.inclusion ?? {}) as { entry?: JsonObject }
  if (entry && hashOfEntry(entry) !== entry.hash) throw notIncluded('does not match its hash')
  return proof
}

/**
 * Verifies a proof's chain. If there is a receipt, the next holder must have signed it for this exact chain.
 * `cosigners` are the witnesses that cosigned a checkpoint covering the chain.
 */
export function verifyProof(
  trail: Trail,
  receipt: Receipt | undefined,
  trust: Trust,
  cosigners: Witness[] = [],
): Omit<Verdict, 'onlyLate'> {
  const issuer = receipt && attempt(() => checkAnswers(trail, receipt, trust))
  if (issuer instanceof Refusal) return { authentic: false, fault: issuer, keys: [] }
  const witnesses = issuer ? [{ key: issuer, at: Date.parse(receipt.at) }, ...cosigners] : cosigners
  const { authentic, fault, keys } = verifyChain(trail, trust, {
    isWitnessedElsewhere: (key) => witnesses.some((witness) => isWitness(witness, key)),
  })
  return { authentic, keys, fault: fault ?? (receipt && outsideResidency(trail.policy, receipt.location)) }
}

/** Throws unless the entry is a leaf under the checkpoint, and is that gateway's record of this exact chain. */
export function checkInclusion(proof: Proof, { hops }: Trail, checkpoint: Checkpoint): void {
  const { entry, index, hashes } = proof.inclusion as NonNullable<Proof['inclusion']>
  if (entry.type !== 'admitted' && entry.type !== 'restamped' && entry.type !== 'refused')
    throw notIncluded('records no envelope')
  const describe = (
    { format, digest, header }: Partial<Pick<Proof, 'format' | 'digest' | 'header'>>,
    chain: unknown,
  ): string => canonical({ format, digest, header, chain } as JsonObject)
  const hasChain = (chain: unknown): boolean => describe(entry, chain) === describe(proof, proof.signed_by)
  const { signed_by = [] } = entry
  const releases = entry.type === 'refused' ? [] : entry.releases
  const last: Partial<Hop> = hops.at(-1) ?? {}
  // Not every format's stamp names its recipient.
  const isOwn = hasChain(signed_by)
    ? checkpoint.gateway === (last.to ?? checkpoint.gateway) || entry.type === 'refused'
    : checkpoint.gateway === last.identity && releases.some(({ stamp }) => hasChain([...signed_by, stamp]))
  if (!isOwn) throw notIncluded(`is not the record that ${checkpoint.gateway} has of this envelope and these stamps`)
  if (entry.seq !== checkpoint.first + index || !isIncluded(entry.hash, index, checkpoint, hashes))
    throw notIncluded('is not under its checkpoint')
}

function notIncluded(problem: string): Refusal {
  return new Refusal('inclusion-invalid', `The ledger entry in the proof ${problem}. Get the proof again.`)
}

/**
 * Throws unless each confirmation is genuine, is for this envelope, and is by the recipient or a gateway that it names.
 */
export function checkConfirmations({ digest, hops }: Trail, confirmations: Confirmation[], trust: Trust): void {
  const [own] = confirmations
  for (const each of confirmations) {
    checkUnrevoked('confirmation', each, trust)
    const isHolder = each === own ? each.by === (hops.at(-1)?.to ?? each.by) : own?.onward.confirmed.includes(each.by)
    if (each.digest !== digest || !isHolder)
      throw new Refusal(
        'confirmation-invalid',
        `The confirmation of ${each.by} does not match this envelope and the path that it took. Get the proof again.`,
      )
  }
}

/** Returns the key that signed the receipt. */
function checkAnswers({ digest, hops }: Trail, receipt: Receipt, trust: Trust): Key {
  const key = checkUnrevoked('receipt', receipt, trust)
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
