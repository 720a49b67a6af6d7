import { attempt, Refusal, type RefusalJson } from '../base/refusal.js'
import type { Trust } from '../chain/trust.js'
import { verifyChain } from '../chain/verify.js'
import { type AnyEnvelope, decode, signed } from './decode.js'
import { readEnvelope } from './stamped/rules.js'
import { openStamped } from './stamped/signing.js'
import type { Envelope } from './stamped/types.js'

export interface Verification extends Partial<RefusalJson> {
  /** Authentic and compliant. */
  ok: boolean
  authentic: boolean
  digest?: string
}

/**
 * Verifies an envelope offline: an object, JSON text or protobuf bytes. Bad input gives `ok: false` and does not throw.
 */
export function verify(input: AnyEnvelope | string | Uint8Array, trust: Trust): Verification {
  const message = attempt(() =>
    input instanceof Uint8Array
      ? signed(decode(input, 'protobuf', trust))
      : signed(decode(typeof input === 'string' ? input : JSON.stringify(input), 'json', trust)),
  )
  if (message instanceof Refusal) return { ok: false, authentic: false, ...message.toJSON() }
  const { authentic, fault } = verifyChain(message, trust)
  return { ok: !fault, authentic, digest: message.digest, ...fault?.toJSON() }
}

/** A signed envelope's name in receipts, the ledger and `derived_from`. */
export function digestOf(envelope: Envelope): string {
  return openStamped(readEnvelope(envelope)).digest
}
