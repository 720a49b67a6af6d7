// What a shard does unasked: erase content on time, clear it from the journal, and set a ledger's time back.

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
/** The journal is cleared of erased content at most this often, and at least this soon. */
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
  /** By `Clock.elapsed`. The scrub is due at first, since a crash may have come between an erasure and its scrub. */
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

  /** For content in the journal that no timed erasure would come for: that of a failed commit, or one erased on request. */
  scrubSoon(): void {
    this.#scrubAt = Math.min(this.#scrubAt, this.options.clock.elapsed() + SCRUB_MS)
  }

  /** For a gateway that is opened only for a moment: all that is due, at once. */
  async eraseAll(): Promise<void> {
    const { store, writer, retentionMs } = this.options
    while (await writer.submit((tx) => eraseDue(tx, store, retentionMs())));
    await store.scrub()
  }

  /** Why content that is due by the clock is still there, if it is. */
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

  /** Acts on a clock that has just been borne out or put right. Returns the time that the ledger was set back from. */
  async settleClock(): Promise<string | undefined> {
    const { writer, timekeeper, clock, log } = this.options
    const confirmedBy = timekeeper.confirmedBy
    const { unproven } = writer.shard
    if (unproven && (confirmedBy || clock.now() < unproven.at - SKEW_MS))
      await writer.submit((tx) => Object.assign(tx.change().shard, { unproven: undefined }))
    const isAhead = (now: number, { id }: Setup): boolean =>
      // A partner's clock may itself be that far behind, and the ledger right.
      writer.shard.head.at > now + (confirmedBy === id ? SKEW_MS : 2 * SKEW_MS)
    if (!confirmedBy || !isAhead(clock.now(), this.options.setup())) return undefined
    const from = await writer.submit((tx) => isAhead(tx.clockTime, tx.setup) && setBack(tx, writer, confirmedBy))
    if (from) log('warn', 'clock-reset', { from, confirmed_by: confirmedBy })
    return from || undefined
  }

  async #work(): Promise<void> {
    const { clock, store, writer, timekeeper, retentionMs, hibernates } = this.options
    if (clock.elapsed() < this.#restUntil) return
    await this.#dropIfFull()
    await this.settleClock()
    if (timekeeper.mayErase && !writer.shard.unproven) await this.options.outbox.recoverPassedOver()
    for (let more = true; more; ) {
      // First, because on a full disk an empty journal may be the room that erasure needs.
      if (this.#scrubAt <= clock.elapsed()) {
        await store.scrub()
        this.#scrubAt = Number.POSITIVE_INFINITY
      }
      if (!timekeeper.mayErase || (await this.#nextErasure()) > clock.now()) break
      more = await writer.submit((tx) => timekeeper.mayErase && eraseDue(tx, store, retentionMs()))
      if (!hibernates) this.scrubSoon()
      this.#restUntil = clock.elapsed() + ERASE_EVERY_MS
    }
    await this.#repair()
    if (!hibernates && timekeeper.mayErase && clock.now() - (writer.shard.aliveAt ?? 0) > ALIVE_MS)
      await writer.submit((tx) => tx.change())
  }

  /** Content goes on time even where the store has no room for the entry that says so. That entry follows later. */
  async #dropIfFull(): Promise<void> {
    const { store, writer, clock, timekeeper, retentionMs, replica } = this.options
    if (!store.dropDueContents || !replica?.leads || !timekeeper.mayErase || (await store.space(0)).hasRoom) return
    await store.dropDueContents(clock.now() - (writer.shard.unproven?.lagMs ?? 0), retentionMs())
  }

  get #mustRepair(): boolean {
    return !this.#hasRepaired && this.options.replica?.leads === true
  }

  /** Once in each run, when this replica first leads. */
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
