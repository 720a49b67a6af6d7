// Keeps one shard safe while the clock may be wrong, and repairs the shard once the clock is confirmed or corrected.

import type { Refusal } from '../../base/refusal.js'
import { isoTime, SKEW_MS } from '../../base/time.js'
import type { Setup } from '../../config/setup.js'
import type { Operator } from '../../evidence/operator.js'
import { postdatedToOf } from '../../store/state.js'
import type { Transaction } from '../commit/transaction.js'
import type { ShardContext } from '../context.js'
import type { TrustedTime } from '../time.js'
import { Deadlines } from './deadlines.js'
import { PassedOver } from './passed-over.js'
import { ABSENCE_MS, type Timekeeper } from './timekeeper.js'

export class ShardTime implements TrustedTime {
  readonly deadlines: Deadlines
  readonly #passedOver: PassedOver

  constructor(private readonly options: Omit<ShardContext, 'time'> & { timekeeper: Timekeeper }) {
    this.deadlines = new Deadlines(options)
    this.#passedOver = new PassedOver(options)
  }

  get doubt(): Refusal | undefined {
    return this.options.timekeeper.doubt
  }

  get mayErase(): boolean {
    return this.options.timekeeper.mayErase
  }

  /** Whether no jump of the clock awaits confirmation. */
  get isSure(): boolean {
    return this.mayErase && !this.options.writer.shard.unproven
  }

  now(): Promise<number> {
    return this.options.timekeeper.now()
  }

  ledgerTime(clockTime: number): number {
    const { at } = this.options.writer.shard.head
    return at > clockTime + SKEW_MS ? clockTime : Math.max(at, clockTime)
  }

  isPostdated(at: number): boolean {
    const { head, clockResets } = this.options.writer.shard
    return clockResets.length > 0 && at > Math.max(head.at, this.options.clock.now()) + SKEW_MS
  }

  noteSkipped(peer: string, position: number, now: number): Promise<void> | undefined {
    return this.isSure ? undefined : this.#passedOver.mark(peer, position, now)
  }

  /**
   * Runs first in each commit. It records a new jump, so that content stored before the jump is not erased early. If the
   * clock has gone back, it keeps the latest date that has been signed, for a rotation of the key.
   */
  begin(tx: Transaction): void {
    const { aliveAt, head, unproven } = this.options.writer.shard
    const step = this.options.timekeeper.unproven
    tx.shard.postdatedTo = postdatedToOf([this.options.writer.shard], tx.clockTime)
    if (!step || aliveAt === undefined || aliveAt >= step.at) return
    const lagMs = Math.min(step.ms + (unproven?.lagMs ?? 0), ABSENCE_MS)
    tx.change().shard.unproven = { at: step.at, lagMs, through: head.seq }
  }

  /** The operator says that the clock is right. Returns the time that the ledger was set back from, if it was. */
  async confirm(operator: Operator): Promise<string | undefined> {
    const { timekeeper, writer, setup, index } = this.options
    timekeeper.confirm(setup().id)
    // Any commit puts the time on record, so that the next start is not in doubt. One entry names the operator.
    const record = (tx: Transaction): unknown =>
      index === 0 ? tx.append('clock-confirmed', { operator }) : tx.change()
    const [from] = await Promise.all([this.#settle(), writer.submit(record)])
    return from
  }

  /** Undoes what a wrong clock did, if the clock is trusted again. Returns whether it may have queued anything again. */
  async recover(): Promise<boolean> {
    await this.#settle()
    return this.isSure && this.#passedOver.recover()
  }

  async #settle(): Promise<string | undefined> {
    const { writer, timekeeper, clock, log, setup } = this.options
    const { confirmedBy } = timekeeper
    const { unproven } = writer.shard
    if (unproven && (confirmedBy || clock.now() < unproven.at - SKEW_MS))
      await writer.submit((tx) => Object.assign(tx.change().shard, { unproven: undefined }))
    const isAhead = (now: number, { id }: Setup): boolean =>
      // A partner's clock may itself be `SKEW_MS` behind, so its confirmation needs twice the margin.
      writer.shard.head.at > now + (confirmedBy === id ? SKEW_MS : 2 * SKEW_MS)
    if (!confirmedBy || !isAhead(clock.now(), setup())) return undefined
    const from = await writer.submit((tx) => isAhead(tx.clockTime, tx.setup) && this.#setBack(tx, confirmedBy))
    if (from) log('warn', 'clock-reset', { from, confirmed_by: confirmedBy })
    return from || undefined
  }

  #setBack(tx: Transaction, confirmed_by: string): string {
    const from = isoTime(tx.shard.head.at)
    tx.now = tx.clockTime
    // A restore that stayed dated in the future would make every new call look older than it.
    tx.shard.restoredAt &&= Math.min(tx.shard.restoredAt, tx.now)
    this.options.writer.closePeriod(tx)
    tx.shard.clockResets = [...tx.shard.clockResets, tx.append('clock-reset', { confirmed_by })]
    return from
  }
}
