import * as z from 'zod'
import { fromBase64 } from '#primitives'
import { parseTime } from '../base/time.js'
import type { Place } from '../sovereignty/places.js'
import { isSoundKey, keyIdOf, PUBLIC_KEY } from './ed25519.js'
import { parseWith, settings, typedIdentity, typedIdentityPattern, typedPlace, typedWord } from './schema.js'

export const MYELIN_PROFILES = ['v0.8', 'rfc-0004'] as const
export type MyelinProfile = (typeof MYELIN_PROFILES)[number]

/** These can be set on one key, or on the card for all its keys. */
interface MyelinMembers {
  myelin_profile?: MyelinProfile
  myelin_principal?: string
}

export interface CardKey extends MyelinMembers {
  public_key: string
  location: Place
  not_before: string
  not_after?: string
  revoked_at?: string
  /** The public age key that payloads are sealed for. It shares this key's location and lifetime. */
  age_recipient?: string
}

/** The public description of an identity that signs. */
export interface Card extends MyelinMembers {
  id: string
  keys: CardKey[]
  vouches_for?: string[]
}

const time = z
  .string()
  .trim()
  .toUpperCase()
  .overwrite((text) => text.replace(' ', 'T'))
  .refine((text) => !Number.isNaN(parseTime(text)), 'must be a real time, such as 2026-12-31T09:30:00.000Z.')

/** The check is slow, and a card is read again whenever any card has a new version. */
const soundKeys = new Set<string>()
const MAX_CACHED_KEYS = 10_000

function isSound(key: string): boolean {
  if (soundKeys.size >= MAX_CACHED_KEYS) soundKeys.clear()
  if (!soundKeys.has(key) && isSoundKey(fromBase64(key))) soundKeys.add(key)
  return soundKeys.has(key)
}

export const publicKey = z
  .string()
  .trim()
  .regex(PUBLIC_KEY, { error: 'must be 32 bytes in padded base64.', abort: true })
  .refine(
    isSound,
    'is not a sound Ed25519 key: it is non-canonical, of small order or not torsion-free. Ask its owner for a new one.',
  )

const ageRecipient = z
  .string()
  .trim()
  .regex(
    /^age1([02-9ac-hj-np-z]{58}|pq1[02-9ac-hj-np-z]{1952})$/,
    'must be a public age key, which begins age1. `age-keygen -y FILE` prints it.',
  )

const myelinMembers = {
  myelin_profile: typedWord(MYELIN_PROFILES).optional(),
  myelin_principal: z.string().trim().toLowerCase().min(1).optional(),
}

const key = settings({
  public_key: publicKey,
  location: typedPlace,
  not_before: time,
  not_after: time.optional(),
  revoked_at: time.optional(),
  age_recipient: ageRecipient.optional(),
  ...myelinMembers,
})

const card = settings({
  id: typedIdentity,
  keys: z
    .array(key)
    .min(1)
    .refine(
      (keys) => new Set(keys.map((each) => each.public_key)).size === keys.length,
      'lists one key twice, so its dates are in doubt. Keep one entry.',
    )
    .refine((keys) => {
      const recipients = keys.flatMap((each) => each.age_recipient ?? [])
      return new Set(recipients).size === recipients.length
    }, 'has one age_recipient on two keys, so its place and dates are in doubt. Give each key its own.'),
  vouches_for: z.array(typedIdentityPattern).optional(),
  ...myelinMembers,
})

export function readCard(value: unknown): Card {
  return parseWith(card, value)
}

export function cardKeyId(cardKey: CardKey): string {
  return keyIdOf(fromBase64(cardKey.public_key))
}
