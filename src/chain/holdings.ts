// The newest signed document from each pinned root, and the rules for taking a newer one. Gateways, clients and audits
// all use these rules.
import * as z from 'zod'
import { isObject } from '../base/json.js'
import { attempt, Refusal } from '../base/refusal.js'
import { updatedCard } from './card-update.js'
import { type Card, readCard } from './cards.js'
import { directoryIn, type Federation } from './directory.js'
import {
  checkDocument,
  MAX_BODY_BYTES,
  readDocument,
  type SignedDocument,
  type Swap,
  swapId,
  titleOf,
} from './document.js'
import { isRoot, rootOf } from './roots.js'
import { parseWith } from './schema.js'
import type { Trust } from './trust.js'

const cardsBody = z.object({
  cards: z.array(z.unknown()).min(1),
  /** The last version that the previous root signed. It names the present root. */
  handover: z.unknown().optional(),
})

/** Plain data, which a gateway keeps in its store. */
export interface Held {
  document: SignedDocument
  /** The root that was pinned when the document was taken. Once an operator pins another, only what that signed counts. */
  pin: string
  at: number
  /** Every card of every version taken so far, merged, with the gateway's first. */
  cards: Card[]
  /** When each key was first taken, by its public key. */
  learnedAt: Record<string, number>
}

export class Holdings {
  readonly #held = new Map<string, Held>()

  /** The roots on the cards of `pinned` are the ones that it follows. */
  constructor(
    readonly pinned: Trust,
    readonly federation?: Federation,
    held: Iterable<Held> = [],
  ) {
    for (const each of held) {
      const pin = this.#pinFor(each.document)
      // If the operator has revoked the root and pinned no other, what it signed until then still counts.
      const isFrozen = !pin && each.document.type === 'cards' && pinned.card(each.document.id)?.keys.some(isRoot)
      if (pin === each.pin || isFrozen) this.#held.set(nameOf(each.document), each)
      // The operator has pinned the root that signed it, perhaps from a file that lacks its revocations.
      else if (pin === each.document.root) this.takeValid([each.document], each.at)
    }
  }

