// Each row costs time on Node and money on Cloudflare, so 32 neighbouring values share one row, called a page.
import { ensure } from '../../base/collections.js'
import type { Sql, SqlValue } from '../../base/sql.js'
import { pack, unpack } from '../packing.js'
import type { Cache } from './cache.js'
import { type Blob, bytesOf } from './driver.js'

export const PAGE_LENGTH = 32

export interface PageTable<Member> {
  name: string
  /** A member's place, which decides its page. */
  placeOf(member: Member): number
  /** The table's indexed columns, each worked out from a page's members. */
  columns: Record<string, (members: Member[]) => number | null>
  /** Converts a member to the form in which it is stored, and back. By default that is the member itself. */
  stored?: { write(member: Member): Member; read(stored: Member): Member }
}

export function pageOf(place: number): number {
  return Math.floor(place / PAGE_LENGTH)
}

/** One table of pages. In the table of feeds, `owner` is the peer. In other tables it is empty. */
export class Pages<Member> {
  readonly #upsert: string
  /** The pages that have changed since the last `flush`, by owner and then by page. */
  readonly #changed = new Map<string, Map<number, Member[]>>()
  #lastQuery?: { key: string; row: unknown }

  constructor(
    private readonly sql: Sql,
    private readonly cache: Cache,
    private readonly table: PageTable<Member>,
    private readonly damaged: (table: string, page: number) => void,
  ) {
    const columns = [...Object.keys(table.columns), 'members']
    this.#upsert = `INSERT INTO ${table.name} (owner, page, ${columns}) VALUES (?, ?${', ?'.repeat(columns.length)})
      ON CONFLICT DO UPDATE SET ${columns.map((column) => `${column} = excluded.${column}`)}`
  }

  /** In order of place. */
  read(owner: string, page: number): Member[] {
    const changed = this.#changed.get(owner)?.get(page)
    if (changed) return changed
    const key = `${this.table.name} ${owner} ${page}`
    const cached = this.cache.get<Member[]>(key)
    if (cached) return cached
    const query = `SELECT members FROM ${this.table.name} WHERE owner = ? AND page = ?`
    const row = this.sql.first<{ members: Blob }>(query, owner, page)
    const text = row ? unpack(bytesOf(row.members)) : '[]'
    if (text === undefined) this.damaged(this.table.name, page)
    const [members, { stored }] = [JSON.parse(text ?? '[]') as Member[], this.table]
    return this.cache.set(key, stored ? members.map(stored.read) : members, key.length + (text?.length ?? 0))
  }

  at(owner: string, places: number[]): Member[] {
    const { placeOf } = this.table
    const found: Member[] = []
    let page = -1
    let members: Member[] = []
    for (const place of places) {
      if (pageOf(place) !== page) members = this.read(owner, pageOf(place))
      page = pageOf(place)
      const member = members[indexFor(members, place, placeOf)]
      if (member && placeOf(member) === place) found.push(member)
    }
    return found
  }

  /** The pages whose rows, and so whose indexed columns, are out of date. */
  changed(owner: string): number[] {
    return [...(this.#changed.get(owner)?.keys() ?? [])]
  }

  /** The first row of a query that reads only this table. The answer is reused until the table is written. */
  ask<Row>(query: string, ...values: SqlValue[]): Row | undefined {
    const key = `${query} ${values}`
    if (this.#lastQuery?.key !== key) this.#lastQuery = { key, row: this.sql.first(query, ...values) }
    return this.#lastQuery.row as Row | undefined
  }

  /** Up to `most` members after a place, of those that are `wanted`. `where` is SQL that skips pages without any. */
  after(owner: string, after: number, most: number, wanted: (member: Member) => boolean, where = '1'): Member[] {
    const query = `SELECT page FROM ${this.table.name} WHERE owner = ? AND page >= ? AND ${where} ORDER BY page LIMIT ?`
    const found: Member[] = []
    for (let next = pageOf(after + 1), more = true; more && found.length < most; ) {
      const count = pageOf(most - found.length) + 2
      const stored = this.sql.all<{ page: number }>(query, owner, next, count).map(({ page }) => page)
      more = stored.length === count
      const last = more ? Math.max(...stored) : Number.POSITIVE_INFINITY
      const changed = this.changed(owner).filter((page) => page >= next && page <= last)
      for (const page of [...new Set([...stored, ...changed])].sort((a, b) => a - b)) {
        for (const member of found.length < most ? this.read(owner, page) : [])
          if (this.table.placeOf(member) > after && wanted(member)) found.push(member)
        next = page + 1
      }
    }
    return found.slice(0, most)
  }

  /** Puts a member in its place, in memory. Undefined empties the place. Returns whether it had a member. */
  set(owner: string, place: number, member: Member | undefined): boolean {
    const { placeOf } = this.table
    const pages = ensure(this.#changed, owner, () => new Map<number, Member[]>())
    const members = ensure(pages, pageOf(place), () => [...this.read(owner, pageOf(place))])
    const index = indexFor(members, place, placeOf)
    const present = members[index]
    const wasTaken = present !== undefined && placeOf(present) === place
    if (!member) members.splice(index, Number(wasTaken))
    else if (wasTaken || !present) members[index] = member
    else members.splice(index, 0, member)
    return wasTaken
  }

  /** Writes the pages that have changed. */
  flush(): void {
    for (const [owner, pages] of this.#changed) for (const [page, members] of pages) this.#write(owner, page, members)
    this.#changed.clear()
    this.#lastQuery = undefined
  }

  #write(owner: string, page: number, members: Member[]): void {
    const { name, columns, stored } = this.table
    const text = JSON.stringify(stored ? members.map(stored.write) : members)
    if (members.length === 0) this.sql.run(`DELETE FROM ${name} WHERE owner = ? AND page = ?`, owner, page)
    else this.sql.run(this.#upsert, owner, page, ...Object.values(columns).map((column) => column(members)), pack(text))
    this.cache.set(`${name} ${owner} ${page}`, members, text.length)
  }
}

/** The index of the first member at or after this place. A page without gaps has it at the place's own offset. */
function indexFor<Member>(members: Member[], place: number, placeOf: (member: Member) => number): number {
  let index = Math.min(place % PAGE_LENGTH, members.length)
  while (index > 0 && placeOf(members[index - 1] as Member) >= place) index--
  return index
}
