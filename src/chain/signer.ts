import { etc, getPublicKey, hashes } from '@noble/ed25519'
import { sha512 } from '@noble/hashes/sha2.js'
import { fromBase64, rawSigner, toBase64 } from '#primitives'
import { merged } from '../base/collections.js'
import { Refusal } from '../base/refusal.js'
import type { Place } from '../sovereignty/places.js'
import { keyIdOf } from './ed25519.js'
import type { Trust } from './trust.js'
import { signingKey } from './whereabouts.js'

hashes.sha512 = sha512

const PKCS8_PREFIX = '302e020100300506032b657004220420'
const PEM_BLOCK = /-----BEGIN PRIVATE KEY-----([A-Za-z0-9+/=\s]+)-----END PRIVATE KEY-----/g

export interface PrivateKey {
  keyId: string
  /** In base64, as a card has it. */
  publicKey: string
  /** Returns the signature in base64. */
  sign(message: Uint8Array): string
  /** The key as PKCS#8. A method, so that printing the object shows no secret. */
  pem(): string
}

/** A private key, with what its card says about it. */
export interface Signer extends PrivateKey {
  id: string
  location: Place
}

export function generateKey(seed: Uint8Array = crypto.getRandomValues(new Uint8Array(32))): PrivateKey {
  const publicKey = getPublicKey(seed)
  const sign = rawSigner(seed)
  const der = etc.concatBytes(etc.hexToBytes(PKCS8_PREFIX), seed)
  return {
    keyId: keyIdOf(publicKey),
    publicKey: toBase64(publicKey),
    sign: (message) => toBase64(sign(message)),
    pem: () => `-----BEGIN PRIVATE KEY-----\n${toBase64(der)}\n-----END PRIVATE KEY-----\n`,
  }
}

export function holdsEncryptedKey(pem: string): boolean {
  return pem.includes('-----BEGIN ENCRYPTED PRIVATE KEY-----')
}

export function encryptedKeyAdvice(name: string): string {
  return `${name} is encrypted with a passphrase, which Stampgate cannot ask for. Decrypt it with \`openssl pkey -in ENCRYPTED.pem -out PLAIN.pem\`, and put the result in its place.`
}

/** Every key in a PEM text. */
export function readPrivateKeys(pem: string): PrivateKey[] {
  const blocks = [...pem.matchAll(PEM_BLOCK)].map((block) => fromBase64(String(block[1]).replace(/\s/g, '')))
  // The first five bytes hold a length and a version, which differ when the public key is appended.
  const isEd25519 = (der: Uint8Array): boolean =>
    der.length >= 48 && etc.bytesToHex(der.subarray(5, 16)) === PKCS8_PREFIX.slice(10)
  if (blocks.length === 0 && holdsEncryptedKey(pem))
    throw new Refusal('invalid-key', encryptedKeyAdvice('The private key'))
  if (blocks.length === 0 || !blocks.every(isEd25519))
    throw new Refusal(
      'invalid-key',
      'This is not an unencrypted Ed25519 private key in PKCS#8 PEM. Make one with `stampgate peer add --hub ID --signs`.',
    )
  return blocks.map((der) => generateKey(der.subarray(16, 48)))
}

/** Of the private keys given, the one that `id` signs with at `now`: the newest that has become valid. */
export function currentSigner(id: string, keys: readonly PrivateKey[], trust: Trust, now: number): Signer {
  const available = trust.keys(id).filter((key) => keys.some(({ keyId }) => keyId === key.id))
  const chosen = signingKey(available, now)
  const secret = keys.find(({ keyId }) => keyId === chosen?.id)
  if (chosen && secret) return merged(secret, { id, location: chosen.location })
  throw new Refusal(
    'no-signing-key',
    `No private key at hand is current on the card of ${id}. Check the clock, or run \`stampgate key rotate --now\`.`,
  )
}
