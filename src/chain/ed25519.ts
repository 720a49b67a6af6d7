// Native verifiers differ on small-order points. These checks make all of them give the same answer.
import { etc, Point } from '@noble/ed25519'
import { fromBase64, rawVerifier, sha256 } from '#primitives'

/** 64 bytes in canonical padded base64. */
export const SIGNATURE = /^[A-Za-z0-9+/]{85}[AQgw]==$/

/** 32 bytes in canonical padded base64. */
export const PUBLIC_KEY = /^[A-Za-z0-9+/]{42}[AEIMQUYcgkosw048]=$/

const { p: FIELD_PRIME, n: GROUP_ORDER } = Point.CURVE()
const ORDER_8_Y = 0x7a03ac9277fdc74ec6cc392cfa53202a0f67100d760b3cba4fd84d3d706a17c7n
const SMALL_ORDER_YS = [0n, 1n, FIELD_PRIME - 1n, ORDER_8_Y, FIELD_PRIME - ORDER_8_Y].map(littleEndian)
const PRIME_BYTES = littleEndian(FIELD_PRIME)
const ORDER_BYTES = littleEndian(GROUP_ORDER)

export type Verify = (message: Uint8Array, signature: string) => boolean

export function keyIdOf(publicKey: Uint8Array): string {
  return sha256(publicKey).slice(0, 16)
}

/**
 * Whether a key is canonical, not of small order and torsion-free. This is slow, so it runs once, when a card loads.
 */
export function isSoundKey(publicKey: Uint8Array): boolean {
  try {
    const point = Point.fromBytes(publicKey, false)
    return !point.isSmallOrder() && point.isTorsionFree()
  } catch {
    return false
  }
}

/** Strict verification under a sound key: cofactorless, R canonical and not of small order, S below L. */
export function strictVerifier(publicKey: Uint8Array): Verify {
  const verify = rawVerifier(publicKey)
  return (message, signature) => {
    if (!SIGNATURE.test(signature)) return false
    const bytes = fromBase64(signature)
    if (compare(bytes, 32, 0xff, ORDER_BYTES) >= 0) return false
    // R's top bit is the sign of x. Its y alone tells whether it is canonical or of small order.
    if (compare(bytes, 0, 0x7f, PRIME_BYTES) >= 0) return false
    if (SMALL_ORDER_YS.some((y) => compare(bytes, 0, 0x7f, y) === 0)) return false
    return verify(message, bytes)
  }
}

/** Compares the 32 little-endian bytes at `offset`, their top byte masked, with `other`. */
function compare(bytes: Uint8Array, offset: number, topMask: number, other: Uint8Array): number {
  for (let i = 31; i >= 0; i--) {
    const difference = ((bytes[offset + i] as number) & (i === 31 ? topMask : 0xff)) - (other[i] as number)
    if (difference !== 0) return difference
  }
  return 0
}

function littleEndian(value: bigint): Uint8Array {
  return etc.hexToBytes(value.toString(16).padStart(64, '0')).reverse()
}
