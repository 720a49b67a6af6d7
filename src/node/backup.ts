// A backup has one line of JSON, then chunks called runs, and then the SHA-256 of everything before it. A run begins
// with three 32-bit numbers: its shard, zero, and its length in bytes. It holds one batch of a dump. If its shard is
// `JOURNAL`, it holds lines of the erasure journal instead. If its shard is `OBJECT`, it holds the name of an object in
// the bucket, a line break and the object. Before version 3, a shard's runs hold SQLite pages, and the three numbers
// are the shard, the first page and the count of pages. A later page replaces an earlier one.

import { createHash } from 'node:crypto'
import { closeSync, openSync, readSync, statSync } from 'node:fs'
import { setImmediate as nextTurn } from 'node:timers/promises'
import * as z from 'zod'
import { attempt, Refusal } from '../base/refusal.js'
import type { Sql } from '../base/sql.js'
import { exactTime, identity, parseWith } from '../chain/schema.js'
import { MAX_SHARDS } from '../client/protocol.js'
import type { StoredObject } from '../store/bucket.js'
import type { JournalLine } from '../store/cluster.js'
import { type Batch, dump } from '../store/sqlite/dump.js'
import type { Stores } from '../store/stores.js'
import { inFile } from './files.js'
import { writeLine } from './journal-line.js'
import { PAGE_BYTES } from './store-file.js'

const FORMAT = { format: 'stampgate-backup', version: 3 }
const OPENING = `{"format":"${FORMAT.format}"`
const RUN = { headBytes: 12, maxBytes: 64 * 1_048_576 }
const CHUNK_BYTES = 1_048_576
const JOURNAL = 0xffff_ffff
const OBJECT = 0xffff_fffe

const headerSchema = z.object({
  version: z.int().min(1),
  gateway: identity,
  shards: z.int().min(1).max(MAX_SHARDS),
  at: exactTime,
})

/** Where the parts of a backup go as it is read. */
export interface Unpacker {
  batch(shard: number, batch: Batch): void
  pages(shard: number, offset: number, bytes: Buffer): void
  journal(bytes: Buffer): void
  object(object: StoredObject): void
}

export interface BackupHeader {
  gateway: string
  shards: number
  at: string
}

export async function* writeBackup(
  header: BackupHeader,
  files: Sql[],
  journal: Parameters<NonNullable<Stores['backup']>>[0],
  objects: AsyncIterable<StoredObject>,
): AsyncGenerator<Uint8Array> {
  const hash = createHash('sha256')
  const hashed = (bytes: Buffer): Buffer => {
    hash.update(bytes)
    return bytes
  }
  yield hashed(Buffer.from(`${JSON.stringify({ ...FORMAT, ...header })}\n`))
  for (const [shard, file] of files.entries()) for await (const runs of copy(file, shard)) yield hashed(runs)
  // The parts of each file in the copy were stored before its record, so they are listed afterwards.
  for await (const { name, bytes } of objects) yield hashed(runOf(OBJECT, [Buffer.from(`${name}\n`), bytes]))
  // The journal comes last, so that it has every erasure that was made while the store was being copied.
  for await (const run of journalRuns((await journal.read()).lines)) yield hashed(run)
  yield hashed(Buffer.alloc(RUN.headBytes))
  yield hash.digest()
}

/** Dumps one shard. It yields to the event loop after each chunk, so that the gateway keeps working. */
async function* copy(file: Sql, shard: number): AsyncGenerator<Buffer> {
  const runs: Buffer[] = []
  let bytes = 0
  for (const batch of dump(file)) {
    const run = runOf(shard, encode(batch))
    runs.push(run)
    bytes += run.length
    if (bytes < CHUNK_BYTES) continue
    yield Buffer.concat(runs.splice(0))
    bytes = 0
    await nextTurn()
  }
  if (runs.length > 0) yield Buffer.concat(runs)
}

function runOf(shard: number, parts: Uint8Array[]): Buffer {
  const run = Buffer.concat([Buffer.alloc(RUN.headBytes), ...parts])
  run.writeUInt32BE(shard, 0)
  run.writeUInt32BE(run.length - RUN.headBytes, 8)
  return run
}

/** A batch is one line of JSON, followed by the bytes of its blobs. In the JSON, a blob is `[length]`. */
function encode({ statement, rows }: Batch): Uint8Array[] {
  const blobs: Uint8Array[] = []
  const setBlobAside = (blob: Uint8Array): [length: number] => {
    blobs.push(blob)
    return [blob.length]
  }
  const plain = rows.map((row) => row.map((value) => (value instanceof Uint8Array ? setBlobAside(value) : value)))
  return [Buffer.from(`${JSON.stringify({ statement, rows: plain })}\n`), ...blobs]
}

