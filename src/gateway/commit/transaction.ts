// The next commit while it is being built: a view of the store with the changes of the jobs that have run so far.

import { merged } from '../../base/collections.js'
import type { Refusal } from '../../base/refusal.js'
import type { Setup } from '../../config/setup.js'
import {
  chainEntry,
  type Entry,
  type EntryFields,
  type EntryTexts,
  type LedgerPosition,
  needsWitness,
} from '../../evidence/entry.js'
import { entryAt } from '../../store/entries.js'
import {
  byId,
  type Consumer,
  type Content,
  copyRecord,
  type DecisionRecord,
  type EnvelopeRecord,
  type ErasableRecord,
  type FeedItem,
  type ItemsByType,
  type ItemType,
  isAccepted,
  type QueueItem,
} from '../../store/records.js'
import { addTo, NEW_PEER, type PeerState, type ShardState } from '../../store/state.js'
import type { Run } from '../../store/store.js'
import { Changes, type Lookup, type Snapshot, type StoreReader } from '../../store/store.js'
import { addLeaf } from '../../store/tree.js'
import { noteOutcomes } from './outcomes.js'

export class Transaction {
  readonly changes: Changes
  /** Counts the changes, so that the writer can tell whether a job made any. */
  edits = 0
  /** The ledger's time: the clock's, but never earlier than a time already recorded or signed. */
  now: number
  /** The records whose erasure must go into the journal before this commit. */
  readonly unjournaled = new Set<number>()
  /** Each record that was looked up or added, under its message id and under its digest. */
  readonly #found = new Map<string, number[]>()
  readonly #stored = new Map<number, DecisionRecord>()
  /** The stored consumers of each peer whose whole list has been read, by name. */
  readonly #consumers = new Map<string, Map<string, Consumer>>()
  readonly #newItems = new Map<number, QueueItem[]>()

  constructor(
    private readonly store: StoreReader,
    private readonly before: Snapshot,
    readonly setup: Setup,
    readonly clockTime: number,
    notBefore: number,
    /** Set if another replica has put newer settings in force. A job that decides by `setup` must throw it. */
    readonly outdated?: Refusal,
  ) {
    const { shard } = before
    this.now = Math.max(clockTime, shard.head.at, shard.sealedAt ?? 0, notBefore)
    const next = merged(shard, { version: shard.version + 1, aliveAt: clockTime, decisions: merged(shard.decisions) })
    this.changes = new Changes(next, this.now)
  }

  get shard(): ShardState {
    return this.changes.shard
  }

  /** The hash of the entry that records `setup`'s terms. */
  get termsEntry(): string {
    return this.shard.terms?.entry as string
  }

  /** Gives direct access to the changes. Calling it forces a commit, even if nothing is then changed. */
  change(): Changes {
    this.edits++
    return this.changes
  }

  append<Type extends Entry['type']>(type: Type, fields: EntryFields<Type>, texts?: EntryTexts): LedgerPosition {
    const { shard, lines, termsLines } = this.change()
    const { line, position } = chainEntry(shard.head, this.now, type, fields, texts)
    lines.push(line)
    if (type === 'terms') termsLines.set(position.seq, line)
    addLeaf(this.changes, position, type === 'restored')
    shard.news = needsWitness(type) ? undefined : (shard.news ?? shard.head.seq)
    shard.head = position
    noteOutcomes(shard, type, fields, texts)
    return position
  }

  countDecision(decision: string, count = 1): void {
    addTo(this.change().shard.decisions, decision, count)
  }

  peer(id: string): Readonly<PeerState> {
    return this.changes.peers.get(id) ?? this.before.peers.get(id) ?? NEW_PEER
  }

  /** The peers in the settings, and removed peers that the store still has counts for. */
  get knownPeers(): string[] {
    return [...new Set([...this.setup.peers.keys(), ...this.before.peers.keys()])]
  }

