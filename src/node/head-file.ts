// Records the head of each shard's ledger in a small file outside data/. A store that lacks the recorded head has lost
// history. The file is written after each commit and never synced, so it is never ahead of the store. It is exact after
// a crash of the process. After a power cut it may be behind, which raises no false alarm.
import { closeSync, constants, openSync, readFileSync, writeSync } from 'node:fs'
import * as z from 'zod'
import { count, hash } from '../chain/schema.js'
import type { KnownHead } from '../gateway/runtime.js'
import { changeTimeOf, copyIdOf, copyIdOfFile } from './copy-id.js'

/** Each shard has a line of this length, which is written in place. */
const LINE_BYTES = 256

/** Writing a line changes the file, so the line can only give the time of the last change to within this much. */
const CHANGE_MS = 20

/** A stall of the process spoils two attempts: its own, and the next, which takes the stall for a lead of the clock. */
const WRITE_ATTEMPTS = 4

const lineSchema = z.object({
  seq: count,
  at: z.number(),
  hash,
  version: count,
  tree: z.string().optional(),
  /** The identity of the file when the line was written. */
  file: z.string(),
  /** By the file system's clock. */
  changedAt: z.number(),
})

type Line = z.output<typeof lineSchema>

export class HeadFile {
  /** Null after `close`, or if the file could not be opened for writing, as in a read-only folder. */
  #open?: { descriptor: number; file: string } | null
  /** How far the file system's clock is ahead of this process's. */
  #leadMs = 0

  constructor(private readonly path: string) {}

  /** Undefined if no head can be read. Partners can still detect lost history in that case. */
  read(shard: number): KnownHead | undefined {
    try {
      const lines = this.#lines()
      if (!lines[shard]) return undefined
      const { file, changedAt: _, ...head } = lines[shard]
      return { ...head, isCopy: file !== (this.#open?.file ?? this.#identity(lines)) }
    } catch {
      return undefined
    }
  }

  write(shard: number, { seq, at, hash, version, tree }: KnownHead): void {
    try {
      if (this.#open === undefined) {
        this.#open = null
        const descriptor = openSync(this.path, constants.O_WRONLY | constants.O_CREAT)
        this.#open = { descriptor, file: this.#identity(this.#lines()) }
      }
      if (!this.#open) return
      const { descriptor, file } = this.#open
      // The line predicts the time of its own write, because the process may be killed before it can correct that time.
      for (let attempt = 0; attempt < WRITE_ATTEMPTS; attempt++) {
        const changedAt = Date.now() + this.#leadMs
        const line = JSON.stringify({ seq, at, hash, version, tree, file, changedAt } satisfies Line)
        writeSync(descriptor, `${line.padEnd(LINE_BYTES - 1)}\n`, shard * LINE_BYTES)
        const errorMs = changeTimeOf(this.path) - changedAt
        if (Math.abs(errorMs) < CHANGE_MS) return
        this.#leadMs += errorMs
      }
    } catch {
      // The file keeps an earlier head, which the store must also have.
    }
  }

  close(): void {
    if (this.#open) closeSync(this.#open.descriptor)
    this.#open = null
  }

  #lines(): (Line | undefined)[] {
    const bytes = readFileSync(this.path)
    return Array.from({ length: Math.ceil(bytes.length / LINE_BYTES) }, (_, shard) =>
      lineIn(bytes.toString('utf8', shard * LINE_BYTES, (shard + 1) * LINE_BYTES)),
    )
  }

  /**
   * Changes when the file is copied, when another program overwrites it, and when the machine boots, which it may have
   * done from a snapshot. In each case the lines may be much older than the ledger's last entry.
   */
  #identity(lines: (Line | undefined)[]): string {
    const [copyId, changedAt] = [copyIdOfFile(this.path), changeTimeOf(this.path)]
    const last = lines.find((line) => line?.file.startsWith(copyId) && Math.abs(changedAt - line.changedAt) < CHANGE_MS)
    return last?.file ?? copyId + copyIdOf(String(changedAt))
  }
}

function lineIn(text: string): Line | undefined {
  try {
    return lineSchema.parse(JSON.parse(text))
  } catch {
    return undefined
  }
}
