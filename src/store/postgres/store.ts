// One shard on PostgreSQL. It keeps nothing in memory, so that any number of replicas can share it.

import { Refusal } from '../../base/refusal.js'
import type { EntryOf } from '../../evidence/entry.js'
import { aliasRowNames, decryptAliases } from '../aliases.js'
import { decryptMembers, type StoredRecord } from '../encrypted-members.js'
import { feedName, ofType } from '../feeds.js'
import { keyOf, keysOf, trueMatches } from '../lookup.js'
import { unpack } from '../packing.js'
import type { Consumer, Content, DecisionRecord, EnvelopeRecord, ItemsByType, ItemType } from '../records.js'
import type { PeerState, ShardState } from '../state.js'
import {
  type Changes,
  conflict,
  type ItemRun,
  type Lookup,
  type Run,
  type ShardLock,
  type Snapshot,
  type Space,
  type Store,
} from '../store.js'
import type { StoreKey } from '../store-key.js'
import { BYTES, removedIn, Statement, type Target } from './changes.js'
import type { PostgresClusterStore } from './cluster.js'
import type { Database, SqlTransaction } from './database.js'
import { instanceIn } from './schema.js'

/** How often a replica that waits for the shard's lock checks whether the holder has frozen. */
const EVICT_EVERY_MS = 1000

/** The most ledger rows that one query reads. */
const LEDGER_ROWS = 1024

interface HeadRow {
  state: string
  bytes: number
  peers: [string, string][] | null
}

export class PostgresStore implements Store, Target {
  readonly schema: string
  /** The shard's size at the last commit that this replica knows of. */
  #bytes = 0
  damage?: Refusal

  constructor(
    private readonly database: Database,
    private readonly cluster: PostgresClusterStore,
    readonly key: StoreKey,
    readonly shard: number,
    readonly id: string,
  ) {
    this.schema = database.schema
  }

