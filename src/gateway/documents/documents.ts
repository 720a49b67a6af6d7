// The signed documents that a gateway holds. A new one takes effect at once, and the next commit of the host's first
// shard stores and records it. It does not wait for that commit, because a gateway that doubts its clock commits nothing,
// and may need a partner's new key to confirm the time.

import { latest } from '../../base/latest.js'
import { attempt, Refusal, type RefusalJson } from '../../base/refusal.js'
import { isoTime } from '../../base/time.js'
import type { Card } from '../../chain/cards.js'
import { directoryIn, expiryOf, nearExpiryOf } from '../../chain/directory.js'
import { headOf, type SignedDocument, type Swap, tagOf } from '../../chain/document.js'
import { type Held, Holdings, nameOf } from '../../chain/holdings.js'
import { type FollowedSetup, followedSetup } from '../../config/followed.js'
import type { Setup } from '../../config/setup.js'
import type { StoreReader } from '../../store/store.js'
import type { Transaction } from '../commit/transaction.js'
import type { Runtime } from '../runtime.js'
import { FROM_FOLDER, type Rejection, Rejections } from './rejections.js'
import { NOTHING_STORED, readStored, type Stored, writeStored } from './stored.js'

export interface DocumentsOptions extends Pick<Runtime, 'clock' | 'log' | 'keepDocument'> {
  /** The documents have changed the setup. */
  changed(setup: Setup): void
  /** Resolves after the next commit. */
  commit(): Promise<void>
}

/** What another Durable Object, or the front Worker, needs to make the same setup. */
export interface InForce {
  tag: string
  cards: Card[]
  removed: string[]
}

/** A document that is held, without its body, which may be large. */
export interface HeldVersion extends Pick<SignedDocument, 'type' | 'id' | 'version'> {
  at: string
  /** For a directory. */
  members?: number
  expiresAt?: string
}

export type DocumentCalls = Pick<Documents, 'take' | 'offer' | 'held' | 'versions' | 'inForce'>

export class Documents {
  /** Changes whenever this gateway holds or follows something else. It is absent if the gateway follows no root. */
  tag?: string
  #holdings!: Holdings
  #followed!: FollowedSetup
  #stored = NOTHING_STORED
  readonly #rejections = new Rejections()

  /** Reads what another process has stored, or what is left after a restore. */
  readonly #load = latest(async () => {
    const stored = await readStored(this.store, this.#stored)
    if (stored.revision !== this.#stored.revision) this.#adopt(stored)
  })

  constructor(
    private base: Setup,
    private readonly store: StoreReader,
    stored: Stored,
    private readonly options: DocumentsOptions,
  ) {
    this.#stored = stored
    this.#rejections.learn(stored.rejections)
    this.#rebuild([...stored.held.values()], [])
    this.#follow()
  }

  get setup(): Setup {
    return this.#followed.setup
  }

  get problems(): RefusalJson[] {
    const now = this.options.clock.now()
    const { directory } = this.#holdings
    const receivedAt = (directory && this.#holdings.of(directory)?.at) ?? now
    const expiry = directory && (expiryOf(directory, now) ?? nearExpiryOf(directory, receivedAt, now))
    return [...this.#rejections.recent(now), ...this.#followed.problems, ...(expiry ? [expiry] : [])]
  }

  /** Returns the setup to run with, now that the folder has this one. */
  configure(base: Setup): Setup {
    this.base = base
    this.#rebuild(this.#holdings.all, [])
    this.#follow()
    return this.setup
  }

  /** Call when the shard's state may have changed. `revision` is its `documents`. */
  look(revision: string | undefined): void {
    if (revision !== this.#stored.revision) this.#load().catch(() => undefined)
  }

  /** `from` is who handed them over. Without it a refusal is not reported, so that a stranger can cause no write. */
  async take(documents: SignedDocument[], from?: string): Promise<void> {
    const news = documents.filter((document) => this.#takeOne(document, from))
    for (const document of news) this.options.keepDocument?.(document)
    if (news.length > 0) this.options.changed(this.#follow())
    if (news.length > 0 || this.#rejections.differFrom(this.#stored.rejections))
      this.options.commit().catch(() => undefined)
  }

  /** This gateway's half of a swap with a party that has these versions. */
  async offer(have: Swap['have']): Promise<Swap> {
    return { have: this.#holdings.have, documents: this.#holdings.lackedBy(have) }
  }

  async held(): Promise<Held[]> {
    return this.#holdings.all
  }

  async versions(): Promise<HeldVersion[]> {
    return this.#holdings.all.map(({ document, at }) => {
      const { type, id, version } = document
      const directory = type === 'directory' ? directoryIn(document) : undefined
      const members = directory && [...directory.members.values()].filter(({ removed_at }) => !removed_at).length
      return { type, id, version, at: isoTime(at), members, expiresAt: directory?.expires_at }
    })
  }

  /** Undefined if `knownTag` is still current. */
  async inForce(knownTag?: string): Promise<InForce | undefined> {
    const { tag, setup } = this
    return tag === undefined || tag === knownTag ? undefined : { tag, cards: setup.trust.cards, removed: setup.removed }
  }

  /** Adds to a commit whatever the store lacks. */
  async record(tx: Transaction): Promise<void> {
    if (tx.shard.documents !== this.#stored.revision) await this.#load()
    if (tx.outdated || tx.shard.documents !== this.#stored.revision) return
    const held = this.#holdings.all.filter((each) => each !== this.#stored.held.get(nameOf(each.document)))
    if (held.length > 0 || this.#rejections.differFrom(this.#stored.rejections))
      writeStored(tx, this.#stored, held, this.#rejections.all)
  }

  #takeOne(document: SignedDocument, from?: string): boolean {
    const { clock, log } = this.options
    const { type, id, version } = document
    const outcome = attempt(() => this.#holdings.take(document, clock.now()))
    if (!(outcome instanceof Refusal)) {
      if (outcome) log('info', 'document-taken', { type, id, version, from })
      this.#rejections.passed(document, from, outcome)
      return outcome
    }
    const held = this.#holdings.of(document)?.document
    const fork: Rejection['fork'] = held && { held: headOf(held), shown: headOf(document) }
    if (from && this.#rejections.add(document, from, outcome, clock.now(), fork))
      log('warn', 'document-refused', { type, id, version, from, code: outcome.code })
    return false
  }

  /** The store's documents come first. Those that this process has taken meanwhile are then taken again. */
  #adopt(stored: Stored): void {
    const own = this.#holdings.all.map(({ document }) => document)
    this.#stored = stored
    this.#rejections.learn(stored.rejections)
    this.#rebuild([...stored.held.values()], own)
    const known = new Set(own.map(({ signature }) => signature))
    for (const { document } of this.#holdings.all)
      if (!known.has(document.signature)) this.options.keepDocument?.(document)
    if (this.#tagNow() !== this.tag) this.options.changed(this.#follow())
  }

  #rebuild(held: Held[], more: SignedDocument[]): void {
    const { trust, config, documents } = this.base
    this.#holdings = new Holdings(trust, config.federation, held)
    this.#holdings.takeValid(more, this.options.clock.now())
    for (const document of documents) this.#takeOne(document, FROM_FOLDER)
  }

  #follow(): Setup {
    this.tag = this.#tagNow()
    this.#followed = followedSetup(this.base, this.#holdings, this.options.clock.now())
    return this.setup
  }

  #tagNow(): string | undefined {
    const { have, all } = this.#holdings
    return Object.keys(have).length + all.length > 0 ? tagOf(have) : undefined
  }
}
