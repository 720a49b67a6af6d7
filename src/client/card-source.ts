// The cards that a running client trusts. They come only from the source that its user gave.
import { attempt, invalidField, Refusal, reasonOf } from '../base/refusal.js'
import type { Card } from '../chain/cards.js'
import { Trust } from '../chain/trust.js'

export type Cards = Card[] | Trust
export type ReloadCards = () => Cards | Promise<Cards>

const FRESH_MS = 10_000

/** How often the cards are read while an envelope waits for an unknown key. */
export const CARD_POLL_MS = 1000

/** Faults that a newer card can fix. */
const STALE = new Set(['unknown-key', 'unknown-principal', 'untrusted-hub', 'key-not-valid', 'no-age-key'])

export function isForStaleCards({ code }: Refusal): boolean {
  return STALE.has(code)
}

export class CardSource {
  trust: Trust
  /** Why the last reload failed, if it did. The cards from before it still hold. */
  failure?: unknown
  readonly #reload?: ReloadCards
  /**
   * Revocation times, by public key. They are kept apart from the cards, since a key may leave a card and come back.
   */
  readonly #revoked = new Map<string, string>()
  #read: Cards
  #readAt = Date.now()
  #reading?: Promise<void>

  constructor(cards: Cards, reload?: ReloadCards) {
    this.trust = this.#believe(cards)
    this.#read = cards
    this.#reload = reload ?? this.trust.reload
  }

  get canReload(): boolean {
    return this.#reload !== undefined
  }

  /** Whether it is time to look again, so that a revocation or a move is noticed without any fault to prompt it. */
  get isDue(): boolean {
    return this.canReload && Math.abs(Date.now() - this.#readAt) > FRESH_MS
  }

  /** Never rejects. Callers at the same time share one read. */
  reload(): Promise<void> {
    this.#reading ??= this.#readAgain().finally(() => {
      this.#reading = undefined
      this.#readAt = Date.now()
    })
    return this.#reading
  }

  /** Runs `step`. If it fails in a way that a newer card could fix, reloads the cards and runs it once more. */
  async withNewest<T>(step: (trust: Trust) => T): Promise<T> {
    if (this.isDue) await this.reload()
    const outcome = attempt(() => step(this.trust))
    if (!(outcome instanceof Refusal)) return outcome
    if (!isForStaleCards(outcome)) throw outcome
    await this.reload()
    return step(this.trust)
  }

  /** Adds to a fault that the cards could not be read, if that is so. */
  explain(fault: Refusal): Refusal {
    const cause = this.failure === undefined ? '' : ` The cards cannot be read: ${reasonOf(this.failure)}`
    return new Refusal(fault.code, fault.message + cause, fault)
  }

  async #readAgain(): Promise<void> {
    try {
      const cards = (await this.#reload?.()) ?? this.#read
      if (cards !== this.#read || Array.isArray(cards)) this.trust = this.#believe(cards)
      this.#read = cards
      this.failure = undefined
    } catch (error) {
      this.failure = error
    }
  }

  /** An older copy of a card must not bring a revoked key back. */
  #believe(cards: Cards): Trust {
    if (!(cards instanceof Trust) && !Array.isArray(cards))
      throw invalidField('cards', 'must be a list of cards, or what loadCards returns.')
    const trust = cards instanceof Trust ? cards : new Trust(cards)
    const keys = trust.cards.flatMap((card) => card.keys)
    for (const { public_key, revoked_at } of keys) if (revoked_at) this.#revoked.set(public_key, revoked_at)
    if (keys.every((key) => key.revoked_at || !this.#revoked.has(key.public_key))) return trust
    return new Trust(
      trust.cards.map((card) => ({
        ...card,
        keys: card.keys.map((key) => ({ ...key, revoked_at: this.#revoked.get(key.public_key) })),
      })),
    )
  }
}
