import { sha256 } from '#primitives'
import { canonical } from '../base/json.js'
import type { Card } from './cards.js'

/** 128 bits over every card, in groups that can be read out. */
export function fingerprint(cards: Card[]): string {
  return sha256(canonical(cards))
    .slice(0, 32)
    .replace(/.{4}(?!$)/g, '$& ')
}
