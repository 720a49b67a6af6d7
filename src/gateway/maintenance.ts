// A shard's background work: ends overdue calls, erases content when it is due, and scrubs it from the database's
// write-ahead log.

import { reasonOf } from '../base/refusal.js'
import { endOverdueCalls, failExpiring, nextDeadline } from './calls/endings.js'
import type { ShardTime } from './clock/shard-time.js'
import type { Transaction } from './commit/transaction.js'
import type { OutboxContext } from './delivery/outbox.js'
import { requeueSkipped } from './delivery/skipped.js'
import { eraseDue, stepsInCommit } from './erasure/due.js'
import { ITEMS_PER_STEP } from './runtime.js'

/** What falls due close together is erased in one commit. */
const ERASE_EVERY_MS = 500
/** The delay between an erasure and the scrub of the write-ahead log. Erasures within it share one scrub. */
const SCRUB_MS = 2000
const AFTER_FAULT_MS = 5000
/** An idle store is still written this often, so that a start can tell a long stop from a clock that has jumped. */
const ALIVE_MS = 6 * 3_600_000

export class Maintenance {
  #running?: Promise<void>
  /**
   * By `Clock.elapsed`. A scrub is due at the start, because a crash may have come between an erasure and its scrub.
   */
  #scrubAt = 0
  #restUntil = 0
  #hasRepaired = false

  constructor(private readonly options: OutboxContext & { time: ShardTime }) {}

  /** Does what has fallen due. It never rejects. */
  tick(): Promise<void> {
    this.#running ??= this.#work()
      .catch((error: unknown) => {
        this.#restUntil = this.options.clock.elapsed() + AFTER_FAULT_MS
        this.options.log('error', 'upkeep-failed', { error: reasonOf(error) })
      })
      .finally(() => {
        this.#running = undefined
        void this.#schedule()
      })
    return this.#running
  }

  /**
   * Call this after a commit, which may have set a deadline. One early tick costs less than asking the store after every
   * commit. A host that hibernates does ask, because it pays for each tick. So does one with a call that ends sooner.
   */
  changed(): void {
    const { clock, wakeIn, writer, hibernates } = this.options
    const isCallDue = nextDeadline(writer.peers) - clock.now() < ERASE_EVERY_MS
    if (hibernates || this.#mustRepair || isCallDue) void this.#schedule()
    else wakeIn(ERASE_EVERY_MS)
  }

  /** Schedules a scrub. Erased content, and the content of a failed commit, may remain in the write-ahead log. */
  scrubSoon(): void {
    this.#scrubAt = Math.min(this.#scrubAt, this.options.clock.elapsed() + SCRUB_MS)
  }

  /** Erases everything that is due, for a gateway that a command has opened briefly. */
  async eraseAll(): Promise<void> {
    const { store, writer } = this.options
    while (await writer.submit((tx) => this.#eraseBatch(tx)));
    await store.scrub()
  }

  /** Asks for the next tick. */
  async #schedule(): Promise<void> {
    const { clock, wakeIn, time } = this.options
    const next = await this.#nextErasure().catch(() => clock.now() + ERASE_EVERY_MS)
    const due = this.#mustRepair ? 0 : next - clock.now()
    const erasure = Math.max(due, time.mayErase ? 0 : ERASE_EVERY_MS)
    wakeIn(Math.max(Math.min(erasure, this.#scrubAt - clock.elapsed()), this.#restUntil - clock.elapsed()))
  }

  async #work(): Promise<void> {
    const { clock, writer, time, outbox, hibernates } = this.options
    if (clock.elapsed() < this.#restUntil) return
    await this.#scrubIfDue()
    if (await time.recover()) outbox.forgetRetryGroups()
    for (let more = true; more; ) {
      await this.#scrubIfDue()
      if (!time.mayErase || (await this.#nextErasure()) > clock.now()) break
      more = await writer.submit((tx) => time.mayErase && this.#eraseBatch(tx))
      if (!hibernates) this.scrubSoon()
      this.#restUntil = clock.elapsed() + ERASE_EVERY_MS
    }
    await this.#repair()
    if (!hibernates && time.mayErase && clock.now() - (writer.shard.aliveAt ?? 0) > ALIVE_MS)
      await writer.submit((tx) => tx.change())
  }

  /**
   * Call this before any commit. On a full disk a scrub may free the space that erasure needs, and it deletes the
   * content that is due even if no commit succeeds.
   */
  async #scrubIfDue(): Promise<void> {
    const { store, clock, time, retentionMs } = this.options
    if (this.#scrubAt > clock.elapsed()) return
    const due = { now: time.deadlines.passedThrough, retentionMs: retentionMs() }
    await store.scrub(time.mayErase ? due : undefined)
    this.#scrubAt = Number.POSITIVE_INFINITY
  }

  get #mustRepair(): boolean {
    const { isShared, leads } = this.options.cluster
    return !this.#hasRepaired && isShared && leads
  }

  /** Runs once per process, when it first leads a cluster. */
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

  async #nextErasure(): Promise<number> {
    const { time, cluster, writer } = this.options
    return cluster.leads ? Math.min(await time.deadlines.next(), nextDeadline(writer.peers)) : Number.POSITIVE_INFINITY
  }

  /** Returns whether more may be due. */
  async #eraseBatch(tx: Transaction): Promise<boolean> {
    await endOverdueCalls(tx)
    const { store, time } = this.options
    const lateMs = tx.clockTime - (await time.deadlines.next(tx.shard))
    if (lateMs < 0) return false
    const steps = await stepsInCommit(lateMs, store)
    const due = await time.deadlines.due(tx, steps * ITEMS_PER_STEP)
    await failExpiring(tx, due.records)
    return (await eraseDue(tx, due.records, steps)) || due.mayBeMore
  }
}
