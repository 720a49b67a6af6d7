// Evidence may be larger than memory. So it is sorted into buckets on disk, and worked on one bucket at a time.
import { ensure } from '../base/collections.js'
import type { Sql } from '../base/sql.js'

const BUFFERED_CHARACTERS = 4_000_000
export const PAGE = 1024

/** Stores JSON items in numbered buckets. Many items share one database row, because each row has a high fixed cost. */
export class Spill<Item> {
  readonly #buffered = new Map<number, string[]>()
  readonly #buckets = new Set<number>()
  #characters = 0

  constructor(
    private readonly sql: Sql,
    private readonly table: string,
  ) {
    sql.run(`CREATE TABLE ${table} (bucket INT, items)`)
    sql.run(`CREATE INDEX ${table}_by_bucket ON ${table} (bucket)`)
  }

  add(bucket: number, item: Item): void {
    const text = JSON.stringify(item)
    ensure(this.#buffered, bucket, () => []).push(text)
    this.#characters += text.length
    if (this.#characters > BUFFERED_CHARACTERS) this.#flush()
  }

  /** One bucket's items, in the order in which they were added. */
  read(bucket: number): Item[] {
    const query = `SELECT items FROM ${this.table} WHERE bucket = ? ORDER BY rowid`
    const written = this.#buckets.has(bucket) ? this.sql.all<{ items: string }>(query, bucket) : []
    const texts = [...written.map(({ items }) => items), ...(this.#buffered.get(bucket) ?? [])]
    return JSON.parse(`[${texts.join()}]`) as Item[]
  }

  /** The numbers of the buckets that hold anything, lowest first. */
  get buckets(): number[] {
    return [...new Set([...this.#buckets, ...this.#buffered.keys()])].sort((a, b) => a - b)
  }

  #flush(): void {
    for (const [bucket, texts] of this.#buffered) {
      this.sql.run(`INSERT INTO ${this.table} VALUES (?, ?)`, bucket, texts.join())
      this.#buckets.add(bucket)
    }
    this.#buffered.clear()
    this.#characters = 0
  }
}

/** Picks one of 1,024 buckets, so that all items about one hash are read together. */
export function bucketOf(hash: string): number {
  return Number.parseInt(hash.slice(0, 3), 16) >> 2
}

/** A line of the input. `part` counts files and the exports in them, in the order of reading. */
export interface Position {
  part: number
  line: number
}

export function positionKey({ part, line }: Position): string {
  return `${part}:${line}`
}

/** The bucket for a part's line or entry number. Neighbouring numbers share a bucket. */
export function pageOf(part: number, index: number): number {
  return part * 2 ** 24 + Math.floor(index / PAGE)
}

/** Accepts items in any order, and iterates over them in the order of their input positions. */
export class InputOrder<Item> {
  count = 0
  readonly #spill: Spill<[line: number, item: Item]>

  constructor(sql: Sql, table: string) {
    this.#spill = new Spill(sql, table)
  }

  add({ part, line }: Position, item: Item): void {
    this.count++
    this.#spill.add(pageOf(part, line), [line, item])
  }

  *[Symbol.iterator](): Generator<Item> {
    for (const bucket of this.#spill.buckets)
      for (const [, item] of this.#spill.read(bucket).sort((a, b) => a[0] - b[0])) yield item
  }
}
