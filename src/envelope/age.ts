// Wraps the age library. It is loaded on first use, so a program that seals nothing never loads it.
import type { Decrypter } from 'age-encryption'
import { Refusal } from '../base/refusal.js'

/** Each reader costs whoever opens the file one key exchange for each of their own keys. */
export const MAX_READERS = 100

const AGE_KEY = /^AGE-SECRET-KEY-(PQ-)?1[0-9A-Z]{58}$/

export interface AgeKey {
  /** `AGE-SECRET-KEY-…`, which age calls an identity. */
  secret: string
  /** The public half, for a card's `age_recipient`. */
  recipient: string
}

let library: Promise<typeof import('age-encryption')> | undefined
let lastUsed: { secrets: string; decrypter: Decrypter } | undefined

function age(): NonNullable<typeof library> {
  library ??= import('age-encryption')
  return library
}

export async function generateAgeKey({ postQuantum = false } = {}): Promise<AgeKey> {
  const { generateHybridIdentity, generateX25519Identity, identityToRecipient } = await age()
  const secret = await (postQuantum ? generateHybridIdentity() : generateX25519Identity())
  return { secret, recipient: await identityToRecipient(secret) }
}

export function isPostQuantum(recipient: string): boolean {
  return recipient.startsWith('age1pq1')
}

/** Every key in a text such as `age-keygen` writes: one on each line, with comments after `#`. */
export function readAgeKeys(text: string): string[] {
  const lines = text.split(/[\r\n]+/).map((line) => line.trim())
  const secrets = lines.filter((line) => line && !line.startsWith('#'))
  if (secrets.length > 0 && secrets.every((line) => AGE_KEY.test(line))) return secrets
  throw new Refusal(
    'invalid-key',
    'This is not an unencrypted age key, which is one line that begins AGE-SECRET-KEY-. Make one with `stampgate hub init`.',
  )
}

/** Throws if a key has been mistyped, which only its checksum shows. */
export async function checkAgeKeys(secrets: string[]): Promise<void> {
  await decrypterFor(secrets)
}

/** `recipients` maps each reader's identity to its public age key. */
export async function encrypt(plaintext: Uint8Array, recipients: Map<string, string>): Promise<Uint8Array> {
  const encrypter = new (await age()).Encrypter()
  const unsound = (whose: string): Refusal =>
    new Refusal('invalid-key', `The age_recipient on the card of ${whose} is not a sound key. Get that card again.`)
  for (const [id, recipient] of recipients)
    try {
      encrypter.addRecipient(recipient)
    } catch {
      throw unsound(id)
    }
  return encrypter.encrypt(plaintext).catch(() => Promise.reject(unsound([...recipients.keys()].join(' or '))))
}

export async function decrypt(file: Uint8Array, secrets: string[]): Promise<Uint8Array> {
  return (await decrypterFor(secrets)).decrypt(file).catch((error: unknown) => {
    if (error instanceof Refusal) throw error
    // Do not pass on the library's message, which may quote the file.
    throw unreadable(
      /no identity matched/.test(String(error))
        ? 'None of the age keys at hand opens the payload. Give the key that was on your card when it was sealed.'
        : 'The payload is not a whole age file. Ask its publisher to seal it again.',
    )
  })
}

/** Caches the last decrypter, because loading a key costs as much as opening a file. */
async function decrypterFor(secrets: string[]): Promise<Decrypter> {
  if (lastUsed?.secrets === secrets.join()) return lastUsed.decrypter
  const decrypter = new (await age()).Decrypter()
  decrypter.addIdentity({ unwrapFileKey: refuseTooManyReaders })
  try {
    for (const secret of secrets) decrypter.addIdentity(secret)
  } catch {
    // Do not pass on the library's message, which quotes the key.
    throw new Refusal('invalid-key', 'An age key fails its checksum, so a character is wrong. Copy the key again.')
  }
  lastUsed = { secrets: secrets.join(), decrypter }
  return decrypter
}

/** Refuses a file with too many readers. One extra stanza is allowed, because some implementations add a random one. */
function refuseTooManyReaders(stanzas: unknown[]): null {
  if (stanzas.length <= MAX_READERS + 1) return null
  throw unreadable(`The payload is sealed for over ${MAX_READERS} keys. Ask its publisher to seal it for fewer.`)
}

function unreadable(message: string): Refusal {
  return new Refusal('seal-unreadable', message, { path: 'payload' })
}
