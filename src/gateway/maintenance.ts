// A shard's background work: erases content when it is due, scrubs it from the database's write-ahead log, and resets
// the ledger's time after a clock error.

import { Refusal, reasonOf } from '../base/refusal.js'
import { isoTime, SKEW_MS } from '../base/time.js'
import type { Setup } from '../config/setup.js'
import type { Store } from '../store/store.js'
import type { Transaction } from './commit/transaction.js'
import type { Writer } from './commit/writer.js'
import type { Outbox } from './delivery/outbox.js'
import { requeueSkipped } from './delivery/skipped.js'
import { eraseDue, nextErasure } from './erasure/due.js'
import type { Replica } from './replica.js'
import type { Runtime } from './runtime.js'
import type { Timekeeper } from './timekeeper.js'

/** What falls due close together is erased in one commit. */
const ERASE_EVERY_MS = 500
/** The delay between an erasure and the scrub of the write-ahead log. Erasures within it share one scrub. */
const SCRUB_MS = 2000
const AFTER_FAULT_MS = 5000
/** An idle store is still written this often, so that a start can tell a long stop from a clock that has jumped. */
const ALIVE_MS = 6 * 3_600_000

export interface MaintenanceOptions extends Pick<Runtime, 'clock' | 'log' | 'wakeIn' | 'hibernates'> {
  store: Store
  writer: Writer
  outbox: Pick<Outbox, 'recoverPassedOver'>
  timekeeper: Pick<Timekeeper, 'mayErase' | 'doubt' | 'confirmedBy'>
  setup(): Setup
  retentionMs(): number
  replica?: Pick<Replica, 'leads'>
}

export class Maintenance {
  #running?: Promise<void>
  /**
   * By `Clock.elapsed`. A scrub is due at the start, because a crash may have come between an erasure and its scrub.
   */
  #scrubAt = 0
  #restUntil = 0
  #hasRepaired = false

  constructor(private readonly options: MaintenanceOptions) {}

  /** Does what has fallen due. It never rejects. */
  tick(): Promise<void> {
    this.#running ??= this.#work()
      .catch((error: unknown) => {
        this.#restUntil = this.options.clock.elapsed() + AFTER_FAULT_MS
        this.options.log('error', 'upkeep-failed', { error: reasonOf(error) })
      })
      .finally(() => {
        this.#running = undefined
        void this.schedule()
      })
    return this.#running
  }

