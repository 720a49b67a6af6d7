import { sha256 } from '#primitives'
import { canonical } from '../base/json.js'
import type { Card } from './cards.js'
import type { Federation } from './directory.js'

/** A 128-bit hash of some cards, or of a federation's name and root, in groups that are easy to read aloud. */
export function fingerprint(trusted: Card[] | Federation): string {
  return sha256(canonical(trusted))
    .slice(0, 32)
    .replace(/.{4}(?!$)/g, '$& ')
}
