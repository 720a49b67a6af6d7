// When content is due for erasure. After a jump of the clock that nobody has confirmed, content that was stored before
// the jump is judged by the earlier time.

import { Refusal } from '../../base/refusal.js'
import { isoTime } from '../../base/time.js'
import { type EnvelopeRecord, erasureOf } from '../../store/records.js'
import type { Transaction } from '../commit/transaction.js'
import type { ShardContext } from '../context.js'

export class Deadlines {
  constructor(private readonly options: Omit<ShardContext, 'time'>) {}

  /** A deadline up to this time has passed for every envelope. */
  get passedThrough(): number {
    return this.options.clock.now() - (this.options.writer.shard.unproven?.lagMs ?? 0)
  }

  /** When the next content is due. */
  async next({ unproven } = this.options.writer.shard): Promise<number> {
    const { store, retentionMs } = this.options
    const next = await store.nextErasure(retentionMs())
    return unproven ? Math.min(next + unproven.lagMs, await store.nextErasure(retentionMs(), unproven.through)) : next
  }

  /** One batch of the envelopes that are due by the clock (not by the ledger's time). */
  async due(tx: Transaction, most: number): Promise<{ records: EnvelopeRecord[]; mayBeMore: boolean }> {
    const [{ store }, retentionMs] = [this.options, this.options.retentionMs()]
    const { clockTime: now, shard } = tx
    const { lagMs = 0, through = 0 } = shard.unproven ?? {}
    const stored = await store.dueForErasure(now - lagMs, retentionMs, most)
    if (lagMs > 0) stored.push(...(await store.dueForErasure(now, retentionMs, most, through)))
    const isDue = (record: EnvelopeRecord): boolean =>
      record.size > 0 && erasureOf(record, retentionMs) <= (record.id > through ? now : now - lagMs)
    const records = [...(await tx.envelopes(stored.map(({ id }) => id))).values()].filter(isDue)
    return { records, mayBeMore: stored.length >= most }
  }

  /** Explains why content that is due by the clock has been kept, if any has. */
  async spared(): Promise<Refusal | undefined> {
    const { store, writer, clock, retentionMs } = this.options
    const { unproven } = writer.shard
    if (!unproven) return undefined
    const byEarlierTime = await this.next()
    if ((await store.nextErasure(retentionMs())) >= Math.min(clock.now(), byEarlierTime)) return undefined
    return new Refusal(
      'clock-unconfirmed',
      `The clock stepped from ${isoTime(unproven.at - unproven.lagMs)} to ${isoTime(unproven.at)}, and no partner has borne that out, so earlier content is kept by the earlier time. If the clock is right, run \`stampgate clock confirm\`.`,
    )
  }
}
