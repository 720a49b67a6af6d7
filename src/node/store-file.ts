// One shard's SQLite file. It handles a file that is removed, emptied or damaged, and a disk that is full.
import { existsSync, renameSync, rmSync, statSync } from 'node:fs'
import { dirname } from 'node:path'
import { Refusal, reasonOf } from '../base/refusal.js'
import type { SqlValue } from '../base/sql.js'
import type { Log } from '../gateway/log.js'
import type { Driver } from '../store/sqlite/driver.js'
import { salvage } from '../store/sqlite/salvage.js'
import type { Space } from '../store/store.js'
import { writeWhole } from './files.js'
import { type Reserve, ROOMY_BYTES } from './reserve.js'
import { isDiskFull, Sqlite } from './sqlite.js'

/** The least time before a failed rebuild is retried. It may have failed for lack of space. */
const REBUILD_EVERY_MS = 600_000

export const PAGE_BYTES = 4096

/** About how much the store may grow before its size is measured again. */
const UNMEASURED_BYTES = 65_536

interface Measurement {
  size: number
  reusable: number
  /** The disk's free space. */
  available: number
  /** How many bytes may still be written before the next measurement. */
  left: number
}

export class StoreFile implements Driver {
  readonly keysInMemory = 2048
  /** When the file was last written before this process opened it. */
  readonly modifiedAt?: number
  #sqlite: Sqlite
  #inode: number
  #inTransaction = false
  #rebuildAt = 0
  #damage?: Refusal

  #measured?: Measurement

  constructor(
    private readonly file: string,
    readonly cacheBytes: number,
    private readonly reserve: Reserve,
    private readonly log: Log,
  ) {
    // The marker outlasts the file, and so distinguishes a lost store from one that never existed.
    const marker = `${file}.made`
    const found = statSync(file, { throwIfNoEntry: false })
    if (found ? found.size === 0 : existsSync(marker))
      throw new Refusal(
        'store-missing',
        `${file} is ${found ? 'empty' : 'gone'}, and it held this gateway's ledger and queues. Restore it from a backup or, to start again without them, remove ${dirname(file)}.`,
      )
    this.modifiedAt = found && Math.max(found.mtimeMs, statSync(`${file}-wal`, { throwIfNoEntry: false })?.mtimeMs ?? 0)
    this.#sqlite = new Sqlite(file)
    this.#inode = statSync(file).ino
    removeWithJournal(this.#rebuilt)
    if (!existsSync(marker)) writeWhole(marker, '')
    if (!found) log('warn', 'store-created', { file })
  }

  all<Row>(query: string, ...values: SqlValue[]): Row[] {
    return this.#guarded(() => this.#sqlite.all<Row>(query, ...values))
  }

  first<Row>(query: string, ...values: SqlValue[]): Row | undefined {
    return this.#guarded(() => this.#sqlite.first<Row>(query, ...values))
  }

  run(query: string, ...values: SqlValue[]): void {
    if (this.#measured)
      for (const value of values) this.#measured.left -= (value as { length?: number } | null)?.length ?? 8
    this.#guarded(() => this.#sqlite.run(query, ...values))
  }

  transaction<T>(work: () => T): T {
    const value = this.#guarded(() => {
      this.#inTransaction = true
      try {
        return this.#sqlite.transaction(work)
      } finally {
        this.#inTransaction = false
      }
    })
    // Data that was written to a deleted or renamed file would be missing at the next start.
    this.#requirePresent()
    return value
  }

  space(moreBytes: number): Space {
    const { size, reusable, available } = this.#measure(moreBytes)
    return {
      used: size - reusable,
      hasRoom: this.reserve.hasRoom(moreBytes, { available, reusable, wal: `${this.file}-wal` }),
      free: available + reusable,
      damage: this.#damage,
    }
  }

  scrub(): void {
    this.#measured = undefined
    this.#guarded(() => this.#sqlite.checkpoint())
  }

  close(): void {
    try {
      this.#sqlite.close()
    } catch (error) {
      // The WAL stays on disk, and SQLite recovers it at the next start.
      this.log('warn', 'close-failed', { file: this.file, error: reasonOf(error) })
    }
  }

  get #rebuilt(): string {
    return `${this.file}.rebuilt`
  }

  /** Small requests share one measurement, unless the disk is so full that another program could soon take the rest. */
  #measure(moreBytes: number): Measurement {
    const known = this.#measured
    if (known && moreBytes > 0 && moreBytes < known.left && known.available > ROOMY_BYTES) return known
    this.#requirePresent()
    const pages = (name: string): number =>
      (this.first<Record<string, number>>(`PRAGMA ${name}`)?.[name] ?? 0) * PAGE_BYTES
    this.#measured = {
      size: pages('page_count'),
      reusable: pages('freelist_count'),
      available: this.reserve.available,
      left: UNMEASURED_BYTES,
    }
    return this.#measured
  }

  #requirePresent(): void {
    const found = statSync(this.file, { throwIfNoEntry: false })
    if (found?.ino === this.#inode && found.size > 0 && existsSync(`${this.file}-wal`)) return
    const message = "The store's file has been removed or replaced while the gateway runs. Stop it, and restore data/."
    throw new Refusal('store-missing', message, { retryAfter: 30 })
  }

  /**
   * Runs `step`. If it fails, this may release the reserve or rebuild the file so that a retry can work, and still
   * throws.
   */
  #guarded<T>(step: () => T): T {
    try {
      return step()
    } catch (error) {
      const { code = '' } = error as { code?: string }
      if (this.#inTransaction) throw error
      if (isDiskFull(error) || code.startsWith('SQLITE_IOERR')) this.reserve.release()
      if (!code.startsWith('SQLITE_CORRUPT') && code !== 'SQLITE_NOTADB') throw error
      this.#rebuild()
      throw new Refusal('store-unavailable', 'The store was damaged, and has been rebuilt. Try again.', {
        retryAfter: 1,
      })
    }
  }

  #rebuild(): void {
    if (performance.now() < this.#rebuildAt) throw this.#damage
    this.#requirePresent()
    this.log('error', 'store-damaged', { file: this.file, action: 'Copying what can be read into a new file.' })
    let fresh: Sqlite | undefined
    try {
      fresh = new Sqlite(this.#rebuilt, 'copy')
      const lost = fresh.transaction(() => salvage(this.#sqlite, fresh as Sqlite))
      fresh.close()
      this.close()
      renameSync(this.#rebuilt, this.file)
      rmSync(`${this.file}-wal`, { force: true })
      this.#sqlite = new Sqlite(this.file)
      this.#inode = statSync(this.file).ino
      this.log('error', 'store-rebuilt', { file: this.file, lost_rows_of: lost })
      const loss = lost.length > 0 ? `Rows of ${lost.join(', ')} were lost.` : 'Nothing was lost.'
      this.#damage = new Refusal(
        'store-damaged',
        `The store's file was damaged, and has been rebuilt. ${loss} Check the disk.`,
      )
    } catch (error) {
      removeWithJournal(this.#rebuilt)
      this.#rebuildAt = performance.now() + REBUILD_EVERY_MS
      const message = `The store's file is damaged, and could not be rebuilt (${reasonOf(error)}). Check the disk and its room, or restore a backup.`
      this.#damage = new Refusal('store-damaged', message, { retryAfter: 30 })
      throw this.#damage
    }
  }
}

function removeWithJournal(file: string): void {
  for (const each of [file, `${file}-journal`]) rmSync(each, { force: true })
}
