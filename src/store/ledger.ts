import { sha256 } from '#primitives'
import { canonical } from '../base/json.js'
import { type Sql, shortKey } from '../base/sql.js'
import type { Trail } from '../envelope/message.js'
import {
  chainEntry,
  type Entry,
  type EntryFields,
  type EntryOf,
  type EntryTexts,
  GENESIS,
  type Link,
} from '../evidence/entry.js'
import type { Terms } from '../terms/terms.js'
import { readFact, writeFact } from './schema.js'

const ORIGIN: Link = { seq: 0, at: 0, hash: GENESIS }

/** The append-only, hash-chained record. Its times never run backwards, so a period is one run of entries. */
export class Ledger {
  head: Link = ORIGIN
  /** The last entry that was pruned. */
  floor: Link = ORIGIN
  /** The hash of the terms entry in force. */
  termsHash = GENESIS

  constructor(private readonly sql: Sql) {}

  load(): void {
    const [last] = this.recent(1)
    this.floor = readFact<Link>(this.sql, 'pruned') ?? ORIGIN
    this.head = last ? { seq: last.seq, at: Date.parse(last.at), hash: last.hash } : this.floor
    this.termsHash = this.termsBefore(this.head.seq + 1)?.hash ?? GENESIS
  }

  append<Type extends Entry['type']>(at: number, type: Type, fields: EntryFields<Type>, texts?: EntryTexts): Link {
    const { line, link } = chainEntry(this.head, at, type, fields, texts)
    this.sql.run('INSERT INTO ledger VALUES (?, ?, ?)', link.seq, at, line)
    if (type === 'terms') {
      this.sql.run('INSERT INTO terms VALUES (?, ?)', link.seq, line)
      this.termsHash = link.hash
    }
    this.head = link
    return link
  }

  /** Records the terms, unless they are those in force already. */
  adopt(at: number, terms: Terms): void {
    if (canonical(this.termsBefore(this.head.seq + 1)?.terms ?? null) !== canonical(terms))
      this.append(at, 'terms', { terms })
  }

  termsBefore(seq: number): EntryOf<'terms'> | undefined {
    return this.#entries<'terms'>('SELECT line FROM terms WHERE seq < ? ORDER BY seq DESC LIMIT 1', seq)[0]
  }

  entry<Type extends Entry['type'] = Entry['type']>(seq: number): EntryOf<Type> | undefined {
    return this.#entries<Type>('SELECT line FROM ledger WHERE seq = ?', seq)[0]
  }

  recent(count: number): Entry[] {
    return this.#entries('SELECT line FROM ledger ORDER BY seq DESC LIMIT ?', count)
  }

  hashAt(seq: number): string {
    return seq === this.floor.seq ? this.floor.hash : (this.entry(seq) as Entry).hash
  }

  /** The first entry dated `at` or later, or one past the head. */
  seqFrom(at: number): number {
    let low = this.floor.seq + 1
    let high = this.head.seq + 1
    while (low < high) {
      const middle = Math.floor((low + high) / 2)
      const row = this.sql.first<{ at: number }>('SELECT at FROM ledger WHERE seq = ?', middle)
      if (row && row.at >= at) high = middle
      else low = middle + 1
    }
    return low
  }

  /** Lines from `first` on, up to `last` or about `bytes`. Empty if `first` has been pruned. */
  lines(first: number, last: number, bytes: number): string[] {
    const lines: string[] = []
    for (let size = 0; first > this.floor.seq && first + lines.length <= last && size < bytes; ) {
      const from = first + lines.length
      const rows = this.sql.all<{ line: string }>(
        'SELECT line FROM ledger WHERE seq BETWEEN ? AND ?',
        from,
        Math.min(from + 31, last),
      )
      if (rows.length === 0) break
      for (const { line } of rows) {
        lines.push(line)
        size += line.length
      }
    }
    return lines
  }

  noteRefusal(seq: number, { messageId, digest }: Trail): void {
    this.sql.run('INSERT INTO refusals VALUES (?, ?, ?)', seq, shortKey(sha256(messageId)), shortKey(digest))
  }

  /** The latest refusals whose `column` starts like `hash`. The caller tells a true match from a chance one. */
  refusals(column: 'id_key' | 'digest_key', hash: string): EntryOf<'refused'>[] {
    const query = `SELECT line FROM refusals JOIN ledger USING (seq) WHERE ${column} = ? ORDER BY seq DESC LIMIT 20`
    return this.#entries<'refused'>(query, shortKey(hash))
  }

  /** Moves the floor up to `seq`. `sweep` then removes the rows, a few at a time. */
  prune(at: number, seq: number): void {
    const last = this.entry(seq) as Entry
    this.floor = { seq, at: Date.parse(last.at), hash: last.hash }
    writeFact(this.sql, 'pruned', this.floor)
    this.append(at, 'pruned', { through_seq: seq, through_hash: last.hash })
  }

  /** Returns whether rows below the floor remain. */
  sweep(most: number): boolean {
    const first = this.sql.first<{ seq: number }>('SELECT min(seq) AS seq FROM ledger')?.seq ?? 0
    const through = Math.min(first + most, this.floor.seq)
    for (const table of ['ledger', 'refusals']) this.sql.run(`DELETE FROM ${table} WHERE seq <= ?`, through)
    return through < this.floor.seq
  }

  #entries<Type extends Entry['type']>(query: string, value: number): EntryOf<Type>[] {
    return this.sql.all<{ line: string }>(query, value).map(({ line }) => JSON.parse(line) as EntryOf<Type>)
  }
}
