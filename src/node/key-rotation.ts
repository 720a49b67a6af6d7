// Rotates and revokes the keys on a card. The caller applies the change.

import { Refusal } from '../base/refusal.js'
import { isoTime, SKEW_MS } from '../base/time.js'
import { hasAgeKey } from '../chain/card-update.js'
import { type Card, type CardKey, cardKeyId } from '../chain/cards.js'
import { isRoot } from '../chain/roots.js'
import { isCurrent } from '../chain/trust.js'
import { peerNamed, type Setup } from '../config/setup.js'
import { isPostQuantum } from '../envelope/age.js'
import type { Folder } from './folder.js'
import type { KeyChange, NewKey } from './key-change.js'

export interface RotateOptions {
  id?: string
  location?: string
  postQuantum?: boolean
  /** From the gateway's status. A signature that is dated after its key's end would never verify. */
  postdatedTo?: string
}

/** Adds a key that takes over at `at`, and gives the older keys an end. */
export async function rotateKey(change: KeyChange, card: Card, at: number, flags: RotateOptions): Promise<NewKey> {
  const location = flags.location ?? (card.keys.findLast((key) => !isRoot(key)) as CardKey).location
  const fresh = await successor(change, card, location, at, flags)
  const end = endOfOldKeys(at, flags.postdatedTo)
  const retired = card.keys.map((old) =>
    old.not_after && Date.parse(old.not_after) <= end ? old : { ...old, not_after: isoTime(end) },
  )
  change.putCard({ ...card, keys: [...retired, fresh.entry] })
  return fresh
}

/** They last a little longer: a gateway learns of the switch after a moment, and a partner's clock may be ahead. */
export function endOfOldKeys(switchAt: number, postdatedTo?: string): number {
  return Math.max(switchAt, postdatedTo ? Date.parse(postdatedTo) : 0) + SKEW_MS
}

/** Revokes a key as of `at`. If that leaves the folder's own card without a lasting key, adds one and returns it. */
export async function revokeKey(
  change: KeyChange,
  { id, trust }: Pick<Setup, 'id' | 'trust'>,
  card: Card,
  keyId: string,
  { at, now }: { at: number; now: number },
): Promise<NewKey | undefined> {
  const key = card.keys.find((each) => cardKeyId(each) === keyId) as CardKey
  const revoked_at = isoTime(Math.min(at, key.revoked_at ? Date.parse(key.revoked_at) : at))
  const keys = card.keys.map((each) => (cardKeyId(each) === keyId ? { ...each, revoked_at } : each))
  // A key with an end date cannot be the successor. The new key starts no earlier than the revoked key would have.
  const others = trust.liveKeys(id, now).filter((other) => other.id !== keyId)
  const isCovered =
    others.some((other) => isCurrent(other, now)) && others.some((other) => other.notAfter === Number.POSITIVE_INFINITY)
  const fresh =
    card.id === id && !isCovered
      ? await successor(change, card, key.location, Math.max(now, Date.parse(key.not_before)))
      : undefined
  change.putCard({ ...card, keys: fresh ? [...keys, fresh.entry] : keys })
  return fresh
}

export function cardToRotate(folder: Folder, flags: RotateOptions): Card {
  const setup = folder.isHub() ? undefined : folder.setup()
  const { id } = setup ?? folder.hub()
  const isOurs = !flags.id || flags.id === id || (setup && peerNamed(setup, flags.id).vouched)
  const card = isOurs ? folder.trust().card(flags.id ?? id) : undefined
  if (!card)
    throw new Refusal('invalid-field', `${flags.id} is not a signing hub of ours. Only its owner can rotate its key.`)
  if (setup && (hasAgeKey(card) || flags.postQuantum))
    throw new Refusal(
      'invalid-field',
      "No gateway may hold the keys of a hub that reads sealed envelopes. Run this in the hub's own folder.",
    )
  return card
}

/** Makes the card's next key. In a hub's folder, it also makes an age key. */
async function successor(
  change: KeyChange,
  { id, keys }: Card,
  location: string,
  from: number,
  { postQuantum = isPostQuantum(keys.at(-1)?.age_recipient ?? '') } = {},
): Promise<NewKey> {
  const key = change.newKey(id, location, from)
  return change.folder.isHub() ? change.withAgeKey(key, postQuantum) : key
}