function decode(bytes: Buffer): Batch {
  let end = bytes.indexOf('\n') + 1
  const { statement, rows } = JSON.parse(bytes.toString('utf8', 0, end)) as Batch
  const nextBlob = (length: number): Buffer => {
    end += length
    return bytes.subarray(end - length, end)
  }
  return { statement, rows: rows.map((row) => row.map((value) => (Array.isArray(value) ? nextBlob(value[0]) : value))) }
}

function objectOf(run: Buffer): StoredObject {
  const end = run.indexOf('\n')
  const name = run.toString('latin1', 0, end)
  // Any other name could reach beyond the bucket.
  if (!/^[\w-]+\/[\w-]+$/.test(name)) throw notWhole()
  return { name, bytes: run.subarray(end + 1) }
}

async function* journalRuns(lines: AsyncIterable<JournalLine>): AsyncGenerator<Buffer> {
  let text = ''
  for await (const line of lines) {
    text += writeLine(line)
    if (text.length < 65_536) continue
    yield runOf(JOURNAL, [Buffer.from(text)])
    text = ''
  }
  if (text) yield runOf(JOURNAL, [Buffer.from(text)])
}

export function isBackup(file: string): boolean {
  return reading(file, (read) => read(OPENING.length).toString() === OPENING)
}

/** Throws if the backup is incomplete or damaged. `unpacker` may already have been called by then. */
export function readBackup(file: string, unpacker?: Unpacker): BackupHeader {
  return reading(file, (read) => {
    const hash = createHash('sha256')
    const take = (length: number): Buffer => {
      const bytes = read(length)
      if (bytes.length < length) throw notWhole()
      hash.update(bytes)
      return bytes
    }
    const header = readHeader(read)
    hash.update(header.line)
    for (;;) {
      const head = take(RUN.headBytes)
      const [shard, first, count] = [head.readUInt32BE(0), head.readUInt32BE(4), head.readUInt32BE(8)]
      if (count === 0) break
      const isShard = shard !== JOURNAL && shard !== OBJECT
      const isPages = isShard && header.version < 3
      const length = isPages ? count * PAGE_BYTES : count
      if (length > RUN.maxBytes || (isShard && shard >= header.shards)) throw notWhole()
      const bytes = take(length)
      if (shard === JOURNAL) unpacker?.journal(bytes)
      else if (shard === OBJECT) unpacker?.object(objectOf(bytes))
      else if (isPages) unpacker?.pages(shard, first * PAGE_BYTES, bytes)
      else unpacker?.batch(shard, decode(bytes))
    }
    if (!hash.digest().equals(read(33))) throw notWhole()
    return header
  })
}

function readHeader(read: (length: number) => Buffer): BackupHeader & { version: number; line: string } {
  let line = read(OPENING.length).toString()
  if (line !== OPENING)
    throw new Refusal(
      'file-unreadable',
      'It is no backup. Give a file from `stampgate backup`, unpacked if it was compressed.',
    )
  for (let left = 1024; left > 0 && !line.endsWith('\n'); left--) line += read(1).toString()
  let header: { version: number }
  try {
    header = JSON.parse(line)
  } catch {
    throw notWhole()
  }
  if (header.version > FORMAT.version)
    throw new Refusal('store-too-new', 'It is a backup by a later release. Upgrade stampgate.')
  const known = attempt(() => parseWith(headerSchema, header))
  if (known instanceof Refusal)
    throw new Refusal('file-unreadable', `The backup's first line is damaged: ${known.message} Use another copy.`)
  return { ...known, line }
}

function notWhole(): Refusal {
  return new Refusal('file-unreadable', 'The backup is cut short or damaged. Use another copy, or make a new one.')
}

function reading<T>(file: string, use: (read: (length: number) => Buffer) => T): T {
  return inFile(file, () => {
    if (!statSync(file).isFile())
      throw new Refusal(
        'file-error',
        'It is not a regular file, and a backup is read twice. Save it as one, and name that.',
      )
    const descriptor = openSync(file, 'r')
    try {
      return use((length) => {
        const bytes = Buffer.allocUnsafe(length)
        return bytes.subarray(0, readSync(descriptor, bytes))
      })
    } finally {
      closeSync(descriptor)
    }
  })
}
