// A root key signs versions of a gateway's cards, and nothing else. Its card lists it as a key that ended in 1970. So
// every release can read the card, and none accepts a stamp by that key.
import type { Place } from '../sovereignty/places.js'
import type { Card, CardKey } from './cards.js'

const NEVER = '1970-01-01T00:00:00.000Z'

export function rootEntry(public_key: string, location: Place): CardKey {
  return { public_key, location, not_before: NEVER, not_after: NEVER }
}

export function isRoot({ not_after }: CardKey): boolean {
  return not_after === NEVER
}

/** The public key of the card's root. A root that has been replaced stays on the card, revoked. */
export function rootOf(card: Card | undefined): string | undefined {
  return card?.keys.findLast((key) => isRoot(key) && !key.revoked_at)?.public_key
}
