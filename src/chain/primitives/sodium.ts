// Node's Ed25519 comes from libsodium, which verifies nearly twice as fast as OpenSSL.
import { Buffer } from 'node:buffer'
import sodium from 'sodium-native'

export { fromBase64, sha256, toBase64, utf8, utf8Length } from './openssl.js'

export function rawSigner(seed: Uint8Array): (message: Uint8Array) => Uint8Array {
  const secret = Buffer.alloc(64)
  sodium.crypto_sign_seed_keypair(Buffer.alloc(32), secret, seed as Buffer)
  return (message) => {
    const signature = Buffer.allocUnsafe(64)
    sodium.crypto_sign_detached(signature, message as Buffer, secret)
    return signature
  }
}

export function rawVerifier(publicKey: Uint8Array): (message: Uint8Array, signature: Uint8Array) => boolean {
  return (message, signature) =>
    sodium.crypto_sign_verify_detached(signature as Buffer, message as Buffer, publicKey as Buffer)
}
