import { fromBase64 } from '#primitives'
import { Refusal } from '../base/refusal.js'
import { parseTime, SKEW_MS } from '../base/time.js'
import type { Place } from '../sovereignty/places.js'
import { type Card, cardKeyId, type MyelinProfile, readCard } from './cards.js'
import { strictVerifier, type Verify } from './ed25519.js'
import { matchesIdentity } from './identity.js'
import { isRoot } from './roots.js'

/** A card's key, ready to verify with. Times are in milliseconds. */
export interface Key {
  id: string
  owner: string
  /** In base64. */
  publicKey: string
  location: Place
  notBefore: number
  notAfter: number
  revokedAt?: number
  /** When the key arrived in a signed version of its card, if it came that way. */
  learnedAt?: number
  ageRecipient?: string
  myelinProfile: MyelinProfile
  myelinPrincipal?: string
  verify: Verify
}

/** The cards that a verifier trusts. Nothing in an envelope can add to them. */
export class Trust {
  /** Set on cards that came from a folder: returns that folder's cards as they are now. */
  reload?: () => Trust
  readonly #holders = new Map<string, { card: Card; keys: Key[] }>()

  /** Validates each card, and throws on the first that is invalid. `learnedAt` is by public key. */
  constructor(
    cards: Iterable<unknown> = [],
    readonly learnedAt: ReadonlyMap<string, number> = new Map(),
  ) {
    for (const card of cards) this.add(card)
  }

  add(value: unknown): void {
    const card = readCard(value)
    const known = this.card(card.id)
    // With two cards the order of loading would decide whether a revocation counts.
    if (known && JSON.stringify(known) !== JSON.stringify(card))
      throw new Refusal('invalid-field', `There are two different cards for ${card.id}. Keep the newer.`, {
        path: 'id',
      })
    this.#holders.set(card.id, { card, keys: keysOf(card, this.learnedAt) })
  }

  get cards(): Card[] {
    return [...this.#holders.values()].map(({ card }) => card)
  }

  card(identity: string): Card | undefined {
    return this.#holders.get(identity)?.card
  }

  /** The keys that sign stamps. A root is not among them. */
  keys(identity: string): Key[] {
    return this.#holders.get(identity)?.keys ?? []
  }

  key(identity: string, keyId: string): Key | undefined {
    return this.keys(identity).find((key) => key.id === keyId)
  }

  /** Whether a key has been revoked, or taken off its card. */
  isWithdrawn(identity: string, keyId: string): boolean {
    const key = this.key(identity, keyId)
    return !key || key.revokedAt !== undefined
  }

  /** The keys that are, or will be, in use: neither retired nor revoked. */
  liveKeys(identity: string, now: number): Key[] {
    return this.keys(identity).filter((key) => key.revokedAt === undefined && now < key.notAfter)
  }

  /** Whether the card is a gateway's. Only gateways vouch for others, apart from Myelin hubs. */
  isGatewayCard(identity: string): boolean {
    return Boolean(this.card(identity)?.vouches_for?.length) && !this.keys(identity).some((key) => key.myelinPrincipal)
  }

  vouches(signer: string, identity: string): boolean {
    return matchesIdentity(this.card(signer)?.vouches_for ?? [], identity)
  }
}

export function isValidAt(key: Key, at: number): boolean {
  return key.notBefore - SKEW_MS <= at && at < key.notAfter
}

export function isCurrent(key: Key, now: number): boolean {
  return key.revokedAt === undefined && isValidAt(key, now)
}

function keysOf(card: Card, learnedAt: Trust['learnedAt']): Key[] {
  const signing = card.keys.filter((key) => !isRoot(key))
  return signing.map((key) => ({
    id: cardKeyId(key),
    owner: card.id,
    publicKey: key.public_key,
    location: key.location,
    notBefore: parseTime(key.not_before),
    notAfter: key.not_after ? parseTime(key.not_after) : Number.POSITIVE_INFINITY,
    revokedAt: key.revoked_at ? parseTime(key.revoked_at) : undefined,
    learnedAt: learnedAt.get(key.public_key),
    ageRecipient: key.age_recipient,
    myelinProfile: key.myelin_profile ?? card.myelin_profile ?? 'v0.8',
    myelinPrincipal: key.myelin_principal ?? card.myelin_principal,
    verify: strictVerifier(fromBase64(key.public_key)),
  }))
}
