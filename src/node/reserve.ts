// Reserves disk space that admission may not use, so that delivery, erasure and a restart still work on a full disk.
import { rmSync, statfsSync, statSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'

const MIB = 1_048_576

/** The size of the reserve file. It is small while the disk has plenty of space, and larger once space is short. */
const HELD = { roomy: 2 * MIB, tight: 16 * MIB }
export const ROOMY_BYTES = 4096 * MIB

/** The size that SQLite's write-ahead log (WAL) reaches between two checkpoints. */
export const WAL_BYTES = 4 * MIB

export class Reserve {
  readonly #file: string

  constructor(private readonly dir: string) {
    this.#file = join(dir, 'reserve')
  }

  /** Deletes the reserve file when the disk is full, and creates it again when there is room. It never throws. */
  tend(): void {
    try {
      const [available, held] = [this.available, sizeOf(this.#file)]
      const wanted = available > ROOMY_BYTES ? HELD.roomy : HELD.tight
      if (available < MIB) this.release()
      else if (held < wanted && available > wanted + 2 * WAL_BYTES) writeFileSync(this.#file, Buffer.alloc(wanted))
    } catch {
      this.release()
    }
  }

  release(): void {
    rmSync(this.#file, { force: true })
  }

  /** `reusable` is the size of the pages that erasure has freed in the store's file. `wal` is the path of its WAL. */
  hasRoom(bytes: number, { available, reusable, wal }: { available: number; reusable: number; wal: string }): boolean {
    if (available > ROOMY_BYTES + 4 * bytes) return true
    const free = available + sizeOf(this.#file) + sizeOf(wal) - WAL_BYTES
    // With its ledger entry, an envelope takes up to twice its size: once in the WAL, and once in the file.
    const needed = 2 * bytes
    return (
      free >= needed &&
      free + reusable >= HELD.tight + 2 * needed &&
      Math.max(free - needed, reusable) >= HELD.tight / 2 + needed
    )
  }

  get available(): number {
    const { bavail, bsize } = statfsSync(this.dir)
    return bavail * bsize
  }
}

export function sizeOf(file: string): number {
  return statSync(file, { throwIfNoEntry: false })?.size ?? 0
}
