// Every party's keys and public card.

import { createHash } from 'node:crypto'
import { type SignedDocument, textToSign } from '../../src/chain/document.js'
import { isRoot, rootEntry, rootOf } from '../../src/chain/roots.js'
import {
  type AgeKey,
  type Card,
  currentSigner,
  generateAgeKey,
  generateKey,
  type PrivateKey,
  type Signer,
  Trust,
} from '../../src/index.js'
import { endOfOldKeys } from '../../src/node/key-rotation.js'
import { draftCards } from '../../src/node/root.js'
import type { Plan } from '../plan.js'
import { EPOCH } from '../runtime/scheduler.js'

/** It has a card with an age key, and no publisher ever seals for it. */
export const SPY = 'wonka.spy'

export function tokenOf(party: string): string {
  return `token-of-${party}-in-the-simulator-0123456789`
}

export function sha256(text: string): Buffer {
  return createHash('sha256').update(text).digest()
}

export function rootKeyOf(gateway: string): PrivateKey {
  return generateKey(sha256(`root of ${gateway}`))
}

export class Keys {
  /** The newest cards. Without roots, hubs and auditors always have these, and a gateway's operator takes them by hand. */
  trust = new Trust()
  /** With roots, everyone is given only these, and must follow from there. */
  firstDay?: Trust
  /** The newest version that each gateway's root has signed. */
  readonly documents = new Map<string, SignedDocument>()
  isRootStolen = false
  readonly cards = new Map<string, Card>()
  readonly secrets = new Map<string, PrivateKey[]>()
  readonly ageKeys = new Map<string, AgeKey>()

  constructor(private readonly plan: Plan) {}

  async create(): Promise<void> {
    const { sites, flows, traits } = this.plan
    const readers = flows.flatMap(({ hubs }) => hubs.filter((hub) => hub.endsWith('.reader')))
    const sealers = traits.has('sealing') ? [...new Set(readers), SPY] : []
    for (const id of sealers) this.ageKeys.set(id, await generateAgeKey())
    const signers = flows.flatMap(({ publisher, signs }) => (signs ? [publisher] : []))
    for (const id of [...sites.map(({ gateway }) => gateway), ...signers, ...sealers]) this.#add(id, EPOCH - 86_400_000)
    for (const { gateway } of traits.has('roots') ? sites : []) {
      const card = this.cards.get(gateway) as Card
      this.cards.set(gateway, { ...card, keys: [rootEntry(rootKeyOf(gateway).publicKey, 'any'), ...card.keys] })
    }
    this.#publish()
    if (traits.has('roots')) this.firstDay = this.trust
  }

  pem(id: string): string {
    return (this.secrets.get(id) ?? []).map((key) => key.pem()).join('')
  }

  signer(id: string): Signer {
    return currentSigner(id, this.secrets.get(id) ?? [], this.trust, Date.now())
  }

  /** As `stampgate key rotate` does: a new key begins, and the old ones end a little later. */
  rotate(id: string, at: number, postdatedTo?: string): void {
    this.#edit(id, (key) => ({ not_after: new Date(endOfOldKeys(at, postdatedTo)).toISOString(), ...key }))
    this.#add(id, at)
    this.#publish()
  }

  /** Revokes all but the newest key. */
  revoke(id: string, at: number): void {
    const newest = this.secrets.get(id)?.at(-1)?.publicKey
    this.#edit(id, (key) => (key.public_key === newest ? key : { revoked_at: new Date(at).toISOString(), ...key }))
    this.#publish()
  }

  /** A key follows from its owner's name, so every run has the same ones and loads them quickly. */
  #add(id: string, from: number): void {
    const earlier = this.secrets.get(id) ?? []
    const key = generateKey(sha256(`${id} ${earlier.length}`))
    const entry = {
      public_key: key.publicKey,
      location: this.plan.readers.get(id)?.location ?? 'DE',
      not_before: new Date(from).toISOString(),
      age_recipient: this.ageKeys.get(id)?.recipient,
    }
    const vouches_for = id.endsWith('.gateway') ? [id.replace('gateway', '*')] : undefined
    this.secrets.set(id, [...earlier, key])
    this.cards.set(id, { id, vouches_for, keys: [...(this.cards.get(id)?.keys ?? []), entry] })
  }

  #edit(id: string, change: (key: Card['keys'][number]) => Card['keys'][number]): void {
    const card = this.cards.get(id) as Card
    this.cards.set(id, { ...card, keys: card.keys.map((key) => (isRoot(key) ? key : change(key))) })
  }

  #publish(): void {
    this.trust = new Trust([...this.cards.values()])
    const { cards } = this.trust
    for (const card of cards.filter(rootOf)) {
      const bundle = [card, ...cards.filter(({ id }) => id !== card.id && this.trust.vouches(card.id, id))]
      const last = this.documents.get(card.id)
      const draft = draftCards(bundle, last)
      if (draft.sha256 !== last?.sha256)
        this.documents.set(card.id, { ...draft, signature: rootKeyOf(card.id).sign(textToSign(draft)) })
    }
  }
}
