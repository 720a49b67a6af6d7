// A checkpoint has no date. This file bounds its date from the records of the parties that cosigned or stored it.
import { SKEW_MS } from '../../base/time.js'
import { isBeforeRevocation } from '../../chain/witness.js'
import { lastIn, type Origin } from '../../evidence/checkpoint.js'
import { timeInWords } from '../period.js'
import type { RootClaim } from '../read/claims.js'
import type { Evidence } from '../read/evidence.js'

export interface ObservedCheckpoint extends RootClaim, Origin {
  /** The last entry that it covers. */
  last: number
  /** The latest time at which it can have been signed, by its gateway's clock. Infinite if nothing dates it. */
  signedBy: number
  /** A time at which the gateway was still showing it to witnesses, by the same clock. Absent without a cosignature. */
  currentAt?: number
  /** The other party that those two times come from. Absent if the gateway's own export has the checkpoint. */
  datedBy?: string
  /** Whether its key is revoked and nobody had it before that, so that a thief may have signed it. */
  isDisowned: boolean
  /** Describes the checkpoint and its place in the input, for messages. */
  words: string
  /** That place alone. */
  where: string
}

export function observedOf(claim: RootClaim, origin: Origin, evidence: Evidence): ObservedCheckpoint {
  const { source, cosignings, heldAt = Number.POSITIVE_INFINITY } = claim
  const holder = evidence.parts[claim.part]?.export?.signed
  const isOwn = holder?.head.by === origin.gateway
  const [cosigning] = cosignings.filter(({ isVouched }) => isVouched).sort((a, b) => a.at - b.at)
  const keptAt = holder && !isOwn && holder.key.revokedAt === undefined ? heldAt : Number.POSITIVE_INFINITY
  const seenAt = Math.min(cosigning?.at ?? keptAt, keptAt)

  const where = `${evidence.fileOf(claim)}:${claim.line}`
  const cosigned = cosigning ? `, cosigned by ${cosigning.by} on ${timeInWords(cosigning.at)}` : ''
  return {
    ...claim,
    ...origin,
    last: lastIn({ first: origin.first, size: claim.size }),
    signedBy: Math.min(seenAt + SKEW_MS, isOwn ? heldAt : Number.POSITIVE_INFINITY),
    currentAt: cosigning && cosigning.at - SKEW_MS,
    datedBy: isOwn ? undefined : (cosigning?.by ?? holder?.head.by),
    isDisowned: claim.revokedAt !== undefined && !isOwn && !isBeforeRevocation(seenAt, claim),
    where,
    words: source === 'frontier' ? `the tree with which ${where} opens` : `its checkpoint in ${where}${cosigned}`,
  }
}
