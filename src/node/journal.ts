// What a gateway keeps outside data/, so that it outlasts the store: the journal of erasures on request, as a file of
// JSON Lines, and the head of each shard's ledger.

import { createHash } from 'node:crypto'
import { appendFileSync, createReadStream, existsSync, realpathSync, renameSync, statSync } from 'node:fs'
import { appendFile, rm, writeFile } from 'node:fs/promises'
import { basename } from 'node:path'
import { addIfNew } from '../base/collections.js'
import { Refusal, reasonOf } from '../base/refusal.js'
import { isSpent } from '../gateway/erasure/journal.js'
import type { Log } from '../gateway/log.js'
import type { Journal, KnownHead } from '../gateway/runtime.js'
import type { JournalLine } from '../store/cluster.js'
import { HeadFile } from './head-file.js'
import { isCutShort, keyOf, MAX_LINE_BYTES, readLine, writeLine } from './journal-line.js'

/** Compaction rewrites the file only if it can drop more than this share of the lines. */
const WORTH_COMPACTING = 1 / 4

/** `addMissing` appends this many lines at a time. */
const LINES_PER_APPEND = 10_000

export class JournalFile implements Journal {
  readonly #heads: HeadFile
  /** The truncated lines that have been logged already. Each shard reads all lines, and one warning is enough. */
  readonly #cut = new Set<number>()

  constructor(
    private readonly file: string,
    private readonly log: Log,
  ) {
    this.#heads = new HeadFile(`${file}.head`)
  }

  add(lines: JournalLine[]): void {
    try {
      // The first line break ends any line that a crash has cut short.
      if (lines.length > 0) appendFileSync(this.file, `\n${lines.map(writeLine).join('')}`, { flush: true })
    } catch (error) {
      const message = `${basename(this.file)} cannot be written (${reasonOf(error)}), so a restore could bring erased content back. Make it writable.`
      throw new Refusal('erasure-not-journaled', message)
    }
  }

  /** `known` must hold the journal's keys, and gains those of the added lines. */
  async addMissing(lines: AsyncIterable<JournalLine>, known?: Set<string>): Promise<void> {
    const [keys, missing] = [known ?? (await this.keys()), [] as JournalLine[]]
    for await (const line of lines) {
      if (addIfNew(keys, keyOf(line))) missing.push(line)
      if (missing.length === LINES_PER_APPEND) this.add(missing.splice(0))
    }
    this.add(missing)
  }

  async keys(): Promise<Set<string>> {
    const keys = new Set<string>()
    for await (const line of this.#lines(0, this.size)) keys.add(keyOf(line))
    return keys
  }

  /**
   * Reads the lines after the furthest valid offset. An offset is a length and the hash of that many bytes, so an
   * offset from another journal, or from before an edit, is ignored.
   */
  async read(offsets: string[] = []): Promise<{ lines: AsyncIterable<JournalLine>; offset?: string }> {
    const size = this.size
    const lengths = offsets.map((offset) => Number.parseInt(offset, 10)).filter((length) => length < size)
    const hash = createHash('sha256')
    let [start, hashed, offset] = [0, 0, '']
    for (const length of [...new Set([...lengths, size])].sort((a, b) => a - b)) {
      for await (const chunk of this.#bytes(hashed, length)) hash.update(chunk)
      ;[hashed, offset] = [length, `${length} ${hash.copy().digest('hex')}`]
      if (offsets.includes(offset)) start = length
    }
    return { lines: this.#lines(start, size), offset: size > 0 ? offset : undefined }
  }

  async compact(now: number): Promise<void> {
    const size = this.size
    const [seen, counts] = [new Set<string>(), { all: 0, kept: 0 }]
    const isKept = (line: JournalLine): boolean => !isSpent(line, now) && addIfNew(seen, keyOf(line))
    for await (const line of this.#lines(0, size)) {
      counts.all++
      if (isKept(line)) counts.kept++
    }
    if (counts.kept >= counts.all * (1 - WORTH_COMPACTING)) return
    seen.clear()
    const kept = async function* (lines: AsyncIterable<JournalLine>): AsyncGenerator<string> {
      for await (const line of lines) if (isKept(line)) yield writeLine(line)
    }
    await this.#replaceStart(size, kept(this.#lines(0, size)))
  }

  lastHead(shard: number): KnownHead | undefined {
    return this.#heads.read(shard)
  }

  noteHead(shard: number, head: KnownHead): void {
    this.#heads.write(shard, head)
  }

  close(): void {
    this.#heads.close()
  }

  get size(): number {
    if (!existsSync(this.file)) return 0
    const found = statSync(this.file)
    if (found.isFile()) return found.size
    throw this.#unusable('cannot be read, because it is not a regular file', 'Put the journal in its place.')
  }

  /**
   * Keeps lines that are appended meanwhile. Nothing may be awaited between the last check of the size and the rename.
   */
  async #replaceStart(length: number, lines: AsyncIterable<string>): Promise<void> {
    const target = realpathSync(this.file)
    const temporary = `${target}.${process.pid}.tmp`
    try {
      await writeFile(temporary, lines, { flush: true })
      for (let copied = length; copied < this.size; )
        for await (const chunk of this.#bytes(copied, this.size)) {
          await appendFile(temporary, chunk, { flush: true })
          copied += chunk.length
        }
      renameSync(temporary, target)
    } finally {
      await rm(temporary, { force: true })
    }
  }

  async *#lines(start: number, end: number): AsyncGenerator<JournalLine> {
    let count = 0
    const lineNumber = async (): Promise<number> => count + (await this.#linesBefore(start))
    for await (const texts of this.#texts(start, end))
      for (const untrimmed of texts) {
        count++
        const isTooLong = untrimmed.length > MAX_LINE_BYTES
        const text = untrimmed.trim()
        if (!isTooLong && text === '') continue
        const line = isTooLong ? undefined : readLine(text)
        if (line) yield line
        else if (!isTooLong && isCutShort(text)) this.#warnOfCut(await lineNumber())
        else {
          const problem = isTooLong ? `has over ${MAX_LINE_BYTES} characters` : 'names no erasure'
          throw this.#unusable(
            `${problem} in line ${await lineNumber()}`,
            'Mend that line, and save the file as UTF-8.',
          )
        }
      }
  }

  async #linesBefore(end: number): Promise<number> {
    let count = 0
    for await (const { length } of this.#texts(0, end)) count += length
    return count
  }

  /** Only a line feed ends a line. `readline` would also end one inside a message id, at U+2028. */
  async *#texts(start: number, end: number): AsyncGenerator<string[]> {
    const decoder = new TextDecoder()
    let rest = ''
    for await (const chunk of this.#bytes(start, end)) {
      const texts = (rest + decoder.decode(chunk, { stream: true })).split('\n')
      rest = texts.pop() as string
      yield texts
      if (rest.length > MAX_LINE_BYTES) break
    }
    if (rest) yield [rest]
  }

  async *#bytes(start: number, end: number): AsyncGenerator<Buffer> {
    try {
      if (start < end) yield* createReadStream(this.file, { start, end: end - 1 })
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException
      throw this.#unusable(`cannot be read (${code})`, "Let the gateway's user read it.")
    }
  }

  #warnOfCut(line: number): void {
    if (!this.#cut.has(line)) this.log('warn', 'journal-cut-short', { file: this.file, line })
    this.#cut.add(line)
  }

  #unusable(problem: string, remedy: string): Refusal {
    const message = `${basename(this.file)} ${problem}, so erased content could be sent. ${remedy}`
    return new Refusal('store-unavailable', message, { retryAfter: 5 })
  }
}
