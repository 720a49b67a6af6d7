// Records the head of each shard's ledger in a small file outside data/. A store that lacks the recorded head has lost
// history. The file is written after each commit and never synced, so it is never ahead of the store. It is exact after
// a crash of the process. After a power cut it may be behind, which raises no false alarm.
import { closeSync, constants, fstatSync, openSync, readFileSync, type Stats, statSync, writeSync } from 'node:fs'
import * as z from 'zod'
import { count, hash } from '../chain/schema.js'
import type { KnownHead } from '../gateway/runtime.js'

/** Each shard has a line of this length, which is written in place. */
const LINE_BYTES = 256

const lineSchema = z.object({
  seq: count,
  at: z.number(),
  hash,
  version: count,
  tree: z.string().optional(),
  file: z.string(),
})

export class HeadFile {
  /** Null after `close`, or if the file could not be opened for writing, as in a read-only folder. */
  #open?: { descriptor: number; file: string } | null

  constructor(private readonly path: string) {}

  /** Undefined if no head can be read. Partners can still detect lost history in that case. */
  read(shard: number): KnownHead | undefined {
    try {
      const text = readFileSync(this.path).toString('utf8', shard * LINE_BYTES, (shard + 1) * LINE_BYTES)
      const { file, ...head } = lineSchema.parse(JSON.parse(text))
      return { ...head, isCopy: file !== identityOf(statSync(this.path)) }
    } catch {
      return undefined
    }
  }

  write(shard: number, { seq, at, hash, version, tree }: KnownHead): void {
    try {
      if (this.#open === undefined) {
        this.#open = null
        const descriptor = openSync(this.path, constants.O_WRONLY | constants.O_CREAT)
        this.#open = { descriptor, file: identityOf(fstatSync(descriptor)) }
      }
      if (!this.#open) return
      const line = JSON.stringify({ seq, at, hash, version, tree, file: this.#open.file }).padEnd(LINE_BYTES - 1)
      writeSync(this.#open.descriptor, `${line}\n`, shard * LINE_BYTES)
    } catch {
      // The file keeps an earlier head, which the store must also have.
    }
  }

  close(): void {
    if (this.#open) closeSync(this.#open.descriptor)
    this.#open = null
  }
}

/** Distinguishes the file from a copy of it. A copy may have been made long before the ledger's last entry. */
function identityOf({ ino, birthtimeMs }: Stats): string {
  return `${ino} ${birthtimeMs}`
}
