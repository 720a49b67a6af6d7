import type { Key } from './trust.js'

/**
 * A party's signed statement that it had seen a signature by the time `at`: a later stamp, a receipt or a ledger entry.
 */
export interface Witness {
  key: Pick<Key, 'owner' | 'revokedAt'>
  at: number
}

/**
 * The witness rule. A thief can backdate whatever a stolen key signs, but cannot backdate another party's records. So a
 * revoked key's signature stays valid if another party, whose key is not revoked, had it before the revocation.
 */
export function isWitness({ key, at }: Witness, revoked: Pick<Key, 'owner' | 'revokedAt'>): boolean {
  return key.owner !== revoked.owner && key.revokedAt === undefined && isBeforeRevocation(at, revoked)
}

export function isBeforeRevocation(at: number, key: Pick<Key, 'revokedAt'>): boolean {
  return at < (key.revokedAt ?? Number.POSITIVE_INFINITY)
}
