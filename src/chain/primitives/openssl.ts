// The runtime's own library, through node:crypto. Workers use all of it; Node uses all but Ed25519.
import { Buffer } from 'node:buffer'
import { createPrivateKey, createPublicKey, hash, sign, verify } from 'node:crypto'

export function utf8(text: string): Uint8Array {
  return Buffer.from(text)
}

export function utf8Length(text: string): number {
  return Buffer.byteLength(text)
}

export function sha256(data: Uint8Array | string): string {
  return hash('sha256', data)
}

export function toBase64(bytes: Uint8Array): string {
  const buffer = Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length)
  return buffer.toString('base64')
}

export function fromBase64(text: string): Uint8Array {
  return Buffer.from(text, 'base64')
}

export function rawSigner(seed: Uint8Array): (message: Uint8Array) => Uint8Array {
  const key = createPrivateKey({ key: der('302e020100300506032b657004220420', seed), format: 'der', type: 'pkcs8' })
  return (message) => sign(null, message, key)
}

export function rawVerifier(publicKey: Uint8Array): (message: Uint8Array, signature: Uint8Array) => boolean {
  const key = createPublicKey({ key: der('302a300506032b6570032100', publicKey), format: 'der', type: 'spki' })
  return (message, signature) => verify(null, message, key, signature)
}

function der(prefix: string, raw: Uint8Array): Buffer {
  return Buffer.concat([Buffer.from(prefix, 'hex'), raw])
}
