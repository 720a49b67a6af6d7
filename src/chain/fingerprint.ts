import { sha256 } from '#primitives'
import { canonical } from '../base/json.js'
import type { Card } from './cards.js'

/** A 128-bit hash of the cards, in groups that are easy to read aloud. */
export function fingerprint(cards: Card[]): string {
  return sha256(canonical(cards))
    .slice(0, 32)
    .replace(/.{4}(?!$)/g, '$& ')
}