  get all(): Held[] {
    return [...this.#held.values()]
  }

  get directory(): SignedDocument | undefined {
    return this.federation && this.of({ type: 'directory', id: this.federation.name })?.document
  }

  /** The ids mean nothing to a party that does not know those roots. */
  get have(): Swap['have'] {
    const followed = [
      ...this.pinned.cards.map(({ id }) => ({ type: 'cards' as const, id })),
      ...(this.federation ? [{ type: 'directory' as const, id: this.federation.name }] : []),
    ]
    return Object.fromEntries(
      followed.flatMap((name) => {
        const root = this.#rootFor(name)
        const { version = 0, sha256 } = this.of(name)?.document ?? {}
        return root ? [[swapId(name, root), { version, sha256 }]] : []
      }),
    )
  }

  of(name: Name): Held | undefined {
    return this.#held.get(nameOf(name))
  }

  /**
   * The documents that a party lacks, as many as fit into one message. They include a fork of a version that it holds.
   */
  lackedBy(have: Swap['have']): SignedDocument[] {
    let room = MAX_BODY_BYTES.directory + 2 * MAX_BODY_BYTES.cards
    const lacked = this.all.filter(({ document, cards }) => {
      const roots = [document.root, ...(cards[0]?.keys.filter(isRoot) ?? []).map((key) => key.public_key)]
      const theirs = roots.map((root) => have[swapId(document, root)]).find(Boolean)
      if (!theirs || theirs.version > document.version || theirs.sha256 === document.sha256) return false
      room -= JSON.stringify(document).length
      return room >= 0
    })
    return lacked.slice(0, 256).map(({ document }) => document)
  }

  /**
   * Returns whether the document is new, and throws if it is refused. A document without a pinned root is ignored.
   * `now` is the earliest time at which the document may retire a known key.
   */
  take(document: SignedDocument, now: number): boolean {
    const isOtherDirectory = document.type === 'directory' && this.federation && document.id !== this.federation.name
    if (isOtherDirectory)
      throw new Refusal(
        'wrong-signer',
        `${titleOf(document)} is not that of ${this.federation?.name}. Check its source.`,
      )
    const pin = this.#pinFor(document)
    const known = this.of(document)?.document
    if (!pin || (known?.signature === document.signature && known.sha256 === document.sha256)) return false
    if (document.root !== this.#rootFor(document)) this.#takeHandover(document, now)
    const before = this.of(document)
    // The last version that a replaced root signed is still passed around for a while.
    const wasRoot = before?.cards[0]?.keys.some((key) => isRoot(key) && key.public_key === document.root)
    const isOlder = document.version < (before?.document.version ?? 0)
    checkDocument(document, wasRoot && isOlder ? document.root : (this.#rootFor(document) ?? pin))
    if (before) refuseUnlessLater(document, before.document)
    const taken = attempt(() => this.#read(document, before, now))
    if (taken instanceof Refusal) throw new Refusal(taken.code, `${titleOf(document)} is refused. ${taken.message}`)
    this.#held.set(nameOf(document), { document, pin, at: now, ...taken })
    return true
  }

  /** Takes the valid documents, and ignores the others. Returns whether any was new. */
  takeValid(documents: SignedDocument[], now: number): boolean {
    return documents.map((document) => attempt(() => this.take(document, now))).includes(true)
  }

  #pinFor({ type, id }: Name): string | undefined {
    if (type === 'cards') return rootOf(this.pinned.card(id))
    return id === this.federation?.name ? this.federation.root : undefined
  }

  /** The pinned root, or the root that it has handed over to. */
  #rootFor(name: Name): string | undefined {
    const [pin, card] = [this.#pinFor(name), this.of(name)?.cards[0]]
    return pin && card ? rootOf(card) : pin
  }

  #takeHandover({ type, id, body }: SignedDocument, now: number): void {
    const handover = type === 'cards' && isObject(body) && attempt(() => readDocument(body.handover))
    if (handover && !(handover instanceof Refusal) && nameOf(handover) === nameOf({ type, id }))
      this.takeValid([handover], now)
  }

  #read(document: SignedDocument, before: Held | undefined, now: number): Pick<Held, 'cards' | 'learnedAt'> {
    if (document.type === 'directory') {
      directoryIn(document)
      return { cards: [], learnedAt: {} }
    }
    const cards = new Map(before?.cards.map((card) => [card.id, card]))
    const learnedAt = { ...before?.learnedAt }
    for (const card of cardsOf(document)) {
      cards.set(card.id, updatedCard(cards.get(card.id) ?? this.pinned.card(card.id), card, now))
      for (const { public_key } of card.keys) learnedAt[public_key] ??= now
    }
    if (JSON.stringify([...cards.values()]).length > 2 * MAX_BODY_BYTES.cards)
      throw new Refusal('document-too-large', 'With the earlier versions, it has too many keys. Ask its owner why.')
    return { cards: [...cards.values()], learnedAt }
  }
}

type Name = Pick<SignedDocument, 'type' | 'id'>

export function nameOf({ type, id }: Name): string {
  return `${id}.${type}`
}

export function cardsOf({ id, body }: SignedDocument): Card[] {
  const cards = parseWith(cardsBody, body).cards.map(readCard)
  if (cards[0]?.id === id && new Set(cards.map((card) => card.id)).size === cards.length) return cards
  throw new Refusal('document-invalid', `It must list the card of ${id} first, and each card once.`)
}

function refuseUnlessLater(document: SignedDocument, held: SignedDocument): void {
  if (document.version < held.version)
    throw new Refusal(
      'older-version',
      `${titleOf(document)} is older than version ${held.version}, which is held here. Get the newest.`,
    )
  const isNext = document.type === 'directory' && document.version === held.version + 1
  if (document.version > held.version && (!isNext || directoryIn(document).previous === held.sha256)) return
  const remedy = document.type === 'cards' ? 'Its owner should run `stampgate key sign`.' : 'Ask its signer why.'
  throw new Refusal(
    'document-forked',
    `${titleOf(document)} contradicts the version ${held.version} that is held here, and the same root signed both. ${remedy}`,
  )
}
