// Decides what one peer's link sends next, so that nothing overtakes an envelope that it must follow. Retries go first, then
// the envelopes that waited behind a file, and then the queued ones.

import { isMendable } from '../../evidence/receipt.js'
import { type EnvelopeRecord, type FeedItem, isSetAside } from '../../store/records.js'
import type { PeerState } from '../../store/state.js'
import { envelopesOf } from '../../store/store.js'
import { orderingKeysOf } from '../commit/items.js'
import type { ShardContext } from '../context.js'
import { ITEMS_PER_STEP } from '../runtime.js'
import type { FeedQuery, Gate, Outgoing, Page, Read } from './feed.js'
import { Followers } from './followers.js'
import { RetryGroups } from './retry-groups.js'
import type { Parked } from './settle.js'
import { afterFiles, besideFiles, FEATURE_UNSUPPORTED } from './transfers.js'

/** The outbox's read of the peer's feed. It may read more than once, and makes a new gate each time. */
type ReadFeed = (query: FeedQuery, gate: () => Gate) => Promise<Read>

export class LinkOrder {
  /** Built from the parked items the first time that the link reads. */
  #groups?: RetryGroups
  #followers = new Followers()

  constructor(
    private readonly peer: string,
    private readonly read: ReadFeed,
    private readonly context: ShardContext,
  ) {}

