// A shard's tables, and how a set of changes goes into them.

import { ensure } from '../../base/collections.js'
import { type StoredItem, storedFeeds } from '../feeds.js'
import { type DecisionRecord, deadlineOf, holdsContent } from '../records.js'
import type { ShardState } from '../state.js'
import { type Changes, conflict } from '../store.js'
import { writeAliases } from './aliases.js'
import { Cache } from './cache.js'
import { Contents } from './contents.js'
import type { Driver } from './driver.js'
import { readFact, writeFact } from './facts.js'
import { writeHashes } from './hashes.js'
import { Keys } from './keys.js'
import { LedgerLines } from './ledger.js'
import { PAGE_LENGTH, Pages, type PageTable } from './pages.js'

/** An envelope's id, and the place of each of its feed items. */
type Releases = [envelope: number, places: [peer: string, position: number][]]

const earliest = (times: number[]): number | null => (times.length > 0 ? Math.min(...times) : null)
const hasState = (wanted: string) => (items: StoredItem[]) => Number(items.some(({ state }) => state === wanted))

const RECORDS: PageTable<DecisionRecord> = {
  name: 'record_pages',
  placeOf: ({ id }) => id,
  columns: {
    deadline: (records) => earliest(records.filter(holdsContent).map(deadlineOf)),
    done_at: (records) => earliest(records.filter(holdsContent).flatMap(({ doneAt }) => doneAt ?? [])),
  },
}
const FEEDS: PageTable<StoredItem> = {
  name: 'feed_pages',
  placeOf: ({ position }) => position,
  columns: { queued: hasState('queued'), parked: hasState('parked') },
}
const RELEASES: PageTable<Releases> = { name: 'release_pages', placeOf: ([envelope]) => envelope, columns: {} }

export class Tables {
  readonly records: Pages<DecisionRecord>
  readonly feeds: Pages<StoredItem>
  readonly contents: Contents
  readonly ledger: LedgerLines
  readonly keys: Keys
  readonly #releases: Pages<Releases>
  readonly #cache: Cache
  /** The pages of records that were found damaged. The next commit erases their content, because nothing else would. */
  readonly #lost = new Set<number>()

  /** `damaged` is called for each row that fails its checksum. Such a row reads as empty. */
  constructor(
    private readonly driver: Driver,
    damaged: (table: string) => void,
  ) {
    this.#cache = new Cache(() => driver.cacheBytes)
    this.records = new Pages(driver, this.#cache, RECORDS, (table, page) => {
      this.#lost.add(page)
      damaged(table)
    })
    this.feeds = new Pages(driver, this.#cache, FEEDS, damaged)
    this.#releases = new Pages(driver, this.#cache, RELEASES, damaged)
    this.contents = new Contents(driver, this.#cache, driver.key)
    this.ledger = new LedgerLines(driver, this.#cache, damaged)
    this.keys = new Keys(driver, (after, most) => this.records.after('', after, most, () => true))
  }

  itemsOf(envelopes: number[]): StoredItem[] {
    return [...this.#positionsOf(envelopes)].flatMap(([peer, positions]) => this.feeds.at(peer, positions))
  }

  /** Runs `write` as one transaction. If it fails, the caches are dropped, because they may be ahead of the file. */
  transaction(write: () => void): void {
    try {
      this.driver.transaction(write)
    } catch (error) {
      this.#cache.clear()
      this.keys.forget()
      throw error
    }
  }

  commit(changes: Changes): void {
    const { shard, lines, records } = changes
    this.transaction(() => {
      const before = readFact<ShardState>(this.driver, 'shard')
      if ((before?.version ?? 0) !== shard.version - 1) throw conflict()
      const added = [...records].flatMap(([id, record]) => (record && id > (before?.head.seq ?? 0) ? [record] : []))
      this.keys.add(added, shard.head.seq)
      this.ledger.append(shard.head.seq + 1 - lines.length, lines)
      this.#dropLost()
      this.write(changes)
    })
  }

  /** Writes everything except the ledger's lines and the records' keys. */
  write(changes: Changes): void {
    const { driver } = this
    this.#writeItems(storedFeeds(changes))
    this.#forget([...changes.records].flatMap(([id, record]) => (record ? [] : [id])))
    this.records.write('', changes.records)
    if (changes.contents.size > 0) this.contents.write(changes.contents)

    for (const [seq, line] of changes.termsLines) this.ledger.keepTerms(seq, line)
    writeHashes(driver, changes)
    if (changes.dropLinesThrough) this.ledger.dropThrough(changes.dropLinesThrough)
    for (const [peer, names] of changes.names) {
      for (const [name, position] of names) {
        if (position === undefined) driver.run('DELETE FROM names WHERE peer = ? AND name = ?', peer, name)
        else driver.run('INSERT OR REPLACE INTO names VALUES (?, ?, ?)', peer, name, position)
      }
    }
    writeAliases(driver, changes)
    for (const [name, value] of changes.notes) writeFact(driver, `note ${name}`, value)
    for (const [peer, state] of changes.peers) writeFact(driver, `peer ${peer}`, state)
    writeFact(driver, 'shard', changes.shard)
  }

  #writeItems(feeds: Map<string, Map<number, StoredItem>>): void {
    const releases = new Map<number, Releases>()
    for (const [peer, items] of feeds) {
      const known = new Set(this.feeds.at(peer, [...items.keys()]).map(({ position }) => position))
      for (const { envelope, position } of items.values()) {
        if (known.has(position)) continue
        const places = releases.get(envelope)?.[1] ?? [...(this.#releases.at('', [envelope])[0]?.[1] ?? [])]
        places.push([peer, position])
        releases.set(envelope, [envelope, places])
      }
      this.feeds.write(peer, items)
    }
    this.#releases.write('', releases)
  }

  #dropLost(): void {
    for (const page of this.#lost) {
      const places = Array.from({ length: PAGE_LENGTH }, (_, index) => page * PAGE_LENGTH + index)
      const kept = this.records.read('', page).map(({ id }) => id)
      const orphans = emptied(places.filter((place) => !kept.includes(place)))
      this.contents.write(new Map(orphans))
      this.records.write('', orphans)
    }
    this.#lost.clear()
  }

  #forget(ids: number[]): void {
    for (const [peer, positions] of this.#positionsOf(ids)) this.feeds.write(peer, emptied(positions))
    this.#releases.write('', emptied(ids))
    this.keys.remove(this.records.at('', ids))
  }

  #positionsOf(envelopes: number[]): Map<string, number[]> {
    const positions = new Map<string, number[]>()
    for (const [, places] of this.#releases.at('', envelopes))
      for (const [peer, position] of places) ensure(positions, peer, () => []).push(position)
    return positions
  }
}

function emptied(places: number[]): [number, undefined][] {
  return places.map((place) => [place, undefined])
}
