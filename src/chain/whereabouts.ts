// Which keys and which location a card gives its owner at a given time.
import type { Place } from '../sovereignty/places.js'
import { isCurrent, isValidAt, type Key } from './trust.js'
import { isBeforeRevocation } from './witness.js'

/** The keys that their owner could sign with at that time. */
export function keysInUse(keys: Key[], at: number): Key[] {
  return keys.filter((key) => isValidAt(key, at) && isBeforeRevocation(at, key))
}

/** The newest key that has become valid. A gateway signs with that key, so that key gives its location. */
export function newestBegun(keys: Key[], at: number): Key | undefined {
  if (keys.length < 2) return keys[0]
  const byAge = keys.toSorted((a, b) => a.notBefore - b.notBefore)
  return byAge.findLast((key) => key.notBefore <= at) ?? byAge[0]
}

export function signingKey(keys: Key[], now: number): Key | undefined {
  return newestBegun(
    keys.filter((key) => isCurrent(key, now)),
    now,
  )
}

/**
 * Where the owner of these keys was. If a backdated revocation leaves no key in use, the revoked key's location counts.
 */
export function placeAt(keys: Key[], at: number): Place | undefined {
  const inUse = keysInUse(keys, at)
  return newestBegun(inUse.length > 0 ? inUse : keys.filter((key) => isValidAt(key, at)), at)?.location
}
