// A backup: one line of JSON, then runs of SQLite pages, then the SHA-256 of all before it. A run begins with three
// 32-bit numbers: its shard, its first page and its count of pages. A later run replaces an earlier one.
// From version 2 on, the journal of erasures follows, in runs of the shard `JOURNAL` that count bytes instead of pages.

import { createHash } from 'node:crypto'
import { closeSync, openSync, readSync, statSync } from 'node:fs'
import { setImmediate as nextTurn } from 'node:timers/promises'
import * as z from 'zod'
import { attempt, Refusal } from '../base/refusal.js'
import { exactTime, identity, parseWith } from '../chain/schema.js'
import { MAX_SHARDS } from '../client/protocol.js'
import type { JournalLine } from '../store/cluster.js'
import type { Stores } from '../store/stores.js'
import { inFile } from './files.js'
import { MAX_LINE_BYTES, writeLine } from './journal-line.js'
import { PAGE_BYTES, type StoreFile } from './store-file.js'

const FORMAT = { format: 'stampgate-backup', version: 2 }
const OPENING = `{"format":"${FORMAT.format}"`
const RUN = { headBytes: 12, pages: 256 }
const JOURNAL = 0xffff_ffff

const headerSchema = z.object({
  version: z.int().min(1),
  gateway: identity,
  shards: z.int().min(1).max(MAX_SHARDS),
  at: exactTime,
})

/** Where the parts of a backup go as it is read. */
export interface Unpacker {
  pages(shard: number, offset: number, bytes: Buffer): void
  journal(bytes: Buffer): void
}

/** Pages that change during the copy are copied again in rounds, until few enough are left to read in one step. */
const LAST_ROUND = { pages: 4096, atLatest: 16 }

export interface BackupHeader {
  gateway: string
  shards: number
  at: string
}

export async function* writeBackup(
  header: BackupHeader,
  files: StoreFile[],
  journal: Parameters<NonNullable<Stores['backup']>>[0],
): AsyncGenerator<Uint8Array> {
  const hash = createHash('sha256')
  const hashed = (bytes: Buffer): Buffer => hash.update(bytes) && bytes
  yield hashed(Buffer.from(`${JSON.stringify({ ...FORMAT, ...header })}\n`))
  for (const [shard, file] of files.entries()) for await (const run of copy(file, shard)) yield hashed(run)
  // The journal comes last, so that it has every erasure that was made while the store was being copied.
  for await (const run of journalRuns((await journal.read()).lines)) yield hashed(run)
  yield hashed(Buffer.alloc(RUN.headBytes))
  yield hash.digest()
}

/** The gateway keeps writing and erasing during the copy. The copy shows the store as of the last round. */
async function* copy(file: StoreFile, shard: number): AsyncGenerator<Buffer> {
  const changes = file.follow()
  const read = ([first, count]: Run): Buffer => {
    const run = Buffer.alloc(RUN.headBytes + count * PAGE_BYTES)
    for (const [index, number] of [shard, first, count].entries()) run.writeUInt32BE(number, 4 * index)
    changes.read(first, run.subarray(RUN.headBytes))
    return run
  }
  try {
    let pages = Array.from({ length: changes.pageCount }, (_, page) => page)
    for (let round = 0; pages.length > LAST_ROUND.pages; round++, pages = changes.take()) {
      if (round === LAST_ROUND.atLatest)
        throw new Refusal('backup-failed', 'The store changes faster than the backup is read. Try at a quieter time.')
      for (const run of runsOf(pages)) {
        yield read(run)
        await nextTurn()
      }
    }
    yield* runsOf(pages).map(read)
  } finally {
    changes.stop()
  }
}

async function* journalRuns(lines: AsyncIterable<JournalLine>): AsyncGenerator<Buffer> {
  const runOf = (text: string): Buffer => {
    const run = Buffer.concat([Buffer.alloc(RUN.headBytes), Buffer.from(text)])
    run.writeUInt32BE(JOURNAL, 0)
    run.writeUInt32BE(run.length - RUN.headBytes, 8)
    return run
  }
  let text = ''
  for await (const line of lines) {
    text += writeLine(line)
    if (text.length < 65_536) continue
    yield runOf(text)
    text = ''
  }
  if (text) yield runOf(text)
}

type Run = [first: number, count: number]

function runsOf(pages: number[]): Run[] {
  const runs: Run[] = []
  for (const page of pages) {
    const last = runs.at(-1)
    if (last && last[0] + last[1] === page && last[1] < RUN.pages) last[1]++
    else runs.push([page, 1])
  }
  return runs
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
      return hash.update(bytes) && bytes
    }
    const header = readHeader(read)
    hash.update(header.line)
    for (;;) {
      const head = take(RUN.headBytes)
      const [shard, first, count] = [head.readUInt32BE(0), head.readUInt32BE(4), head.readUInt32BE(8)]
      if (count === 0) break
      if (shard === JOURNAL ? count > 4 * MAX_LINE_BYTES : count > RUN.pages || shard >= header.shards) throw notWhole()
      const bytes = take(shard === JOURNAL ? count : count * PAGE_BYTES)
      if (shard === JOURNAL) unpacker?.journal(bytes)
      else unpacker?.pages(shard, first * PAGE_BYTES, bytes)
    }
    if (!hash.digest().equals(read(33))) throw notWhole()
    return header
  })
}

function readHeader(read: (length: number) => Buffer): BackupHeader & { line: string } {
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
