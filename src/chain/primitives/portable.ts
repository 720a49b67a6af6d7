// Hashing, base64 and raw Ed25519 in plain JavaScript, for browsers. `#primitives` in package.json picks one of the
// three files in this folder, and each exports the same names.
import { base64Decode, base64Encode } from '@bufbuild/protobuf/wire'
import { etc, hashes, Point, sign } from '@noble/ed25519'
import { sha256 as digest, sha512 } from '@noble/hashes/sha2.js'

hashes.sha512 = sha512

const encoder = new TextEncoder()

export function utf8(text: string): Uint8Array {
  return encoder.encode(text)
}

export function utf8Length(text: string): number {
  return utf8(text).length
}

export function sha256(data: Uint8Array | string): string {
  return etc.bytesToHex(digest(typeof data === 'string' ? utf8(data) : data))
}

export function toBase64(bytes: Uint8Array): string {
  return base64Encode(bytes)
}

export function fromBase64(text: string): Uint8Array {
  return base64Decode(text)
}

export function rawSigner(seed: Uint8Array): (message: Uint8Array) => Uint8Array {
  return (message) => sign(message, seed)
}

/** The cofactorless equation, written out because noble's own `verify` is cofactored. */
export function rawVerifier(publicKey: Uint8Array): (message: Uint8Array, signature: Uint8Array) => boolean {
  const key = Point.fromBytes(publicKey)
  return (message, signature) => {
    const r = signature.subarray(0, 32)
    const challenge = scalar(sha512(etc.concatBytes(r, publicKey, message)))
    const point = Point.BASE.multiplyUnsafe(scalar(signature.subarray(32))).subtract(key.multiplyUnsafe(challenge))
    return point.toHex() === etc.bytesToHex(r)
  }
}

function scalar(littleEndian: Uint8Array): bigint {
  return BigInt(`0x${etc.bytesToHex(littleEndian.toReversed())}`) % Point.CURVE().n
}
