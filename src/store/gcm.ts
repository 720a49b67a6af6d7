// AES-256-GCM, as every store format lays it out: a random nonce, the ciphertext and the tag.

import { createCipheriv, createDecipheriv, randomBytes } from 'node:crypto'

export const [NONCE_BYTES, TAG_BYTES] = [12, 16]

/** The value decrypts only with the same `associated` data. The result begins with `prefix`, which is not encrypted. */
export function encrypt(key: Buffer, plain: Uint8Array, associated?: Buffer, prefix: Uint8Array[] = []): Buffer {
  const nonce = randomBytes(NONCE_BYTES)
  const cipher = createCipheriv('aes-256-gcm', key, nonce)
  if (associated) cipher.setAAD(associated)
  return Buffer.concat([...prefix, nonce, cipher.update(plain), cipher.final(), cipher.getAuthTag()])
}

/** Returns undefined if the value fails authentication. */
export function decrypt(key: Buffer, value: Uint8Array, associated?: Buffer): Buffer | undefined {
  try {
    const cipher = createDecipheriv('aes-256-gcm', key, value.subarray(0, NONCE_BYTES), { authTagLength: TAG_BYTES })
    if (associated) cipher.setAAD(associated)
    cipher.setAuthTag(value.subarray(-TAG_BYTES))
    const plain = cipher.update(value.subarray(NONCE_BYTES, -TAG_BYTES))
    cipher.final()
    return plain
  } catch {
    return undefined
  }
}
