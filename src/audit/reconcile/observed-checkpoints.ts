// A checkpoint has no date. When it existed is shown only by those who cosigned or kept it.
import { SKEW_MS } from '../../base/time.js'
import { isBeforeRevocation } from '../../chain/witness.js'
import { lastIn, type Origin } from '../../evidence/checkpoint.js'
import { timeInWords } from '../period.js'
import type { RootClaim } from '../read/claims.js'
import type { Evidence } from '../read/evidence.js'

export interface ObservedCheckpoint extends RootClaim, Origin {
  /** The last entry that it covers. */
  last: number
  /** By its gateway's clock, it had been signed by this time, which is infinite if nothing dates it. */
  signedBy: number
  /** By that clock, it was still being shown to witnesses at this time, if any has dated it. */
  currentAt?: number
  /** The other party on whose word those two times rest, unless its own gateway has put them on record. */
  datedBy?: string
  /** Whether its key is revoked and nobody had it before that, so that a thief may have signed it. */
  isDisowned: boolean
  /** Names it, and where it is. */
  words: string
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
    words: source === 'frontier' ? `the tree with which ${where} opens` : `its checkpoint in ${where}${cosigned}`,
  }
}
