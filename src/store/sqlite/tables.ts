// A shard's tables, and how a set of changes goes into them.

import { decryptMembers, encryptMembers } from '../encrypted-members.js'
import { type StoredItem, storedItems } from '../feeds.js'
import { type DecisionRecord, deadlineOf, holdsContent } from '../records.js'
import { NEW_SHARD, type PeerState, type ShardState } from '../state.js'
import { type Changes, conflict, type Snapshot } from '../store.js'
import type { StoreKey } from '../store-key.js'
import { writeAliases } from './aliases.js'
import { Cache } from './cache.js'
import { writeConsumers } from './consumers.js'
import { Contents } from './contents.js'
import type { Driver } from './driver.js'
import { readFact, readFacts, writeFact } from './facts.js'
import { TreeHashes } from './hashes.js'
import { Keys } from './keys.js'
import { LedgerLines } from './ledger.js'
import { PAGE_LENGTH, Pages, type PageTable } from './pages.js'
import { type Deferred, RecentCommits } from './recent.js'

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

function recordsUnder(key?: StoreKey): PageTable<DecisionRecord> {
  if (!key) return RECORDS
  return {
    ...RECORDS,
    stored: { write: (each) => encryptMembers(each, key), read: (each) => decryptMembers(each, key) },
  }
}

/** Its memory may be ahead of the file after a failed transaction, so it must then be replaced by a new instance. */
export class Tables {
  readonly records: Pages<DecisionRecord>
  readonly feeds: Pages<StoredItem>
  readonly contents: Contents
  readonly ledger: LedgerLines
  readonly hashes: TreeHashes
  readonly keys: Keys
  readonly #releases: Pages<Releases>
  readonly #recent: RecentCommits
  #shard: ShardState
  /** The peers that have changed since the last flush. */
  readonly #peers = new Map<string, PeerState>()
  /** The pages of records that were found damaged. The next commit erases their content, because nothing else would. */
  readonly #lost = new Set<number>()

  /** `damaged` is called for each row that fails its checksum. Such a row reads as empty. */
  constructor(
    private readonly driver: Driver,
    damaged: (table: string) => void,
  ) {
    const cache = new Cache(() => driver.cacheBytes)
    this.records = new Pages(driver, cache, recordsUnder(driver.key), (table, page) => {
      this.#lost.add(page)
      damaged(table)
    })
    this.feeds = new Pages(driver, cache, FEEDS, damaged)
    this.#releases = new Pages(driver, cache, RELEASES, damaged)
    this.contents = new Contents(driver, cache, driver.key)
    this.ledger = new LedgerLines(driver, cache, damaged)
    this.hashes = new TreeHashes(driver)
    this.keys = new Keys(driver, (after, most) => this.records.after('', after, most, () => true))
    this.#recent = new RecentCommits(driver)
    this.#shard = readFact(driver, 'shard') ?? NEW_SHARD
    for (const commit of this.#recent.read(this.#shard.version)) this.#apply(commit)
  }

  snapshot(): Snapshot {
    const { shard, peers } = structuredClone({ shard: this.#shard, peers: this.#peers })
    return { shard, peers: new Map([...readFacts<PeerState>(this.driver, 'peer'), ...peers]) }
  }

  itemsOf(envelopes: number[]): StoredItem[] {
    return this.#placesOf(envelopes).flatMap(([feed, position]) => this.feeds.at(feed, [position]))
  }

  /** Call it in a transaction, like every method that writes. */
  commit(changes: Changes): void {
    const { version, head } = this.#shard
    if (version !== changes.shard.version - 1) throw conflict()
    const deferred = deferredIn(changes)
    this.keys.add(deferred.records.filter(({ id }) => id > head.seq))
    this.#apply(deferred)
    this.#writeAtOnce(changes)
    if (changes.dropLinesThrough || deferred.records.length < changes.records.size) this.#prune(changes)
    else if (this.#lost.size > 0 || !this.#recent.add(deferred)) this.#flush()
  }

  /** Writes changes that are not a commit, for an upgrade. The caller writes the records' keys. */
  write(changes: Changes): void {
    this.#apply(deferredIn(changes))
    this.#writeAtOnce(changes)
    this.#flush()
  }

  /** Leaves every commit in the tables, and none among the recent commits. */
  compact(): void {
    if (!this.#recent.isEmpty) this.#flush()
    this.#recent.clear()
  }

  /** Changes only what is in memory. */
  #apply({ shard, peers, lines, hashes, records, items }: Deferred): void {
    this.#shard = shard
    for (const [id, state] of peers) this.#peers.set(id, state)
    this.ledger.add(shard.head.seq + 1 - lines.length, lines)
    this.hashes.add(hashes)
    for (const record of records) this.records.set('', record.id, record)
    for (const item of items) {
      const { peer, position, envelope } = item
      if (this.feeds.set(peer, position, item)) continue
      const releases: Releases = this.#releases.at('', [envelope])[0] ?? [envelope, []]
      releases[1].push([peer, position])
      this.#releases.set('', envelope, releases)
    }
  }

  #writeAtOnce(changes: Changes): void {
    const { driver } = this
    if (changes.contents.size > 0) this.contents.write(changes.contents)
    for (const [seq, line] of changes.termsLines) this.ledger.keepTerms(seq, line)
    writeConsumers(driver, changes)
    writeAliases(driver, changes)
    for (const [name, value] of changes.notes) writeFact(driver, `note ${name}`, value)
  }

  /** Writes what has changed only in memory. */
  #flush(): void {
    this.#dropLost()
    for (const table of [this.records, this.feeds, this.#releases, this.ledger, this.hashes]) table.flush()
    this.keys.flush(this.#shard.head.seq)
    for (const [id, state] of this.#peers) writeFact(this.driver, `peer ${id}`, state)
    this.#peers.clear()
    writeFact(this.driver, 'shard', this.#shard)
    this.#recent.restart()
  }

  #dropLost(): void {
    for (const page of this.#lost) {
      const places = Array.from({ length: PAGE_LENGTH }, (_, index) => page * PAGE_LENGTH + index)
      const kept = this.records.read('', page).map(({ id }) => id)
      const orphans = places.filter((place) => !kept.includes(place))
      this.contents.write(new Map(orphans.map((id) => [id, undefined])))
      for (const id of orphans) this.records.set('', id, undefined)
    }
    this.#lost.clear()
  }

  /** Deletes records, with their items, and ledger lines. Old rows of recent commits may have copies, and go too. */
  #prune({ records, dropLinesThrough }: Changes): void {
    const ids = [...records].flatMap(([id, record]) => (record ? [] : [id]))
    for (const [feed, position] of this.#placesOf(ids)) this.feeds.set(feed, position, undefined)
    this.keys.remove(this.records.at('', ids))
    for (const id of ids) for (const table of [this.#releases, this.records]) table.set('', id, undefined)
    this.#flush()
    if (dropLinesThrough) this.ledger.dropThrough(dropLinesThrough)
    this.#recent.clear()
  }

  #placesOf(envelopes: number[]): Releases[1] {
    return this.#releases.at('', envelopes).flatMap(([, places]) => places)
  }
}

function deferredIn(changes: Changes): Deferred {
  const { shard, lines, hashes } = changes
  const records = [...changes.records.values()].filter((record) => record !== undefined)
  const items = storedItems(changes)
  return { shard, lines, hashes, peers: [...changes.peers], records, items }
}
