// Node's Ed25519 comes from libsodium, which verifies nearly twice as fast as OpenSSL. Its binaries need glibc 2.33, so
// where they cannot load OpenSSL does the work, with the same answers.
import { Buffer } from 'node:buffer'
import { createRequire } from 'node:module'
import type Sodium from 'sodium-native'
import * as openssl from './openssl.js'

export { fromBase64, sha256, toBase64, utf8, utf8Length } from './openssl.js'

const sodium = loadSodium()

export function rawSigner(seed: Uint8Array): (message: Uint8Array) => Uint8Array {
  if (!sodium) return openssl.rawSigner(seed)
  const secret = Buffer.alloc(64)
  sodium.crypto_sign_seed_keypair(Buffer.alloc(32), secret, seed as Buffer)
  return (message) => {
    const signature = Buffer.allocUnsafe(64)
    sodium.crypto_sign_detached(signature, message as Buffer, secret)
    return signature
  }
}

export function rawVerifier(publicKey: Uint8Array): (message: Uint8Array, signature: Uint8Array) => boolean {
  if (!sodium) return openssl.rawVerifier(publicKey)
  return (message, signature) =>
    sodium.crypto_sign_verify_detached(signature as Buffer, message as Buffer, publicKey as Buffer)
}

function loadSodium(): typeof Sodium | undefined {
  try {
    return createRequire(import.meta.url)('sodium-native')
  } catch {
    return undefined
  }
}
