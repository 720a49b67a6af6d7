// The head of each shard's ledger, in a small file outside data/. A store that lacks its head has lost history.
//
// It is written after each commit and never synced. So it is never ahead of the store, a crash of the process leaves it
// exact, and after a power cut it is at worst behind, which raises no false alarm.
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
  /** Null once it has proved that it cannot be written, as in a read-only folder. */
  #open?: { descriptor: number; file: string } | null

  constructor(private readonly path: string) {}

  /** Undefined if there is none that can be read. Partners then still notice a loss. */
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
      // An earlier head is still one that the store must have.
    }
  }

  close(): void {
    if (this.#open) closeSync(this.#open.descriptor)
    this.#open = null
  }
}

/** Tells the file from a copy of it, which may have been made long before the ledger ended. */
function identityOf({ ino, birthtimeMs }: Stats): string {
  return `${ino} ${birthtimeMs}`
}
