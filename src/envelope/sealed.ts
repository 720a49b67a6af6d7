// What can be learned about a sealed envelope without a key.

import { invalidField, type Refusal } from '../base/refusal.js'
import { IDENTITY } from '../chain/identity.js'
import { attributeOf } from './attributes.js'
import { isFile, manifestOf } from './file.js'
import type { Envelope } from './stamped/types.js'

export const SEALED_TYPE = 'stampgate.v1.Sealed'

/** The attribute that lists its readers' identities, joined by commas. */
export const SEALED_FOR = 'sealed_for'

/** `age-encryption.org/v1`, in base64. */
const AGE_OPENING = 'YWdlLWVuY3J5cHRpb24ub3JnL3Yx'

export function isSealed(envelope: unknown): boolean {
  return (manifestOf(envelope) ?? (envelope as Envelope)).payload_type === SEALED_TYPE
}

/** Caches the last result. A gateway asks twice for each envelope, and most in a batch have the same attributes. */
let latest: { fields?: string; readers: string[] } = { readers: [] }

/** The identities that an envelope is sealed for. Undefined if it is not sealed. */
export function readersOf(envelope: unknown): string[] | undefined {
  if (!isSealed(envelope)) return undefined
  const { unknown_fields: fields } = envelope as Envelope
  if (fields !== latest.fields)
    latest = { fields, readers: attributeOf(envelope as Envelope, SEALED_FOR)?.split(',') ?? [] }
  return [...latest.readers]
}

/**
 * The readers of a sealed envelope, if its publisher has signed the list. The list lies outside the ciphertext, so a
 * gateway that signs for a hub can put any name on it.
 */
export function authenticatedReadersOf(envelope: Envelope): string[] | undefined {
  const first = envelope.signed_by?.[0]
  return first && first.stamped_by === undefined ? readersOf(envelope) : undefined
}

/** The refusal for an envelope that claims to be sealed, but lacks an age file or a valid list of readers. */
export function falseSeal(envelope: unknown): Refusal | undefined {
  const readers = readersOf(envelope)
  if (!readers) return undefined
  // A file's first part is checked when it arrives.
  if (!isFile(envelope) && !(envelope as Envelope).payload?.startsWith(AGE_OPENING)) return notAnAgeFile()
  if (readers.length > 0 && readers.every((reader) => IDENTITY.test(reader))) return undefined
  return invalidField('attributes', `must have ${SEALED_FOR}: the readers' identities, joined by commas and no spaces.`)
}

export function notAnAgeFile(): Refusal {
  return invalidField(
    'payload',
    `must be a binary age file, because the type is ${SEALED_TYPE}. Seal it, without armour.`,
  )
}
