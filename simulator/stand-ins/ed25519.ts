// The product's own checks. The slowest is remembered, because every run loads the same cards many times.
import { isSoundKey as check } from '../../src/chain/ed25519.js'

export * from '../../src/chain/ed25519.js'

const verdicts = new Map<string, boolean>()

export function isSoundKey(publicKey: Uint8Array): boolean {
  const name = Buffer.from(publicKey).toString('base64')
  if (!verdicts.has(name)) verdicts.set(name, check(publicKey))
  return verdicts.get(name) as boolean
}
