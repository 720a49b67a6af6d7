// The product's own checks. Their verdicts are remembered, because a run checks the same keys and stamps many times.

import { isSoundKey as check, type Verify, strictVerifier as verifierOf } from '../../src/chain/ed25519.js'
import { sha256 } from '../../src/chain/primitives/sodium.js'

export * from '../../src/chain/ed25519.js'

const verdicts = new Map<string, boolean>()

export function isSoundKey(publicKey: Uint8Array): boolean {
  const name = Buffer.from(publicKey).toString('base64')
  if (!verdicts.has(name)) verdicts.set(name, check(publicKey))
  return verdicts.get(name) as boolean
}

const REMEMBERED = 5000
const genuine = new Set<string>()

export function strictVerifier(publicKey: Uint8Array): Verify {
  const [verify, keyHash] = [verifierOf(publicKey), sha256(publicKey)]
  return (message, signature) => {
    const claim = keyHash + sha256(message) + signature
    if (genuine.size > REMEMBERED) genuine.clear()
    if (!genuine.has(claim) && verify(message, signature)) genuine.add(claim)
    return genuine.has(claim)
  }
}