  /** Asks for the next tick. Any commit may have set a deadline. */
  async schedule(): Promise<void> {
    const { clock, wakeIn, timekeeper } = this.options
    const next = await this.#nextErasure().catch(() => clock.now() + ERASE_EVERY_MS)
    const due = this.#mustRepair ? 0 : next - clock.now()
    const erasure = Math.max(due, timekeeper.mayErase ? 0 : ERASE_EVERY_MS)
    wakeIn(Math.max(Math.min(erasure, this.#scrubAt - clock.elapsed()), this.#restUntil - clock.elapsed()))
  }

  /** Schedules a scrub. Erased content, and the content of a failed commit, may remain in the write-ahead log. */
  scrubSoon(): void {
    this.#scrubAt = Math.min(this.#scrubAt, this.options.clock.elapsed() + SCRUB_MS)
  }

  /** Erases everything that is due, for a gateway that a command has opened briefly. */
  async eraseAll(): Promise<void> {
    const { store, writer, retentionMs } = this.options
    while (await writer.submit((tx) => eraseDue(tx, store, retentionMs())));
    await store.scrub()
  }

  /** Explains why content that is due by the clock has been kept, if any has. */
  async spared(): Promise<Refusal | undefined> {
    const { store, writer, clock, retentionMs } = this.options
    const { unproven } = writer.shard
    if (!unproven) return undefined
    const byEarlierTime = await nextErasure(store, writer.shard, retentionMs())
    if ((await store.nextErasure(retentionMs())) >= Math.min(clock.now(), byEarlierTime)) return undefined
    return new Refusal(
      'clock-unconfirmed',
      `The clock stepped from ${isoTime(unproven.at - unproven.lagMs)} to ${isoTime(unproven.at)}, and no partner has borne that out, so earlier content is kept by the earlier time. If the clock is right, run \`stampgate clock confirm\`.`,
    )
  }

  /** Acts on a clock that was just confirmed or corrected. If it resets the ledger's time, it returns the old time. */
  async settleClock(): Promise<string | undefined> {
    const { writer, timekeeper, clock, log } = this.options
    const confirmedBy = timekeeper.confirmedBy
    const { unproven } = writer.shard
    if (unproven && (confirmedBy || clock.now() < unproven.at - SKEW_MS))
      await writer.submit((tx) => Object.assign(tx.change().shard, { unproven: undefined }))
    const isAhead = (now: number, { id }: Setup): boolean =>
      // A partner's clock may itself be `SKEW_MS` behind, so its confirmation needs twice the margin.
      writer.shard.head.at > now + (confirmedBy === id ? SKEW_MS : 2 * SKEW_MS)
    if (!confirmedBy || !isAhead(clock.now(), this.options.setup())) return undefined
    const from = await writer.submit((tx) => isAhead(tx.clockTime, tx.setup) && setBack(tx, writer, confirmedBy))
    if (from) log('warn', 'clock-reset', { from, confirmed_by: confirmedBy })
    return from || undefined
  }

  async #work(): Promise<void> {
    const { clock, store, writer, timekeeper, retentionMs, hibernates } = this.options
    if (clock.elapsed() < this.#restUntil) return
    await this.#scrubIfDue()
    await this.settleClock()
    if (timekeeper.mayErase && !writer.shard.unproven) await this.options.outbox.recoverPassedOver()
    for (let more = true; more; ) {
      await this.#scrubIfDue()
      if (!timekeeper.mayErase || (await this.#nextErasure()) > clock.now()) break
      more = await writer.submit((tx) => timekeeper.mayErase && eraseDue(tx, store, retentionMs()))
      if (!hibernates) this.scrubSoon()
      this.#restUntil = clock.elapsed() + ERASE_EVERY_MS
    }
    await this.#repair()
    if (!hibernates && timekeeper.mayErase && clock.now() - (writer.shard.aliveAt ?? 0) > ALIVE_MS)
      await writer.submit((tx) => tx.change())
  }

  /**
   * Call this before any commit. On a full disk a scrub may free the space that erasure needs, and it deletes the
   * content that is due even if no commit succeeds.
   */
  async #scrubIfDue(): Promise<void> {
    const { store, writer, clock, timekeeper, retentionMs } = this.options
    if (this.#scrubAt > clock.elapsed()) return
    const due = { now: clock.now() - (writer.shard.unproven?.lagMs ?? 0), retentionMs: retentionMs() }
    await store.scrub(timekeeper.mayErase ? due : undefined)
    this.#scrubAt = Number.POSITIVE_INFINITY
  }

  get #mustRepair(): boolean {
    return !this.#hasRepaired && this.options.replica?.leads === true
  }

  /** Runs once per process, when this replica first becomes the leader. */
  async #repair(): Promise<void> {
    const { store, writer, clock, log, setup } = this.options
    if (!this.#mustRepair) return
    await writer.catchUp()
    for (const peer of setup().peers.values()) {
      const count = await requeueSkipped(store, writer, peer, clock.now())
      if (count > 0) log('warn', 'skipped-requeued', { peer: peer.id, count })
    }
    this.#hasRepaired = true
  }

  /** Among replicas, only the leader erases. */
  async #nextErasure(): Promise<number> {
    const { store, writer, retentionMs, replica } = this.options
    if (replica?.leads === false) return Number.POSITIVE_INFINITY
    return nextErasure(store, writer.shard, retentionMs())
  }
}

function setBack(tx: Transaction, writer: Writer, confirmed_by: string): string {
  const from = isoTime(tx.shard.head.at)
  tx.now = tx.clockTime
  writer.closePeriod(tx)
  tx.shard.clockResets = [...tx.shard.clockResets, tx.append('clock-reset', { confirmed_by })]
  return from
}
