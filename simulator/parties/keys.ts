// Every party's keys and public card.
import { createHash } from 'node:crypto'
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
import type { Plan } from '../plan.js'
import { EPOCH } from '../runtime/scheduler.js'

/** It has a card with an age key, and no publisher ever seals for it. */
export const SPY = 'wonka.spy'

const OVERLAP_MS = 300_000

export function tokenOf(party: string): string {
  return `token-of-${party}-in-the-simulator-0123456789`
}

export function sha256(text: string): Buffer {
  return createHash('sha256').update(text).digest()
}

export class Keys {
  /** The newest cards. Hubs and auditors always have these, and a gateway gets them when its operator takes them. */
  trust = new Trust()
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
    this.#publish()
  }

  pem(id: string): string {
    return (this.secrets.get(id) ?? []).map((key) => key.pem()).join('')
  }

  signer(id: string): Signer {
    return currentSigner(id, this.secrets.get(id) ?? [], this.trust, Date.now())
  }

  /** As `stampgate key rotate` does: a new key begins, and the old ones end a little later. */
  rotate(id: string, at: number): void {
    this.#edit(id, (key) => ({ not_after: new Date(at + OVERLAP_MS).toISOString(), ...key }))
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
    this.cards.set(id, { ...card, keys: card.keys.map(change) })
  }

  #publish(): void {
    this.trust = new Trust([...this.cards.values()])
  }
}
