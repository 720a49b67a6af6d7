// The cards that a running client trusts. They come from the source that its user gave, and from the
// versions that the roots on those cards have signed since.

import { attempt, invalidField, Refusal, reasonOf } from '../base/refusal.js'
import type { Card, CardKey } from '../chain/cards.js'
import type { SignedDocument, Swap } from '../chain/document.js'
import { follow } from '../chain/following.js'
import { Holdings } from '../chain/holdings.js'
import { rootOf } from '../chain/roots.js'
import { Trust } from '../chain/trust.js'

export type Cards = Card[] | Trust
export type ReloadCards = () => Cards | Promise<Cards>

type AskGateway = (have: Swap['have']) => Promise<SignedDocument[]>

const RELOAD_EVERY_MS = 10_000

/** How often the cards are read while an envelope waits for an unknown key. */
export const CARD_POLL_MS = 1000

/** Faults that a newer card can fix. */
const FIXED_BY_NEWER_CARD = new Set([
  'unknown-key',
  'unknown-principal',
  'untrusted-hub',
  'key-not-valid',
  'no-age-key',
])

export function newerCardMayFix({ code }: Refusal): boolean {
  return FIXED_BY_NEWER_CARD.has(code)
}

export class CardSource {
  trust: Trust
  /** Why the last reload failed, if it did. The cards from before it still hold. */
  failure?: unknown
  /** The gateway was unreachable at the last reload, so it may have newer cards. */
  mayBeBehind = false
  readonly #reload?: ReloadCards
  /**
   * Revocation times. They are kept apart from the cards, because a key may be removed from a card and added again. A
   * revocation on the user's own cards applies to every card with that key. A revocation in a signed document applies
   * only to that document's card, because a root can list any key.
   */
  readonly #revoked = new Map<string, string>()
  readonly #askGateway?: AskGateway
  #holdings: Holdings
  #lastLoaded: Cards
  #loadedAt = Date.now()
  #followsRoots = false
  #reloading?: Promise<void>

  constructor(cards: Cards, reload?: ReloadCards, askGateway?: AskGateway) {
    this.#holdings = new Holdings(trustIn(cards))
    this.trust = this.#buildTrust()
    this.#askGateway = askGateway
    // The cards that it was given may be many versions old.
    if (this.#followsRoots) this.#loadedAt = 0
    this.#lastLoaded = cards
    this.#reload = reload ?? this.#holdings.pinned.reload
  }

  get canReload(): boolean {
    return this.#reload !== undefined || this.#followsRoots
  }

  /**
   * Whether the periodic reload is due. That reload finds revocations and moves, which cause no fault that would prompt
   * one.
   */
  get isDue(): boolean {
    return this.canReload && Math.abs(Date.now() - this.#loadedAt) > RELOAD_EVERY_MS
  }

  /** Never rejects. Callers at the same time share one read. */
  reload(): Promise<void> {
    this.#reloading ??= this.#loadAgain().finally(() => {
      this.#reloading = undefined
      this.#loadedAt = Date.now()
    })
    return this.#reloading
  }

  /** Runs `step`. If it fails in a way that a newer card could fix, reloads the cards and runs it once more. */
  async withNewest<T>(step: (trust: Trust) => T): Promise<T> {
    if (this.isDue) await this.reload()
    const outcome = attempt(() => step(this.trust))
    if (!(outcome instanceof Refusal)) return outcome
    if (!newerCardMayFix(outcome)) throw outcome
    await this.reload()
    return step(this.trust)
  }

  /** If the last reload failed, adds the reason to the fault's message. */
  explain(fault: Refusal): Refusal {
    const cause = this.failure === undefined ? '' : ` The cards cannot be read: ${reasonOf(this.failure)}`
    return new Refusal(fault.code, fault.message + cause, fault)
  }

  async #loadAgain(): Promise<void> {
    try {
      const cards = (await this.#reload?.()) ?? this.#lastLoaded
      if (cards !== this.#lastLoaded || (this.#reload && Array.isArray(cards))) {
        this.#holdings = new Holdings(trustIn(cards), undefined, this.#holdings.all)
        this.trust = this.#buildTrust()
      }
      this.#lastLoaded = cards
      this.failure = undefined
    } catch (error) {
      this.failure = error
    }
    // A gateway on an earlier release refuses this request. That counts as having no newer documents.
    const news = this.#followsRoots
      ? await this.#askGateway?.(this.#holdings.have).catch((error: unknown) => (isOutage(error) ? 'away' : []))
      : []
    this.mayBeBehind = news === 'away'
    if (Array.isArray(news) && this.#holdings.takeValid(news, Date.now())) this.trust = this.#buildTrust()
  }

  /** An older copy of a card must not bring a revoked key back. */
  #buildTrust(): Trust {
    this.#followsRoots = this.#holdings.pinned.cards.some(rootOf)
    const { trust } = follow(this.#holdings, { guardsSealing: true })
    for (const { public_key, revoked_at } of this.#holdings.pinned.cards.flatMap((card) => card.keys))
      if (revoked_at) this.#revoked.set(public_key, revoked_at)
    for (const { id, keys } of trust.cards)
      for (const { public_key, revoked_at } of keys)
        if (revoked_at) this.#revoked.set(`${id} ${public_key}`, revoked_at)
    const revokedAt = ({ id }: Card, { public_key }: CardKey): string | undefined =>
      this.#revoked.get(`${id} ${public_key}`) ?? this.#revoked.get(public_key)
    if (trust.cards.every((card) => card.keys.every((key) => key.revoked_at === revokedAt(card, key)))) return trust
    return new Trust(
      trust.cards.map((card) => ({
        ...card,
        keys: card.keys.map((key) => ({ ...key, revoked_at: revokedAt(card, key) })),
      })),
      trust.learnedAt,
    )
  }
}

function isOutage(error: unknown): boolean {
  return !(error instanceof Refusal) || error.retryAfter !== undefined || error.code.startsWith('http-5')
}

function trustIn(cards: Cards): Trust {
  if (cards instanceof Trust) return cards
  if (Array.isArray(cards)) return new Trust(cards)
  throw invalidField('cards', 'must be a list of cards, or what loadCards returns.')
}
