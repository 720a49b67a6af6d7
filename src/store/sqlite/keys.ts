// Finds records by the keys of lookup.ts.

import { type KeyPair, pairsOf } from '../lookup.js'
import type { DecisionRecord } from '../records.js'
import type { Driver } from './driver.js'
import { readFact, writeFact } from './facts.js'

const RANGES = 16

interface Range {
  /** The keys of every record up to this id are in the table. */
  through: number
  /** The ids of the records by key. Most keys have one, and an array for each would take more memory than all else. */
  waiting: Map<number, number | number[]>
}

/**
 * Keys are random, so writing them in each commit would dirty one page of a large index per key. New keys wait in
 * memory instead, and are written in batches, one range of keys at a time. They can be derived from the records, so a
 * crash loses none.
 */
export class Keys {
  #ranges?: Range[]

  constructor(
    private readonly driver: Driver,
    private readonly recordsAfter: (after: number, most: number) => DecisionRecord[],
  ) {}

  /** The ids of the records that may match, in order. Keys can collide, so the caller must check each record. */
  find(keys: number[]): number[] {
    if (keys.length === 0) return []
    // The ids come as one JSON value, because a driver takes longer to return rows than SQLite takes to find them.
    // A join is twice as quick as IN for a few keys, because it needs no temporary table.
    const query = 'SELECT json_group_array(k.id) AS ids FROM json_each(?) CROSS JOIN record_keys k ON k.key = value'
    const written: number[] = JSON.parse(this.driver.first<{ ids: string }>(query, `[${keys}]`)?.ids ?? '[]')
    const waiting = keys.flatMap((key) => this.#rangeOf(key).waiting.get(key) ?? [])
    return [...new Set([...written, ...waiting])].sort((a, b) => a - b)
  }

  /** Call it before the records themselves are added. */
  add(records: DecisionRecord[]): void {
    this.#load()
    for (const record of records) this.#remember(record)
  }

  /** Writes the keys that should wait no longer. The records must be in their table. `head` is the last entry. */
  flush(head: number): void {
    const { keysInMemory } = this.driver
    const ranges = this.#ranges ?? []
    const full = ranges.filter(({ waiting }) => waiting.size >= keysInMemory)
    if (full.every(({ waiting }) => waiting.size === 0)) return
    // Each flush writes one range, to spread the work. It also writes any range that has grown to twice the limit.
    const due = full.filter(({ waiting }, index) => index === 0 || waiting.size >= 2 * keysInMemory)
    const pairs: KeyPair[] = []
    for (const { waiting } of due) for (const [key, ids] of waiting) for (const id of listOf(ids)) pairs.push([key, id])
    this.insert(pairs)
    for (const range of due) Object.assign(range, { through: head, waiting: new Map() })
    this.markWritten(ranges.map(({ through }) => through))
  }

  insert(pairs: KeyPair[]): void {
    // SQLite would parse each pair of an array twice more. It reads an object's members as they are, even if a name repeats.
    const members = pairs.sort((a, b) => a[0] - b[0]).map(([key, id]) => `"${key}":${id}`)
    const query = 'INSERT OR IGNORE INTO record_keys SELECT CAST(key AS INTEGER), value FROM json_each(?)'
    this.driver.run(query, `{${members}}`)
  }

  markWritten(through: number[] | number): void {
    writeFact(this.driver, 'keys_through', typeof through === 'number' ? Array(RANGES).fill(through) : through)
  }

  remove(records: DecisionRecord[]): void {
    for (const [key, id] of records.flatMap(pairsOf)) {
      this.driver.run('DELETE FROM record_keys WHERE key = ? AND id = ?', key, id)
      const { waiting } = this.#rangeOf(key)
      const rest = listOf(waiting.get(key)).filter((each) => each !== id)
      if (rest.length > 0) waiting.set(key, rest)
      else waiting.delete(key)
    }
  }

  #remember(record: DecisionRecord): void {
    for (const [key, id] of pairsOf(record)) {
      const { through, waiting } = this.#rangeOf(key)
      if (id <= through) continue
      const known = waiting.get(key)
      if (Array.isArray(known)) known.push(id)
      else waiting.set(key, known === undefined ? id : [known, id])
    }
  }

  #rangeOf(key: number): Range {
    return this.#load()[Math.floor((key / 2 ** 48) * RANGES)] as Range
  }

  #load(): Range[] {
    if (this.#ranges) return this.#ranges
    const written = readFact<number[]>(this.driver, 'keys_through') ?? Array<number>(RANGES).fill(0)
    const ranges = written.map((through): Range => ({ through, waiting: new Map() }))
    this.#ranges = ranges
    try {
      for (let after: number | undefined = Math.min(...written); after !== undefined; ) {
        const records = this.recordsAfter(after, 1024)
        for (const record of records) this.#remember(record)
        after = records.at(-1)?.id
      }
    } catch (error) {
      this.#ranges = undefined
      throw error
    }
    return ranges
  }
}

function listOf(ids: number | number[] = []): number[] {
  return typeof ids === 'number' ? [ids] : ids
}
