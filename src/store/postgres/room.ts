// Tracks whether the database server has disk space. The server does not report it, so a failed write is the first
// sign.
import { randomBytes } from 'node:crypto'
import { type Database, DatabaseFault } from './database.js'

const DISK_FULL = '53100'

/** The database counts as full until it can take this much, so that a few free pages do not make the gateway ready. */
const PROBE_MIB = 4
const PROBE_EVERY_MS = 2000

export class Room {
  isFull = false
  #probeAt = 0

  constructor(private readonly database: Database) {}

  /**
   * Returns whether a write failed for lack of space. If so, the other replicas learn of it at their next heartbeat.
   */
  async noteFailure(error: unknown): Promise<boolean> {
    if (!(error instanceof DatabaseFault && error.causeCode === DISK_FULL)) return false
    this.isFull = true
    await this.database.write(`UPDATE ${this.database.schema}.gateway SET is_full = true`).catch(() => undefined)
    return true
  }

  /** Call this after each heartbeat. `isMarkedFull` says whether some replica has found the database full. */
  review(isMarkedFull: boolean): void {
    this.isFull ||= isMarkedFull
    if (!this.isFull || performance.now() < this.#probeAt) return
    this.#probeAt = Number.POSITIVE_INFINITY
    this.#probe()
      .catch(() => undefined)
      .then(() => {
        this.#probeAt = performance.now() + PROBE_EVERY_MS
      })
  }

  /**
   * Writes to a new file, as a growing ledger does. Also writes to the table `contents`, which may be on another disk.
   */
  async #probe(): Promise<void> {
    const { schema } = this.database
    const transaction = await this.database.begin()
    try {
      await transaction.query(`CREATE UNLOGGED TABLE ${schema}.probe AS
        SELECT repeat('x', 1024) FROM generate_series(1, ${PROBE_MIB * 1024})`)
      await transaction.query(`INSERT INTO ${schema}.contents VALUES (-1, 0, $1)`, [randomBytes(262_144)])
    } finally {
      transaction.end()
    }
    await this.database.write(`UPDATE ${schema}.gateway SET is_full = false`)
    this.isFull = false
  }
}