  /** Milliseconds until `next` has a retry to offer. */
  get retryIn(): number {
    const state = this.#state
    if (state.behindFiles && !this.#groups?.isTrying && this.#followers.from(state) !== undefined) return 0
    return this.#hasRetries ? (this.#groups?.dueIn ?? 0) : Number.POSITIVE_INFINITY
  }

  /** The next page: retries if any are due, and otherwise the sendable items after `query.after`. */
  async next(query: FeedQuery): Promise<Page> {
    const groups = await this.#loadGroups()
    const only = (items: Outgoing[]): Page => ({ items, position: query.after, gap: 0, exhausted: true })
    const retries = await this.#retries(groups, query)
    if (retries) return only(retries)

    const unlessRefused: Gate = (item, record) => {
      const hold = groups.codeFor(item, record)
      return hold ? { hold } : 'send'
    }
    const freed = await this.#afterFiles(query, unlessRefused)
    if (freed) return only(freed)

    const gate: Gate = (item, record) => {
      if (item.retry) return 'pass'
      return item.state === 'queued' ? unlessRefused(item, record) : 'send'
    }
    const { page } = await this.read(query, () => this.#withFiles(gate))
    if (page.items.length > 0 || page.position === query.after) return page
    // The envelopes that were set aside may have been waiting for queued ones that cannot be sent.
    return { ...page, items: (await this.#afterFiles({ ...query, after: page.position }, unlessRefused)) ?? [] }
  }

  /** Whether the partner has answered for all that must reach it before the file at this position. */
  async isNext(position: number): Promise<boolean> {
    const { store } = this.context
    if ((await this.#firstQueued(0)) < position) return false
    const [groups, [item]] = [await this.#loadGroups(), await store.items(this.peer, [position])]
    const record = item && (await envelopesOf(store, [item])).get(item.envelope)
    // During those reads, an earlier file that the partner has lost may have taken this one's place.
    if (!this.#isTransfer({ position })) return false
    if (!item || !record) return !groups.isTrying
    const isBehindRecovery = orderingKeysOf(item.sender, record).some((key) => this.#state.recovering?.[key])
    return !groups.isTrying && !groups.codeFor(item, record) && !isBehindRecovery
  }

  /** Call once these items are parked, and before `answered`. */
  parked(parked: Parked[]): void {
    for (const { item, record, code } of parked)
      if (record && !item.call && isMendable(code) && !this.#isTransfer(item)) this.#groups?.add(item, record, code)
  }

  /** Call once the peer's answers for these positions are committed. */
  answered(positions: number[]): void {
    this.#groups?.answered(positions)
    this.#followers.answered(positions)
    if (this.#groups) this.context.changed()
  }

  /** Call when the envelopes in flight will get no answer. */
  abandon(): void {
    this.#groups?.abandon()
    this.#followers.abandon()
  }

  /** Shortens the wait for the next retry, or ends it. */
  hurry(atOnce = false): void {
    this.#groups?.hurry(atOnce)
  }

  /** Drops what is held in memory. The next read builds it again from the store. */
  forget(): void {
    this.#groups = undefined
    this.#followers = new Followers()
  }

  get #state(): PeerState {
    return this.context.writer.peer(this.peer)
  }

  get #hasRetries(): boolean {
    return Object.keys(this.#state.retrying).length > 0
  }

  /** The next parked envelopes to retry. Returns undefined if no round of retries is under way. */
  async #retries(groups: RetryGroups, query: FeedQuery): Promise<Outgoing[] | undefined> {
    const gate = (): Gate => {
      const batch = new Map<string, number>()
      return this.#withFiles((item, record) => (item.retry ? groups.choose(item, record, batch) : 'pass'))
    }
    for (let after = groups.roundFrom(); after !== undefined; after = groups.roundFrom()) {
      const { page, chosen } = await this.read({ ...query, after, only: 'parked' }, gate)
      // There is no room for the next one until something is acknowledged.
      if (page.position === after && !page.exhausted) return []
      groups.sent(chosen, page.position, page.exhausted)
      if (page.items.length > 0) return withoutGaps(page.items)
      await this.context.nextTurn()
    }
    return groups.isTrying ? [] : undefined
  }

  /** The next envelopes that were set aside behind files. Returns undefined if queued envelopes may be sent. */
  async #afterFiles(query: FeedQuery, inner: Gate): Promise<Outgoing[] | undefined> {
    const followers = this.#followers
    for (let after = followers.from(this.#state); after !== undefined; after = followers.from(this.#state)) {
      // A file that was erased or has expired did not wait for the envelopes before it, so those may still be unsent.
      const unsent = await this.#firstQueued(query.after)
      let [state, hasMetUnsent] = [this.#state, false]
      const gate = (): Gate => {
        state = this.#state
        const next = afterFiles(state, inner)
        return (item, record) => {
          hasMetUnsent = item.position > unsent
          return hasMetUnsent ? 'stop' : next(item, record)
        }
      }
      const { page } = await this.read({ ...query, after, only: 'parked' }, gate)
      // A file that arrived during the read may have freed envelopes before `after`, which must go first.
      if (after > 0 && followers.from(state) !== after) continue
      if (hasMetUnsent && page.items.length === 0) return undefined
      if (page.position === after && !page.exhausted) return []
      followers.sent(page, state)
      if (page.items.length > 0) return withoutGaps(page.items)
      await this.context.nextTurn()
    }
    return followers.isSending ? [] : undefined
  }

  /** A file for a partner is set aside for the sender of files. A file for a link that takes none is parked. */
  #withFiles(inner: Gate): Gate {
    const { gateway, links } = this.context.setup().peer(this.peer)
    if (gateway) return besideFiles(this.#state, inner)
    if (!links.some(({ refusesFiles }) => refusesFiles)) return inner
    return (item, record) =>
      record.file && item.state === 'queued' ? { hold: FEATURE_UNSUPPORTED } : inner(item, record)
  }

  /** The position of the first queued envelope after this one, or infinity. Calls do not count. */
  async #firstQueued(after: number): Promise<number> {
    const most = 1 + (this.#state.calls?.length ?? 0)
    const queued = await this.context.store.items(this.peer, { after, most, state: 'queued' })
    return queued.find(({ call }) => !call)?.position ?? Number.POSITIVE_INFINITY
  }

  #isTransfer({ position }: Pick<FeedItem, 'position'>): boolean {
    return this.#state.transfers?.some((each) => each.position === position) ?? false
  }

  async #loadGroups(): Promise<RetryGroups> {
    const { store, clock } = this.context
    const isNeeded = this.#hasRetries
    if (this.#groups && isNeeded) return this.#groups

    const groups = new RetryGroups(clock)
    for (let after = isNeeded ? 0 : undefined; after !== undefined; ) {
      const items = await store.items(this.peer, { after, most: ITEMS_PER_STEP, state: 'parked' })
      const records = await envelopesOf(store, items)
      for (const item of items.filter(({ retry, envelope }) => retry && records.has(envelope)))
        if (!isSetAside(item) && !this.#isTransfer(item))
          groups.add(item, records.get(item.envelope) as EnvelopeRecord, item.code ?? '')
      after = items.at(-1)?.position
    }
    groups.hurry(true)
    this.#groups = groups
    return groups
  }
}

/** These items are sent out of their turn, so the positions between them are no gaps. */
function withoutGaps(items: Outgoing[]): Outgoing[] {
  for (const item of items) item.gap = 0
  return items
}
