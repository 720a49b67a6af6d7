// Each row costs time on Node and money on Cloudflare, so 32 neighbouring values share one row, called a page.
import type { Sql } from '../../base/sql.js'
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
}

export function pageOf(place: number): number {
  return Math.floor(place / PAGE_LENGTH)
}

/** One table of pages. In the table of feeds, `owner` is the peer. In other tables it is empty. */
export class Pages<Member> {
  readonly #upsert: string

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
    const key = `${this.table.name} ${owner} ${page}`
    const cached = this.cache.get<Member[]>(key)
    if (cached) return cached
    const query = `SELECT members FROM ${this.table.name} WHERE owner = ? AND page = ?`
    const row = this.sql.first<{ members: Blob }>(query, owner, page)
    const text = row ? unpack(bytesOf(row.members)) : '[]'
    if (text === undefined) this.damaged(this.table.name, page)
    return this.cache.set(key, JSON.parse(text ?? '[]') as Member[], key.length + (text?.length ?? 0))
  }

  at(owner: string, places: number[]): Member[] {
    const found: Member[] = []
    let page = -1
    let slots: (Member | undefined)[] = []
    for (const place of places) {
      if (pageOf(place) !== page) slots = this.#slots(owner, pageOf(place))
      page = pageOf(place)
      const member = slots[place % PAGE_LENGTH]
      if (member) found.push(member)
    }
    return found
  }

  /** Up to `most` members after a place, of those that are `wanted`. `where` is SQL that skips pages without any. */
  after(owner: string, after: number, most: number, wanted: (member: Member) => boolean, where = '1'): Member[] {
    const query = `SELECT page FROM ${this.table.name} WHERE owner = ? AND page >= ? AND ${where} ORDER BY page LIMIT ?`
    const found: Member[] = []
    for (let next = pageOf(after + 1), more = true; more && found.length < most; ) {
      const count = pageOf(most - found.length) + 2
      const rows = this.sql.all<{ page: number }>(query, owner, next, count)
      for (const { page } of rows) {
        for (const member of found.length < most ? this.read(owner, page) : [])
          if (this.table.placeOf(member) > after && wanted(member)) found.push(member)
        next = page + 1
      }
      more = rows.length === count
    }
    return found.slice(0, most)
  }

  /** Writes each member to its place. Undefined empties the place. */
  write(owner: string, changes: Iterable<[place: number, member: Member | undefined]>): void {
    const pages = new Map<number, (Member | undefined)[]>()
    for (const [place, member] of changes) {
      const slots = pages.get(pageOf(place)) ?? this.#slots(owner, pageOf(place))
      pages.set(pageOf(place), slots)
      slots[place % PAGE_LENGTH] = member
    }
    for (const [page, slots] of pages) this.#replace(owner, page, slots)
  }

  #slots(owner: string, page: number): (Member | undefined)[] {
    const slots = new Array<Member | undefined>(PAGE_LENGTH)
    for (const member of this.read(owner, page)) slots[this.table.placeOf(member) % PAGE_LENGTH] = member
    return slots
  }

  #replace(owner: string, page: number, slots: (Member | undefined)[]): void {
    const members = slots.filter((member) => member !== undefined)
    const { name, columns } = this.table
    const text = JSON.stringify(members)
    if (members.length === 0) this.sql.run(`DELETE FROM ${name} WHERE owner = ? AND page = ?`, owner, page)
    else this.sql.run(this.#upsert, owner, page, ...Object.values(columns).map((column) => column(members)), pack(text))
    this.cache.set(`${name} ${owner} ${page}`, members, text.length)
  }
}
