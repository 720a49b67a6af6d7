// Builds one SQL statement for a whole commit, so that the commit costs one round trip however large it is.
import { inRuns } from '../../base/collections.js'
import { ALIAS_KEPT_MS, type AliasRow, aliasRows } from '../aliases.js'
import { encryptMembers } from '../encrypted-members.js'
import { storedItems } from '../feeds.js'
import { pairsOf } from '../lookup.js'
import { hashRows, LEDGER_ROW_BYTES, pack } from '../packing.js'
import { type Content, deadlineOf, holdsContent } from '../records.js'
import type { Changes } from '../store.js'
import type { StoreKey } from '../store-key.js'

/** The approximate size of a row with its indexes, without any content or ledger lines in it. */
export const BYTES = { record: 800, item: 550, row: 80 }

export interface Target {
  schema: string
  shard: number
  key: StoreKey
  encrypt(id: number, content: Content): Buffer
}

export class Statement {
  readonly values: unknown[] = []
  readonly #steps: string[] = []
  readonly #growth: string[] = []

  constructor(private readonly target: Target) {}

  /** Completes the statement, which returns the shard's size. */
  finish({ shard: state }: Changes): string {
    const { schema, shard } = this.target
    return `${this.#steps.length > 0 ? `WITH ${this.#steps.join(', ')}` : ''}
      UPDATE ${schema}.shards SET commits = ${state.version}, state = ${this.#value(JSON.stringify(state))},
        bytes = bytes ${this.#growth.join(' ')}
      WHERE shard = ${shard} RETURNING bytes::float8`
  }

  /** Records past the id `known` are new. */
  add(changes: Changes, known: number): this {
    this.#records(changes, known)
    this.#contents(changes)
    this.#items(changes)
    this.#facts(changes)
    this.addLines(changes.shard.head.seq + 1 - changes.lines.length, changes.lines)
    this.addHashes([changes.hashes])
    this.addAliases(aliasRows(changes), changes.at)
    return this
  }

  addLines(first: number, lines: string[]): void {
    let next = first
    const runs = inRuns(lines, LEDGER_ROW_BYTES, (line) => line.length).map((run) => {
      next += run.length
      return { first: next - run.length, last: next - 1, packed: pack(run.join('\n')) }
    })
    this.#insertBlobs(
      'ledger',
      runs.map(({ packed }) => packed),
      { first: runs.map((run) => run.first), last: runs.map((run) => run.last) },
    )
  }

  addHashes(runs: Changes['hashes'][]): void {
    const rows = runs.flatMap(hashRows)
    this.#insertBlobs(
      'tree',
      rows.map(({ bytes }) => bytes),
      { first: rows.map(({ first }) => first) },
    )
  }

  /**
   * Deletes every ledger row that begins at or before `seq`. The caller must add again any later lines in those rows.
   */
  dropLines(seq: number): void {
    this.#delete('ledger', `first <= ${seq}`, `octet_length(lines) + ${BYTES.row}`)
  }

  addAliases(all: AliasRow[], now?: number): void {
    const rows = [...new Map(all.map((row) => [row.name, row])).values()]
    if (rows.length === 0) return
    const names = this.#texts(rows.map(({ name }) => name))
    const values = rows.map(({ sealed }) => sealed)
    this.#upsert('aliases', 'name', {
      name: names,
      sealed: this.#value(values, 'text[]'),
      seen_at: this.#times(rows.map(({ seen_at }) => seen_at)),
    })
    if (now === undefined) return
    const { schema, shard } = this.target
    const oldest = `SELECT name FROM ${schema}.aliases WHERE shard = ${shard} AND seen_at < ${now - ALIAS_KEPT_MS}`
    this.#delete('aliases', `name IN (${oldest} LIMIT ${rows.length * 2}) AND name <> ALL (${names})`)
  }

  #records({ records: all }: Changes, known: number): void {
    const { schema, shard } = this.target
    const records = [...all.values()].filter((record) => record !== undefined)
    const held = records.map((record) => (holdsContent(record) ? record : undefined))
    // Only a new row needs its lookup keys.
    const pairs = records.map((record) => (record.id > known ? pairsOf(record) : []))
    if (records.length > 0) {
      const columns = {
        id: this.#numbers(records.map(({ id }) => id)),
        message_key: this.#numbers(pairs.map(([message]) => message?.[0] ?? 0)),
        digest_key: this.#numbers(pairs.map(([, digest]) => digest?.[0] ?? 0)),
        // Rows from release 0.2.0 have at most one other key, their parent's, in the column `parent_key`.
        other_keys: this.#texts(pairs.map((own) => `{${own.slice(2).map(([key]) => key)}}`)),
        deadline: this.#times(held.map((record) => record && deadlineOf(record))),
        done_at: this.#times(held.map((record) => record?.doneAt)),
        record: this.#json(records.map((record) => encryptMembers(record, this.target.key))),
      }
      this.#upsert('records', 'id', columns, ['deadline', 'done_at', 'record'], BYTES.record)
    }
    const keys = pairs.flat()
    if (keys.length > 0)
      this.#upsert('record_keys', 'key, id', {
        key: this.#numbers(keys.map(([key]) => key)),
        id: this.#numbers(keys.map(([, id]) => id)),
      })

    const removed = removedIn(all)
    if (removed.length === 0) return
    const ids = this.#numbers(removed)
    this.#delete('records', `id = ANY (${ids})`, BYTES.record)
    this.#delete('items', `envelope = ANY (${ids})`, BYTES.item)
    const theirs = `SELECT unnest(ARRAY[message_key, digest_key, parent_key] || other_keys::bigint[]), id FROM ${schema}.records WHERE shard = ${shard} AND id = ANY (${ids})`
    this.#delete('record_keys', `(key, id) IN (${theirs})`)
  }

  #contents({ contents }: Changes): void {
    const stored = [...contents].filter((entry): entry is [number, Content] => entry[1] !== undefined)
    const encrypted = stored.map(([id, content]) => this.target.encrypt(id, content))
    const onConflict = 'ON CONFLICT (shard, id) DO UPDATE SET sealed = excluded.sealed'
    this.#insertBlobs('contents', encrypted, { id: stored.map(([id]) => id) }, onConflict)
    const erased = removedIn(contents)
    if (erased.length > 0)
      this.#delete('contents', `id = ANY (${this.#numbers(erased)})`, `octet_length(sealed) + ${BYTES.row}`)
  }

  #items(changes: Changes): void {
    const removed = new Set(removedIn(changes.records))
    const items = storedItems(changes).filter((item) => !removed.has(item.envelope))
    if (items.length === 0) return
    const columns = {
      peer: this.#texts(items.map(({ peer }) => peer)),
      position: this.#numbers(items.map(({ position }) => position)),
      envelope: this.#numbers(items.map(({ envelope }) => envelope)),
      state: this.#texts(items.map(({ state }) => state)),
      item: this.#json(items),
    }
    this.#upsert('items', 'peer, position', columns, ['state', 'item'], BYTES.item)
  }

  #facts({ peers, notes, consumers, termsLines }: Changes): void {
    if (peers.size > 0)
      this.#upsert('peers', 'peer', { peer: this.#texts([...peers.keys()]), state: this.#json([...peers.values()]) })
    if (termsLines.size > 0)
      this.#upsert('terms', 'seq', {
        seq: this.#numbers([...termsLines.keys()]),
        line: this.#texts([...termsLines.values()]),
      })

    const kept = [...notes].filter(([, value]) => value !== undefined)
    if (kept.length > 0)
      this.#upsert('notes', 'name', {
        name: this.#json(kept.map(([name]) => name)),
        value: this.#json(kept.map(([, value]) => value)),
      })
    if (kept.length < notes.size) this.#delete('notes', `name = ANY (${this.#json(removedIn(notes))})`)

