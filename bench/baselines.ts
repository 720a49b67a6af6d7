import { generateKeyPairSync, randomBytes, sign, verify } from 'node:crypto'
import * as noble from '@noble/ed25519'
import canonicalize from 'canonicalize'
import { rate } from './measure.js'
import { twoStamps } from './work.js'

/** Envelopes a second with only two verifications and one signature, through node:crypto on one core. */
export function floor(): number {
  const { privateKey, publicKey } = generateKeyPairSync('ed25519')
  const message = randomBytes(1024)
  const signature = sign(null, message, privateKey)
  return rate(
    () =>
      verify(null, message, publicKey, signature) &&
      verify(null, message, publicKey, signature) &&
      sign(null, message, privateKey),
  )
}

/** Envelopes a second, in memory, with `canonicalize` of the whole envelope and noble for each stamp. */
export function textbook(): number {
  const { secretKey, publicKey } = noble.keygen()
  const envelope = twoStamps()
  const bytesFor = (stamps: number): Buffer =>
    Buffer.from(canonicalize({ ...envelope, signed_by: envelope.signed_by?.slice(0, stamps) }) as string)
  const signatures = [1, 2].map((stamps) => noble.sign(bytesFor(stamps), secretKey))
  return rate(() => {
    if (!signatures.every((signature, index) => noble.verify(signature, bytesFor(index + 1), publicKey)))
      throw new Error('The baseline does not verify.')
    noble.sign(bytesFor(3), secretKey)
  })
}
