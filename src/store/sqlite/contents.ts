// Stores envelope content so that erasing it leaves no trace in the file.

import { crc32 } from 'node:zlib'
import { inRuns, sum } from '../../base/collections.js'
import type { Sql } from '../../base/sql.js'
import type { Content } from '../records.js'
import type { StoreKey } from '../store-key.js'
import type { Cache } from './cache.js'
import { type Blob, bytesOf } from './driver.js'

/** One commit's contents share rows of about this size. Erasing a part of a row writes the rest again. */
const ROW_BYTES = 65_536

/** With 4,096-byte pages: the start of a large row that stays in the table's own page, and one overflow page. */
const LOCAL_BYTES = 489
const OVERFLOW_BYTES = 4092

const CHECKSUM_BYTES = 8

/** The lines of one row, by envelope id. A row covers the ids from `first` to `last`, and rows do not overlap. */
interface Row {
  first: number
  last: number
  lines: Map<number, Buffer>
}

/** Each content is a line with a checksum of its own, so a changed byte costs one envelope and not its neighbours. */
export class Contents {
  /** The row that was written last, which is usually the next to be read. */
  #newest?: Row
  /** No row covers a later id. */
  #lastId?: number

  constructor(
    private readonly sql: Sql,
    private readonly cache: Cache,
    private readonly key?: StoreKey,
  ) {}

  read(ids: number[]): Map<number, Content> {
    const found = new Map<number, Content>()
    let row = this.#newest
    for (const id of ids) {
      row = covers(row, id) ? row : this.#rowFor(id)
      const [, fingerprint, chain = '', body, fileKey] = row?.lines.get(id)?.toString().split('\t') ?? []
      if (body)
        found.set(id, { body, chain, fingerprint: fingerprint || undefined, fileKey: fileKey?.trimEnd() || undefined })
    }
    return found
  }

  write(changes: Map<number, Content | undefined>): void {
    const sorted = [...changes].sort((a, b) => a[0] - b[0])
    const query = 'SELECT last FROM content_rows ORDER BY first DESC LIMIT 1'
    const last = this.#lastId ?? this.sql.first<{ last: number }>(query)?.last ?? 0
    this.#lastId = Math.max(last, sorted.findLast(([, content]) => content)?.[0] ?? 0)
    for (let index = 0; index < sorted.length; ) {
      const [start] = sorted[index] as [number, unknown]
      const row = start <= last ? this.#rowFor(start) : undefined
      const end = row?.last ?? (start > last ? Number.POSITIVE_INFINITY : start)
      const lines = new Map(row?.lines)
      for (let next = sorted[index]; next && next[0] <= end; next = sorted[++index]) {
        if (next[1]) lines.set(next[0], lineOf(next[0], next[1]))
        else lines.delete(next[0])
      }
      if (row) this.#remove(row)
      const kept = [...lines].sort((a, b) => a[0] - b[0])
      for (const run of inRuns(kept, ROW_BYTES, ([, line]) => line.length)) this.#insert(run)
    }
  }

  #rowFor(id: number): Row | undefined {
    const range = this.sql.first<{ first: number; last: number }>(
      'SELECT first, last FROM content_rows WHERE first <= ? ORDER BY first DESC LIMIT 1',
      id,
    )
    if (!range || range.last < id) return undefined
    const { first, last } = range
    const cached = this.cache.get<Row>(`content ${first}`)
    if (cached) return cached
    const { body } = this.sql.first<{ body: Blob }>('SELECT body FROM content_rows WHERE first = ?', first) ?? {}
    const stored = bytesOf(body ?? new Uint8Array())
    // An encrypted row begins with a zero, and a line never does.
    const bytes = stored[0] === 0 ? (this.key?.decrypt(stored, `content ${first}`) ?? stored) : stored
    return this.cache.set(`content ${first}`, { first, last, lines: intactLines(bytes) }, bytes.length)
  }

  #remove({ first }: Row): void {
    this.sql.run('DELETE FROM content_rows WHERE first = ?', first)
    this.cache.delete(`content ${first}`)
    this.#newest = undefined
  }

  /**
   * SQLite leaves stale copies of rows behind when it rebalances a table's pages, but never moves an overflow page,
   * and zeroes one on deletion. So the padding fills the part of the row that stays in the table's page, and brings the
   * row's length to where SQLite keeps that part at its minimum. All of the body then lies in overflow pages.
   */
  #insert(run: [id: number, line: Buffer][]): void {
    const [first = 0, last = 0] = [run[0]?.[0], run.at(-1)?.[0]]
    // The row is cached, so it gets memory of its own. A slice of Node's buffer pool would keep the whole pool alive.
    const plain = Buffer.allocUnsafeSlow(sum(run.map(([, line]) => line.length)))
    const lines = new Map<number, Buffer>()
    let end = 0
    for (const [id, line] of run) {
      plain.set(line, end)
      lines.set(id, plain.subarray(end, end + line.length))
      end += line.length
    }
    const body = this.key?.encrypt(plain, `content ${first}`) ?? plain
    const padding = LOCAL_BYTES + Math.ceil((body.length + 32) / OVERFLOW_BYTES) * OVERFLOW_BYTES - body.length - 24
    this.sql.run('INSERT INTO content_rows VALUES (?, ?, zeroblob(?), ?)', first, last, padding, body)
    this.#newest = this.cache.set(`content ${first}`, { first, last, lines }, body.length)
  }
}

function covers(row: Row | undefined, id: number): row is Row {
  return row !== undefined && row.first <= id && id <= row.last
}

/** Tabs and line breaks can be separators, because the JSON written here contains neither. */
function lineOf(id: number, { body, chain, fingerprint = '', fileKey = '' }: Content): Buffer {
  const line = Buffer.from(`${' '.repeat(CHECKSUM_BYTES)}${id}\t${fingerprint}\t${chain}\t${body}\t${fileKey}\n`)
  line.write(checksumOf(line))
  return line
}

function intactLines(bytes: Buffer): Map<number, Buffer> {
  const lines = new Map<number, Buffer>()
  for (let start = 0, end = bytes.indexOf(0x0a); end >= 0; start = end + 1, end = bytes.indexOf(0x0a, start)) {
    const line = bytes.subarray(start, end + 1)
    const opening = line.toString('latin1', 0, CHECKSUM_BYTES + 16)
    if (opening.startsWith(checksumOf(line))) lines.set(Number.parseInt(opening.slice(CHECKSUM_BYTES), 10), line)
  }
  return lines
}

function checksumOf(line: Buffer): string {
  return crc32(line.subarray(CHECKSUM_BYTES)).toString(16).padStart(CHECKSUM_BYTES, '0')
}