    const named = [...consumers].flatMap(([peer, own]) => [...own].map(([name, record]) => ({ peer, name, record })))
    const keyOf = (list: typeof named): Record<string, string> => ({
      peer: this.#texts(list.map(({ peer }) => peer)),
      name: this.#json(list.map(({ name }) => name)),
    })
    const [changed, deleted] = [named.filter(({ record }) => record), named.filter(({ record }) => !record)]
    if (changed.length > 0)
      this.#upsert('consumers', 'peer, name', {
        ...keyOf(changed),
        record: this.#json(changed.map((each) => each.record)),
      })
    if (deleted.length > 0)
      this.#delete('consumers', `(peer, name) IN (SELECT * FROM unnest(${Object.values(keyOf(deleted))}))`)
  }

  /** `columns` are arrays of equal length. If a row exists already, only the `changing` columns are updated. */
  #upsert(
    table: string,
    key: string,
    columns: Record<string, string>,
    changing: string[] = Object.keys(columns).filter((column) => !key.split(', ').includes(column)),
    bytesEach = 0,
  ): void {
    const { schema, shard } = this.target
    const update = changing.map((column) => `${column} = excluded.${column}`)
    this.#step(
      `INSERT INTO ${schema}.${table} (shard, ${Object.keys(columns)}) SELECT ${shard}, * FROM unnest(${Object.values(columns)})
        ON CONFLICT (shard, ${key}) DO ${update.length > 0 ? `UPDATE SET ${update}` : 'NOTHING'}`,
      // A row that was inserted, and not updated, has no xmax.
      bytesEach > 0 && `CASE WHEN xmax = 0 THEN ${bytesEach} END`,
    )
  }

  /**
   * The blob is a row's last column. All blobs are sent as one parameter, because an array would be sent as
   * hexadecimal.
   */
  #insertBlobs(table: string, blobs: Uint8Array[], columns: Record<string, number[]>, onConflict = ''): void {
    if (blobs.length === 0) return
    const { schema, shard } = this.target
    let end = 0
    const ends = blobs.map(({ length }) => (end += length))
    const arrays = [
      ...Object.values(columns).map((column) => this.#numbers(column)),
      this.#numbers(ends, 'int'),
      this.#numbers(
        blobs.map(({ length }) => length),
        'int',
      ),
    ]
    const [names, all] = [Object.keys(columns), this.#value(Buffer.concat(blobs), 'bytea')]
    this.#step(`INSERT INTO ${schema}.${table} SELECT ${shard}, ${names}, substring(${all} FROM ends - size + 1 FOR size)
      FROM unnest(${arrays}) AS new (${names}, ends, size) ${onConflict}`)
    this.#growth.push(`+ ${end + blobs.length * BYTES.row}`)
  }

  #delete(table: string, where: string, bytesEach?: string | number): void {
    const { schema, shard } = this.target
    const growth = bytesEach !== undefined && `-(${bytesEach})`
    this.#step(`DELETE FROM ${schema}.${table} WHERE shard = ${shard} AND ${where}`, growth)
  }

  #step(statement: string, growthEach: string | false = false): void {
    const name = `step_${this.#steps.length}`
    this.#steps.push(`${name} AS (${statement}${growthEach ? ` RETURNING ${growthEach} AS growth` : ''})`)
    if (growthEach) this.#growth.push(`+ (SELECT coalesce(sum(growth), 0) FROM ${name})`)
  }

  #value(value: unknown, type = 'text'): string {
    return `$${this.values.push(value)}::${type}`
  }

  #numbers(numbers: (number | undefined)[], type = 'bigint'): string {
    return this.#value(`{${numbers.map((number) => number ?? 'NULL')}}`, `${type}[]`)
  }

  #times(times: (number | undefined)[]): string {
    return this.#numbers(times, 'float8')
  }

  /** No text may be empty or contain a line break. Joining the texts is quicker than quoting each for an array. */
  #texts(texts: string[]): string {
    return `string_to_array(${this.#value(texts.join('\n'))}, chr(10))`
  }

  #json(values: unknown[]): string {
    return this.#texts(values.map((value) => JSON.stringify(value)))
  }
}

export function removedIn<Key>(changes: Map<Key, unknown>): Key[] {
  return [...changes].flatMap(([key, value]) => (value === undefined ? [key] : []))
}