  async snapshot(): Promise<Snapshot> {
    const [head] = await this.database.query<HeadRow>(this.#headQuery, [''])
    return this.#snapshotOf(head as HeadRow)
  }

  records(which: number[] | Run): Promise<DecisionRecord[]> {
    return this.#decrypted(this.#select(`SELECT record FROM ${this.#from('records')}`, [], 'id', which))
  }

  async find(lookup: Lookup): Promise<DecisionRecord[]> {
    const keys = keysOf(lookup)
    if (keys.length === 0) return []
    const ids = `SELECT id FROM ${this.#from('record_keys')} AND key = ANY ($1::bigint[])`
    const query = `SELECT record FROM ${this.#from('records')} AND id = ANY (ARRAY(${ids})) ORDER BY id`
    return trueMatches(await this.#decrypted(this.#all(query, `{${keys}}`)), lookup)
  }

  recordsAbout(subject: string, run: Run): Promise<DecisionRecord[]> {
    const ids = `SELECT id FROM ${this.#from('record_keys')} AND key = $1`
    const query = `SELECT record FROM ${this.#from('records')} AND id = ANY (ARRAY(${ids})) AND strpos(record, $2) > 0`
    return this.#decrypted(this.#select(query, [keyOf(subject), subject], 'id', run))
  }

  async contents(ids: number[]): Promise<Map<number, Content>> {
    const found = new Map<number, Content>()
    if (ids.length === 0) return found
    const query = `SELECT id::float8, sealed FROM ${this.#from('contents')} AND id = ANY ($1::bigint[]) ORDER BY id`
    for (const { id, sealed } of await this.database.query<{ id: number; sealed: Buffer }>(query, [`{${ids}}`])) {
      const [fingerprint, chain = '', body, fileKey] =
        this.key.decrypt(sealed, `${this.id} ${id}`)?.toString().split('\t') ?? []
      if (body) found.set(id, { body, chain, fingerprint: fingerprint || undefined, fileKey: fileKey || undefined })
    }
    return found
  }

  /** A tab can be the separator, because the JSON written here contains none. */
  encrypt(id: number, { body, chain, fingerprint = '', fileKey = '' }: Content): Buffer {
    return this.key.encrypt(Buffer.from(`${fingerprint}\t${chain}\t${body}\t${fileKey}`), `${this.id} ${id}`)
  }

  dueForErasure(now: number, retentionMs: number, most: number, after = 0): Promise<EnvelopeRecord[]> {
    const due = (column: string, time: string): string =>
      `(SELECT id, record FROM ${this.#from('records')} AND ${column} <= ${time} AND id > $3 ORDER BY ${column} LIMIT $4)`
    const query = `SELECT record FROM (${due('deadline', '$1')} UNION ${due('done_at', '$2')}) AS due ORDER BY id LIMIT $4`
    return this.#decrypted(this.#all(query, now, now - retentionMs, after, most))
  }

  async nextErasure(retentionMs: number, after = 0): Promise<number> {
    const first = (column: string): string =>
      `(SELECT ${column} FROM ${this.#from('records')} AND ${column} IS NOT NULL AND id > $1 ORDER BY ${column} LIMIT 1)`
    const query = `SELECT least(${first('deadline')}, ${first('done_at')} + $2, 'Infinity') AS next`
    return (await this.database.query<{ next: number }>(query, [after, retentionMs]))[0]?.next as number
  }

  async items<Type extends ItemType = 'envelope'>(
    peer: string,
    which: number[] | ItemRun,
    type?: Type,
    queue?: string,
  ): Promise<ItemsByType[Type][]> {
    const state = !Array.isArray(which) && which.state ? `AND state = '${which.state}'` : ''
    const query = `SELECT item FROM ${this.#from('items')} AND peer = $1 ${state}`
    return ofType(await this.#select(query, [feedName(peer, type, queue)], 'position', which), type)
  }

  async itemsOf<Type extends ItemType = 'envelope'>(envelopes: number[], type?: Type): Promise<ItemsByType[Type][]> {
    const query = `SELECT item FROM ${this.#from('items')} AND envelope = ANY ($1::bigint[]) ORDER BY peer, position`
    return envelopes.length > 0 ? ofType(await this.#all(query, `{${envelopes}}`), type) : []
  }

  async lines(first: number, last: number, bytes: number): Promise<string[]> {
    const found: string[] = []
    let size = 0
    for (const row of await this.#ledgerRows(first, last, bytes)) {
      const next = first + found.length
      if (row.first > next || size >= bytes) break
      for (const line of row.lines.slice(next - row.first, last + 1 - row.first)) {
        found.push(line)
        size += line.length
      }
    }
    return found
  }

  async termsBefore(seq: number): Promise<EntryOf<'terms'> | undefined> {
    const query = `SELECT line FROM ${this.#from('terms')} AND seq < $1 ORDER BY seq DESC LIMIT 1`
    return (await this.#all<EntryOf<'terms'>>(query, seq))[0]
  }

  async hashes(places: number[]): Promise<Map<number, string>> {
    const query = `SELECT place::float8, encode(hash, 'hex') AS hash FROM unnest($1::bigint[]) AS place, LATERAL (
        SELECT substring(hashes FROM (32 * least(place - first, 65536) + 1)::int FOR 32) AS hash
        FROM ${this.#from('tree')} AND first <= place ORDER BY first DESC LIMIT 1
      ) AS found WHERE octet_length(hash) = 32`
    const rows = await this.database.query<{ place: number; hash: string }>(query, [`{${places}}`])
    return new Map(rows.map(({ place, hash }) => [place, hash]))
  }

  consumers(peer: string, name?: string): Promise<Consumer[]> {
    const query = `SELECT record FROM ${this.#from('consumers')} AND peer = $1`
    return name === undefined ? this.#all(query, peer) : this.#all(`${query} AND name = $2`, peer, JSON.stringify(name))
  }

  async aliases(hub: string, aliases: string[]): Promise<Map<string, string>> {
    if (aliases.length === 0) return new Map()
    const query = `SELECT name, sealed FROM ${this.#from('aliases')} AND name = ANY ($1)`
    const rows = await this.database.query<{ name: string; sealed: string }>(query, [aliasRowNames(hub, aliases)])
    const values = new Map(rows.map(({ name, sealed }) => [name, sealed]))
    return decryptAliases(hub, aliases, (name) => values.get(name))
  }

  async note<T>(name: string): Promise<T | undefined> {
    return (await this.#all<T>(`SELECT value FROM ${this.#from('notes')} AND name = $1`, JSON.stringify(name)))[0]
  }

  async space(): Promise<Space> {
    return { used: this.#bytes, hasRoom: !this.cluster.room.isFull, damage: this.damage }
  }

  async lock(known?: ShardState): Promise<ShardLock> {
    const transaction = await this.database.begin()
    const evicting = setInterval(() => this.database.endSilentTransactions().catch(() => undefined), EVICT_EVERY_MS)
    const knownText = JSON.stringify(known ?? '')
    try {
      // This takes two statements. A statement that waits for the lock does not see the other rows of the commit it
      // waited for.
      const [, rows] = await Promise.all([
        transaction.query(`SELECT FROM ${this.#from('shards')} FOR UPDATE`),
        transaction.query<HeadRow & { in_force: string | null; instance: string }>(this.#headQuery, [knownText]),
      ])
      const head = rows[0] as (typeof rows)[number]
      const snapshot = this.#snapshotOf(head)
      return {
        snapshot: head.state === knownText ? undefined : snapshot,
        inForce: head.in_force ?? undefined,
        instance: head.instance,
        commit: (changes) => this.#write(transaction, snapshot.shard, changes),
        release: transaction.end,
      }
    } catch (error) {
      transaction.end()
      throw error
    } finally {
      clearInterval(evicting)
    }
  }

  async commit(changes: Changes): Promise<void> {
    const lock = await this.lock()
    await lock.commit(changes).finally(lock.release)
  }

  /** The gateway cannot wipe the server's write-ahead log. That is why content is encrypted. */
  async scrub(due?: { now: number; retentionMs: number }): Promise<void> {
    if (!due || !this.cluster.room.isFull) return
    const ids = `SELECT id FROM ${this.#from('records')} AND (deadline <= $1 OR done_at <= $2)`
    await this.#dropContents(`id IN (${ids})`, [due.now, due.now - due.retentionMs])
  }

  /** Deleting a row needs no space, so this works in a database that is full. */
  async #dropContents(where: string, values: unknown[]): Promise<void> {
    const { database, schema, shard } = this
    const transaction = await database.begin()
    const [, [dropped]] = await Promise.all([
      transaction.query(`SELECT FROM ${this.#from('shards')} FOR UPDATE`),
      transaction.query<{ bytes: string | null }>(
        `WITH dropped AS (DELETE FROM ${this.#from('contents')} AND ${where} RETURNING octet_length(sealed) AS size)
          SELECT sum(size + ${BYTES.row}) AS bytes FROM dropped`,
        values,
      ),
      transaction.commit(),
    ]).finally(transaction.end)
    // This is separate from the deletion, because even an update may need space.
    if (dropped?.bytes)
      await database.write(`UPDATE ${schema}.shards SET bytes = bytes - $1 WHERE shard = ${shard}`, [dropped.bytes])
  }

  async #write(transaction: SqlTransaction, before: ShardState, changes: Changes): Promise<void> {
    const { shard: state, dropLinesThrough: dropped } = changes
    if (before.version !== state.version - 1) throw conflict()
    const statement = new Statement(this).add(changes, before.head.seq)
    if (dropped) {
      const [row] = await this.#ledgerRows(dropped, dropped, 1)
      statement.dropLines(dropped)
      if (row) statement.addLines(dropped + 1, row.lines.slice(dropped + 1 - row.first))
    }
    const [[head]] = await Promise.all([
      transaction.query<{ bytes: number }>(statement.finish(changes), statement.values),
      transaction.commit(),
    ]).catch(async (error: unknown) => {
      if (!(await this.cluster.room.noteFailure(error))) throw error
      const erased = removedIn(changes.contents)
      if (erased.length > 0) await this.#dropContents('id = ANY ($1::bigint[])', [`{${erased}}`])
      throw new Refusal('store-full', "The gateway's database has no disk space. Try again once space is freed.", {
        retryAfter: 5,
      })
    })
    this.cluster.send({ type: 'committed', shard: this.shard, version: state.version })
    this.#bytes = head?.bytes ?? 0
  }

  /** The query leaves out the peers if the stored state equals $1. */
  get #headQuery(): string {
    const peers = `SELECT json_agg(ARRAY[peer, state]) FROM ${this.#from('peers')}`
    return `SELECT state, bytes::float8, CASE WHEN state <> $1 THEN (${peers}) END AS peers,
      ${instanceIn(this.schema)} AS instance,
      (SELECT in_force ->> 'hash' FROM ${this.schema}.gateway) AS in_force FROM ${this.#from('shards')}`
  }

  #snapshotOf({ state, bytes, peers }: HeadRow): Snapshot {
    this.#bytes = bytes
    return {
      shard: JSON.parse(state) as ShardState,
      peers: new Map(peers?.map(([peer, text]) => [peer, JSON.parse(text) as PeerState])),
    }
  }

  /** Reads about `bytes` of lines, starting at the row that holds `first`. Packing shrinks lines to about a third. */
  async #ledgerRows(first: number, last: number, bytes: number): Promise<{ first: number; lines: string[] }[]> {
    const start = `SELECT max(first) FROM ${this.#from('ledger')} AND first <= $1`
    const query = `SELECT first::float8, lines FROM (
        SELECT first, lines, sum(octet_length(lines)) OVER (ORDER BY first) - octet_length(lines) AS before
        FROM ${this.#from('ledger')} AND first >= (${start}) AND first <= $2 ORDER BY first LIMIT ${LEDGER_ROWS}
      ) AS rows WHERE before < $3::float8`
    const rows = await this.database.query<{ first: number; lines: Buffer }>(query, [first, last, bytes / 3])
    return rows.map(({ first, lines }) => {
      const text = unpack(lines)
      if (text === undefined)
        this.damage = new Refusal('store-damaged', 'A row of the ledger is damaged. Check the database.')
      return { first, lines: text?.split('\n') ?? [] }
    })
  }

  async #decrypted<T extends DecisionRecord>(records: Promise<StoredRecord[]>): Promise<T[]> {
    return (await records).map((record) => decryptMembers(record, this.key) as T)
  }

  #from(table: string): string {
    return `${this.schema}.${table} WHERE shard = ${this.shard}`
  }

  /** Narrows a query, whose parameters are `values`, to some values of the column `key`. */
  async #select<T>(query: string, values: unknown[], key: string, which: number[] | Run): Promise<T[]> {
    const next = values.length + 1
    if (!Array.isArray(which))
      return this.#all(
        `${query} AND ${key} > $${next} ORDER BY ${key} LIMIT $${next + 1}`,
        ...values,
        which.after,
        which.most,
      )
    const each = `SELECT (${query} AND ${key} = wanted) FROM unnest($${next}::bigint[]) AS wanted`
    return which.length > 0 ? this.#all(each, ...values, `{${which}}`) : []
  }

  /** Runs a query with one column of JSON values. The values arrive as one text, which is parsed once. */
  async #all<T>(query: string, ...values: unknown[]): Promise<T[]> {
    const joined = `SELECT array_to_string(ARRAY(${query}), ',') AS list`
    return JSON.parse(`[${(await this.database.query<{ list: string }>(joined, values))[0]?.list}]`) as T[]
  }
}
