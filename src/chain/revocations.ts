// Keeps revocations separately from cards, so that they survive if a card is replaced by an older version.
import { type Card, type CardKey, cardKeyId } from './cards.js'
import { Trust } from './trust.js'

/** When each key was revoked, by `IDENTITY KEY_ID`. */
export type Revocations = Record<string, string>

export function revocationsOf({ cards }: Trust): Revocations {
  return Object.fromEntries(
    cards.flatMap((card) => card.keys.flatMap((key) => (key.revoked_at ? [[nameOf(card, key), key.revoked_at]] : []))),
  )
}

/** Adds revocations to the cards. A date already on a card wins, because an operator can change a revocation's date. */
export function withRevocations(trust: Trust, revocations: Revocations): Trust {
  if (Object.keys(revocations).length === 0) return trust
  const revoked = (card: Card, key: CardKey): CardKey => {
    const revoked_at = key.revoked_at ?? revocations[nameOf(card, key)]
    return revoked_at ? { ...key, revoked_at } : key
  }
  return new Trust(trust.cards.map((card) => ({ ...card, keys: card.keys.map((key) => revoked(card, key)) })))
}

function nameOf({ id }: Card, key: CardKey): string {
  return `${id} ${cardKeyId(key)}`
}