  editPeer(id: string): PeerState {
    const { peers } = this.change()
    let peer = peers.get(id)
    if (!peer) {
      const stored = this.peer(id)
      const { parked, retrying, waitingBytes } = stored
      peer = merged(stored, { parked: merged(parked), retrying: merged(retrying), waitingBytes: merged(waitingBytes) })
      peer.recovering &&= { ...peer.recovering }
      peer.asking &&= { ...peer.asking }
      peer.streams &&= { ...peer.streams }
      peer.queues &&= peer.queues.map((queue) => ({
        ...queue,
        parked: { ...queue.parked },
        waitingBytes: { ...queue.waitingBytes },
      }))
      peers.set(id, peer)
    }
    return peer
  }

  /** Loads, in one query, the records that `withMessageId` and `withDigest` will be asked for. */
  async lookUp(lookups: Lookup[]): Promise<void> {
    const unasked = (kind: 'messageIds' | 'digests'): string[] =>
      lookups.flatMap((lookup) => lookup[kind] ?? []).filter((name) => !this.#found.has(`${kind} ${name}`))
    const [messageIds, digests] = [unasked('messageIds'), unasked('digests')]
    const records = await this.store.find({ messageIds, digests })
    for (const messageId of messageIds) this.#found.set(`messageIds ${messageId}`, [])
    for (const digest of digests) this.#found.set(`digests ${digest}`, [])
    for (const record of records) {
      this.#stored.set(record.id, record)
      this.#index(record)
    }
    // The store does not have the records that this transaction has added.
    for (const record of this.changes.records.values()) if (record) this.#index(record)
  }

  withMessageId(messageId: string): DecisionRecord[] {
    return this.#recordsUnder(`messageIds ${messageId}`)
  }

  withDigest(digest: string): DecisionRecord[] {
    return this.#recordsUnder(`digests ${digest}`)
  }

  async records(ids: number[]): Promise<DecisionRecord[]> {
    const { records } = this.changes
    for (const record of await this.store.records(ids.filter((id) => !records.has(id))))
      this.#stored.set(record.id, record)
    return ids.flatMap((id) => this.#record(id) ?? [])
  }

  async envelopes(ids: number[]): Promise<Map<number, EnvelopeRecord>> {
    return byId((await this.records(ids)).filter(isAccepted))
  }

  /** A run of the records about a data subject. The last run also has those that this transaction has added. */
  async recordsAbout(subject: string, run: Run): Promise<{ records: DecisionRecord[]; isEnd: boolean }> {
    const stored = await this.store.recordsAbout(subject, run)
    const isEnd = stored.length < run.most
    for (const record of stored) this.#stored.set(record.id, record)
    const changed = isEnd ? [...this.changes.records.values()] : []
    const added = changed.flatMap((each) =>
      each?.about?.subjects.includes(subject) && each.id > run.after ? each : [],
    )
    const ids = new Set([...stored, ...added].map(({ id }) => id))
    return { records: [...ids].flatMap((id) => this.#record(id) ?? []), isEnd }
  }

  addRecord(record: DecisionRecord): void {
    this.change().records.set(record.id, record)
    this.#index(record)
  }

  /** The copy of a record that this commit will write. */
  edit<Edited extends ErasableRecord>(record: Edited): Edited {
    const { records } = this.change()
    const copy = records.get(record.id) ?? (isAccepted(record) ? copyRecord(record) : { ...record })
    records.set(record.id, copy)
    return copy as Edited
  }

  async contents(ids: number[]): Promise<Map<number, Content | undefined>> {
    const { contents } = this.changes
    const stored = await this.store.contents(ids.filter((id) => !contents.has(id)))
    return new Map(ids.map((id) => [id, contents.get(id) ?? stored.get(id)]))
  }

  /** These items as this transaction has left them. */
  current<Item extends QueueItem>(stored: Item[]): Item[] {
    return stored.map((item) => this.changes.replacementOf(item) ?? item)
  }

  async itemsAt<Type extends ItemType = 'envelope'>(
    peer: string,
    positions: number[],
    type?: Type,
    queue?: string,
  ): Promise<ItemsByType[Type][]> {
    return this.current(await this.store.items(peer, positions, type, queue))
  }

  async itemsOf<Type extends ItemType = 'envelope'>(envelopes: number[], type?: Type): Promise<ItemsByType[Type][]> {
    const added = envelopes.flatMap((id) => this.#newItems.get(id) ?? [])
    const wanted = added.filter((item) => (item.type ?? 'envelope') === (type ?? 'envelope')) as ItemsByType[Type][]
    return this.current([...(await this.store.itemsOf(envelopes, type)), ...wanted])
  }

  /**
   * Reads stored items in `state`, without those that this transaction moved out of it. `last` is the last position
   * read.
   */
  async feed<Type extends ItemType = 'envelope'>(
    peer: string,
    after: number,
    most: number,
    state: FeedItem['state'] | 'any',
    type?: Type,
    queue?: string,
  ): Promise<{ items: ItemsByType[Type][]; last?: number; isEnd: boolean }> {
    const only = state === 'queued' || state === 'parked' ? state : undefined
    const stored = await this.store.items(peer, { after, most, state: only }, type, queue)
    const items = this.current(stored).filter((item) => state === 'any' || item.state === state)
    return { items, last: stored.at(-1)?.position, isEnd: stored.length < most }
  }

  /** Use the functions in items.ts, work-items.ts and erasure/notices.ts instead, because they keep the counts up to date. */
  putItem(item: QueueItem, isNew = false): void {
    this.change().putItem(item)
    if (isNew) this.#newItems.get(item.envelope)?.push(item) ?? this.#newItems.set(item.envelope, [item])
  }

  /** To change a consumer, use `reviseConsumer`, which keeps the counts up to date. */
  async consumer(peer: string, name: string): Promise<Consumer | undefined> {
    const [changed, stored] = [this.changes.consumers.get(peer), this.#consumers.get(peer)]
    if (changed?.has(name)) return changed.get(name)
    return stored ? stored.get(name) : (await this.store.consumers(peer, name))[0]
  }

  /** In order of name. */
  async consumers(peer: string): Promise<Consumer[]> {
    const stored =
      this.#consumers.get(peer) ?? new Map((await this.store.consumers(peer)).map((each) => [each.name, each]))
    this.#consumers.set(peer, stored)
    const all = [...new Map([...stored, ...(this.changes.consumers.get(peer) ?? [])]).values()]
    return all.filter((each) => each !== undefined).sort((a, b) => (a.name < b.name ? -1 : 1))
  }

  /** A committed entry, unless it has been pruned. */
  entry(seq: number): ReturnType<typeof entryAt> {
    return entryAt(this.store, this.shard, seq)
  }

  termsBefore(seq: number): ReturnType<StoreReader['termsBefore']> {
    return this.store.termsBefore(seq)
  }

  async note<T>(name: string): Promise<T | undefined> {
    const { notes } = this.changes
    return notes.has(name) ? (notes.get(name) as T) : await this.store.note<T>(name)
  }

  #record(id: number): DecisionRecord | undefined {
    const { records } = this.changes
    return records.has(id) ? records.get(id) : this.#stored.get(id)
  }

  #recordsUnder(key: string): DecisionRecord[] {
    return (this.#found.get(key) ?? []).flatMap((id) => this.#record(id) ?? [])
  }

  /** Indexes a record only under keys that were looked up. The store may have more records under any other key. */
  #index({ id, messageId, digest }: DecisionRecord): void {
    for (const ids of [this.#found.get(`messageIds ${messageId}`), this.#found.get(`digests ${digest}`)])
      if (ids && !ids.includes(id)) ids.push(id)
  }
}
