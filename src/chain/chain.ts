import type { Refusal } from '../base/refusal.js'
import type { Place } from '../sovereignty/places.js'
import type { Policy } from '../sovereignty/policy.js'
import type { Trust } from './trust.js'

export const MAX_STAMPS = 16

/** One stamp, as the verifier sees it. What a format's stamps do not state is left out, and is not checked. */
export interface Hop {
  identity: string
  /** Who signed for `identity`, if it did not sign for itself. */
  stampedBy?: string
  /** Without one, each of the signer's keys that is valid at `at` is tried. */
  keyId?: string
  at: number
  /** Without one, the location is the key's. */
  location?: Place
  to?: string
  toLocation?: Place
  signature: string
}

/** The party that receives an envelope in live traffic. */
export interface Receiver {
  id: string
  location?: Place
  now: number
  /** The authenticated peer that handed it over. */
  sender: string
  senderIsGateway: boolean
  /** Whether the receiver will add a stamp of its own. */
  forwards: boolean
  /** When a broker received the envelope, if it then waited in that broker. */
  heardAt?: number
}

/** What the verifier needs of a format. */
export interface Chain {
  hops: Hop[]
  policy: Policy
  /** The first whole millisecond at or after publication, in a format whose stamps name the next holder. */
  publishedAt?: number
  /** The bytes that stamp `index` signs. Absent if they cover content that is no longer available. */
  signedBytes?(index: number): Uint8Array
  /** The format's own rules, each returning its first breach. */
  rules?: {
    authentic?(): Refusal | undefined
    compliant?(): Refusal | undefined
    arrival?(receiver: Receiver, trust: Trust): Iterable<Refusal>
  }
}

export function signerOf(hop: Hop): string {
  return hop.stampedBy ?? hop.identity
}

export function holds(chain: Chain, identity: string): boolean {
  return chain.hops.some((hop) => hop.identity === identity)
}
