// Wraps the age library. It is loaded on first use, so a program that seals nothing never loads it.

import type { Decrypter, Encrypter } from 'age-encryption'
import { ChunkReader, type Chunks, chunksOf, streamOf } from '../base/bytes.js'
import { Refusal } from '../base/refusal.js'

/** Each reader costs whoever opens the file one key exchange for each of their own keys. */
export const MAX_READERS = 100

/** The size of age's own chunks. */
const CHUNK_BYTES = 65_536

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
  return (await encrypterFor(recipients))
    .encrypt(plaintext)
    .catch(() => Promise.reject(invalidRecipient(...recipients.keys())))
}

export async function* encryptChunks(plaintext: Chunks, recipients: Map<string, string>): Chunks {
  const encrypter = await encrypterFor(recipients)
  yield* pipeThroughAge(
    plaintext,
    (stream) => encrypter.encrypt(stream),
    () => invalidRecipient(...recipients.keys()),
  )
}

export async function decrypt(file: Uint8Array, secrets: string[]): Promise<Uint8Array> {
  return (await decrypterFor(secrets)).decrypt(file).catch((error: unknown) => Promise.reject(whyUnreadable(error)))
}

/** Yields only bytes that are authentic, and throws at the end if the file is cut short. */
export async function* decryptChunks(file: Chunks, secrets: string[]): Chunks {
  const decrypter = await decrypterFor(secrets)
  yield* pipeThroughAge(file, (stream) => decrypter.decrypt(stream), whyUnreadable)
}

/** Pipes `source` through age. An error of the source is rethrown, and `explain` turns an error of age into a refusal. */
async function* pipeThroughAge(
  source: Chunks,
  transform: (stream: ReadableStream<Uint8Array>) => Promise<ReadableStream<Uint8Array>>,
  explain: (error: unknown) => Refusal,
): Chunks {
  const reader = new ChunkReader(source)
  let failure: { error: unknown } | undefined
  async function* input(): Chunks {
    try {
      while (await reader.hasMore()) yield* reader.take(CHUNK_BYTES)
    } catch (error) {
      failure = { error }
      throw error
    }
  }
  try {
    yield* chunksOf(await transform(streamOf(input())))
  } catch (error) {
    throw failure ? failure.error : explain(error)
  } finally {
    // Do not await this, because the library may still be reading ahead.
    reader.close().catch(() => undefined)
  }
}

async function encrypterFor(recipients: Map<string, string>): Promise<Encrypter> {
  const encrypter = new (await age()).Encrypter()
  for (const [id, recipient] of recipients)
    try {
      encrypter.addRecipient(recipient)
    } catch {
      throw invalidRecipient(id)
    }
  return encrypter
}

function invalidRecipient(...readers: string[]): Refusal {
  return new Refusal(
    'invalid-key',
    `The age_recipient on the card of ${readers.join(' or ')} is not a valid key. Get that card again.`,
  )
}

/** Does not pass on the library's message, which may quote the file. */
function whyUnreadable(error: unknown): Refusal {
  if (error instanceof Refusal) return error
  return unreadable(
    /no identity matched/.test(String(error))
      ? 'None of the given age keys opens the payload. Give the key that was on your card when it was sealed.'
      : 'The payload is not a whole age file. Ask its publisher to seal it again.',
  )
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
