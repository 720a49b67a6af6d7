// The store on SQLite, for Node and for Durable Objects. Every method does its work synchronously.

import { Refusal } from '../../base/refusal.js'
import type { EntryOf } from '../../evidence/entry.js'
import { feedName, ofType, type StoredItem } from '../feeds.js'
import { keyOf, keysOf, trueMatches } from '../lookup.js'
import {
  type Consumer,
  type Content,
  type DecisionRecord,
  type EnvelopeRecord,
  erasureOf,
  holdsContent,
  type ItemsByType,
  type ItemType,
} from '../records.js'
import type { Changes, ItemRun, Lookup, Run, Snapshot, Space, Store } from '../store.js'
import { readAliases } from './aliases.js'
import { readConsumers } from './consumers.js'
import type { Driver } from './driver.js'
import { readFact } from './facts.js'
import { ownerOf } from './owner.js'
import { pageOf } from './pages.js'
import { Tables } from './tables.js'

export class SqliteStore implements Store {
  readonly id: string
  #loaded?: Tables
  readonly #damaged = new Set<string>()

  /** The store must have been claimed and upgraded. `damaged` is called once for each table that has a damaged row. */
  constructor(
    private readonly driver: Driver,
    private readonly damaged: (table: string) => void,
  ) {
    this.id = ownerOf(driver).id
  }

  async snapshot(): Promise<Snapshot> {
    return this.#tables.snapshot()
  }

  async records(which: number[] | Run): Promise<DecisionRecord[]> {
    const { records } = this.#tables
    return Array.isArray(which) ? records.at('', which) : records.after('', which.after, which.most, () => true)
  }

  async find(lookup: Lookup): Promise<DecisionRecord[]> {
    return trueMatches(this.#tables.records.at('', this.#tables.keys.find(keysOf(lookup))), lookup)
  }

  async recordsAbout(subject: string, { after, most }: Run): Promise<DecisionRecord[]> {
    const { records, keys } = this.#tables
    const found: DecisionRecord[] = []
    for (const id of keys.find([keyOf(subject)]))
      if (id > after && found.length < most)
        found.push(...records.at('', [id]).filter(({ about }) => about?.subjects.includes(subject)))
    return found
  }

  async contents(ids: number[]): Promise<Map<number, Content>> {
    return this.#tables.contents.read(ids)
  }

  async dueForErasure(now: number, retentionMs: number, most: number, after = 0): Promise<EnvelopeRecord[]> {
    const query = `SELECT page FROM record_pages WHERE deadline <= ?1 AND page >= ?3
      UNION ALL SELECT page FROM record_pages WHERE done_at <= ?2 AND page >= ?3 LIMIT ?4`
    const changed = this.#tables.records.changed('').filter((page) => page >= pageOf(after))
    // A page can be listed twice, and a page that has changed may no longer be due.
    const count = 2 * (most + 1 + changed.length)
    const rows = this.driver.all<{ page: number }>(query, now, now - retentionMs, pageOf(after), count)
    const due: EnvelopeRecord[] = []
    for (const page of new Set([...rows.map((row) => row.page), ...changed])) {
      if (due.length >= most) break
      due.push(...this.#heldIn(page, after).filter((record) => erasureOf(record, retentionMs) <= now))
    }
    return due.slice(0, most)
  }

  async nextErasure(retentionMs: number, after = 0): Promise<number> {
    // The index answers for the other pages.
    const pages = [...this.#tables.records.changed(''), ...(after ? [pageOf(after)] : [])]
    const others = 'FROM record_pages WHERE page >= ?1 AND page NOT IN (SELECT value FROM json_each(?2))'
    const first = this.#tables.records.ask<{ deadline: number | null; done: number | null }>(
      `SELECT (SELECT min(deadline) ${others} AND deadline IS NOT NULL) AS deadline,
              (SELECT min(done_at) ${others} AND done_at IS NOT NULL) AS done`,
      pageOf(after),
      `[${pages}]`,
    )
    let next = Math.min(
      first?.deadline ?? Number.POSITIVE_INFINITY,
      (first?.done ?? Number.POSITIVE_INFINITY) + retentionMs,
    )
    for (const page of pages)
      for (const record of this.#heldIn(page, after)) next = Math.min(next, erasureOf(record, retentionMs))
    return next
  }

  async items<Type extends ItemType = 'envelope'>(
    peer: string,
    which: number[] | ItemRun,
    type?: Type,
    queue?: string,
  ): Promise<ItemsByType[Type][]> {
    const [{ feeds }, feed] = [this.#tables, feedName(peer, type, queue)]
    if (Array.isArray(which)) return ofType(feeds.at(feed, which), type)
    const { after, most, state } = which
    const isWanted = (item: StoredItem): boolean => item.state === (state ?? item.state)
    return ofType(feeds.after(feed, after, most, isWanted, state && `${state} = 1`), type)
  }

  async itemsOf<Type extends ItemType = 'envelope'>(envelopes: number[], type?: Type): Promise<ItemsByType[Type][]> {
    return ofType(this.#tables.itemsOf(envelopes), type)
  }

  async lines(first: number, last: number, bytes: number): Promise<string[]> {
    return this.#tables.ledger.read(first, last, bytes)
  }

  async termsBefore(seq: number): Promise<EntryOf<'terms'> | undefined> {
    return this.#tables.ledger.termsBefore(seq)
  }

  async hashes(places: number[]): Promise<Map<number, string>> {
    return this.#tables.hashes.read(places)
  }

  async consumers(peer: string, name?: string): Promise<Consumer[]> {
    return readConsumers(this.driver, peer, name)
  }

  async aliases(hub: string, aliases: string[]): Promise<Map<string, string>> {
    return readAliases(this.driver, hub, aliases)
  }

  async note<T>(name: string): Promise<T | undefined> {
    return readFact(this.driver, `note ${name}`)
  }

  async space(moreBytes: number): Promise<Space> {
    const space = this.driver.space(moreBytes)
    if (space.damage || this.#damaged.size === 0) return space
    const message = `Damaged rows were found in ${[...this.#damaged].join(', ')}, and what they held is lost. Check the disk.`
    return { ...space, damage: new Refusal('store-damaged', message) }
  }

  async commit(changes: Changes): Promise<void> {
    this.#write((tables) => tables.commit(changes))
  }

  async scrub(): Promise<void> {
    this.driver.scrub()
  }

  /** Moves the recent commits into the tables, where a damaged row costs less and other code can read them. */
  compact(): void {
    this.#write((tables) => tables.compact())
  }

  get #tables(): Tables {
    this.#loaded ??= new Tables(this.driver, (table) => {
      if (!this.#damaged.has(table)) this.damaged(table)
      this.#damaged.add(table)
    })
    return this.#loaded
  }

  #write(work: (tables: Tables) => void): void {
    const tables = this.#tables
    try {
      this.driver.transaction(() => work(tables))
    } catch (error) {
      this.#loaded = undefined
      throw error
    }
  }

  #heldIn(page: number, after: number): EnvelopeRecord[] {
    const held = this.#tables.records.read('', page).filter(holdsContent)
    return held.filter(({ id }) => id > after)
  }
}
