// How a newer card changes a known one. The rules are the same for a file and for a signed version.
import { Refusal } from '../base/refusal.js'
import { isoTime } from '../base/time.js'
import { type Card, type CardKey, cardKeyId } from './cards.js'
import { matchesIdentity, overlaps } from './identity.js'
import { isRoot } from './roots.js'

/** An older or incomplete file must not bring back a revoked or retired key, or invalidate what a key has signed. */
export function updatedCard(old: Card | undefined, card: Card, now: number): Card {
  const kept = (old?.keys ?? []).map((key) => {
    const update = card.keys.find(({ public_key }) => public_key === key.public_key) ?? key
    if (update.location !== key.location && !isRoot(key))
      throw new Refusal(
        'location-mismatch',
        `The file moves key ${cardKeyId(key)} from ${key.location} to ${update.location}. A move needs a new key.`,
      )
    const { age_recipient = update.age_recipient } = key
    if ((update.age_recipient ?? age_recipient) !== age_recipient)
      throw new Refusal(
        'invalid-key',
        `The file changes the age key on key ${cardKeyId(key)} of ${card.id}, which would let another read what is sealed for it. A new age key needs a new key: ask its owner to run \`stampgate key rotate\`.`,
      )
    return { ...withEnds(key, update, now), age_recipient, ...myelinMembers(old as Card, key, card, update) }
  })
  return {
    ...card,
    keys: [...kept, ...card.keys.filter((key) => !kept.some(({ public_key }) => public_key === key.public_key))],
  }
}

/** Updates only the expiry and revocation dates of the known keys, and ignores the rest of the newer card. */
export function onlyEnds(known: Card, card: Card): Card {
  const keys = known.keys.map((key) =>
    withEnds(key, card.keys.find(({ public_key }) => public_key === key.public_key) ?? key, 0),
  )
  return { ...known, keys }
}

/** A known key keeps its start. Its end may move earlier, but not into the past. Only a revocation can be backdated. */
function withEnds(key: CardKey, update: CardKey, now: number): CardKey {
  const earliest = (a?: string, b?: string): string | undefined =>
    a && b ? (Date.parse(a) < Date.parse(b) ? a : b) : (a ?? b)
  const end = update.not_after && Date.parse(update.not_after) < now ? isoTime(now) : update.not_after
  return { ...key, not_after: earliest(key.not_after, end), revoked_at: earliest(key.revoked_at, update.revoked_at) }
}

/** Under another profile or principal, a known key's Myelin stamps would no longer verify. */
function myelinMembers(old: Card, key: CardKey, card: Card, update: CardKey): Partial<CardKey> {
  const profile = key.myelin_profile ?? old.myelin_profile ?? 'v0.8'
  return {
    myelin_profile: key.myelin_profile ?? (profile === (card.myelin_profile ?? 'v0.8') ? undefined : profile),
    myelin_principal: key.myelin_principal ?? old.myelin_principal ?? update.myelin_principal,
  }
}

export function vouching(card: Card, patterns: string[]): Card {
  return { ...card, vouches_for: patterns.length > 0 ? patterns : undefined }
}

/** The intersection of two lists of patterns. When two patterns overlap, one always contains the other. */
export function within(asked: string[] | undefined, allowed: string[]): string[] {
  const narrower = (a: string, b: string): string =>
    matchesIdentity([b], a) && (a.length >= b.length || !a.endsWith('*')) ? a : b
  return [...new Set((asked ?? []).flatMap((a) => allowed.filter((b) => overlaps(a, b)).map((b) => narrower(a, b))))]
}

export function hasAgeKey({ keys }: Card): boolean {
  return keys.some((key) => key.age_recipient)
}
