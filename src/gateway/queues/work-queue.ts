// One work queue while a commit is being decided: its items, and the part of its consumer record that says which of
// them are being worked on.
//
// A cursor moves through the items once. An item that it passes becomes a head, which is leased, retried and finally
// ended. If a head already has the item's partition key, the item is linked behind that head instead, and becomes a head
// in its turn. So the record stays small however many items wait behind a key, and no pull reads them twice.
import { SKEW_MS } from '../../base/time.js'
import type { Head, Progress, QueueState, WorkItem } from '../../store/work.js'
import type { Transaction } from '../commit/transaction.js'
import { editQueue, queueWithId } from '../commit/work-items.js'
import { consumerOfQueue } from '../consumers/consumers.js'

export class WorkQueue {
  /** By position. */
  readonly heads: Map<number, Head>
  readonly progress: Omit<Progress, 'heads'>
  /** The furthest position in the hub's feed whose envelope this queue has been sent. */
  sentTo: number
  /** The envelopes for which a worker has answered, or a lease has run out, in this job. */
  readonly finishedWith = new Set<number>()
  #isChanged = false

  static async open(tx: Transaction, hub: string, state: QueueState): Promise<WorkQueue> {
    const { progress, sent = [] } = (await tx.consumer(hub, consumerOfQueue(state.name as string))) ?? {}
    return new WorkQueue(tx, hub, state.id, progress, sent[0]?.to)
  }

  private constructor(
    readonly tx: Transaction,
    readonly hub: string,
    readonly id: string,
    { heads, ...rest }: Progress = { cursor: 0, alerts: 0, heads: [], noticeCursor: 0, notices: [] },
    sentTo = 0,
  ) {
    this.heads = new Map(heads.map((head) => [head.position, head]))
    this.progress = rest
    this.sentTo = sentTo
    const setBackMs = (rest.savedAt ?? 0) - this.now
    if (setBackMs > SKEW_MS) this.#bringForward(setBackMs)
  }

  get state(): QueueState {
    return queueWithId(this.tx.peer(this.hub), this.id) as QueueState
  }

  get consumer(): string {
    return consumerOfQueue(this.state.name as string)
  }

  /** Leases follow the clock, and not the ledger's time, which may be ahead of it. */
  get now(): number {
    return this.tx.clockTime
  }

  /** Whether a lease has run out or a retry is due. */
  isDue({ until }: { until: number }): boolean {
    return until <= this.now
  }

  /** By position. An item that is missing has been pruned. */
  async itemsAt(positions: number[]): Promise<Map<number, WorkItem>> {
    const items = positions.length > 0 ? await this.tx.itemsAt(this.hub, positions, 'work', this.id) : []
    return new Map(items.map((item) => [item.position, item]))
  }

  /** Heads are never changed in place, because the store may have cached them. */
  put(head: Head): void {
    this.heads.set(head.position, head)
    this.#isChanged = true
  }

  update(change: Partial<WorkQueue['progress']>): void {
    Object.assign(this.progress, change)
    this.#isChanged = true
  }

  /** Removes a head. The next item with its key, if there is one, becomes a head. */
  finish({ position, group, last = position }: Head, item?: WorkItem): void {
    this.heads.delete(position)
    this.#isChanged = true
    if (last === position) return
    if (item?.next) this.put({ position: item.next, attempts: 0, until: 0, group, last })
    else this.relink()
  }

  /** Forgets all links, and starts the cursor again. That is how a key gets past items that have been pruned. */
  relink(): void {
    for (const head of this.heads.values()) if (head.group) this.put({ ...head, last: head.position })
    this.update({ cursor: 0 })
  }

  /** Writes nothing if nothing has changed. */
  save(): void {
    if (!this.#isChanged) return
    this.#isChanged = false
    const heads = [...this.heads.values()]
    const leased = heads.filter(({ seconds }) => seconds !== undefined)
    const state = editQueue(this.tx, this.hub, this.id)
    state.version++
    state.leases = leased.filter(({ isCancelled }) => !isCancelled).length
    state.dueAt = leased.length > 0 ? earliest(leased) : undefined
    this.tx.changes.putConsumer(this.hub, this.consumer, {
      name: this.consumer,
      answersNotices: true,
      sent: [{ topics: state.topics, from: 0, to: this.sentTo, isWidened: true }],
      progress: Object.assign({ heads }, this.progress, { savedAt: this.now }),
    })
  }

  /** When the clock has been set back, leases and retries keep the time that they had left. */
  #bringForward(ms: number): void {
    const earlier = <Timed extends { until: number }>(each: Timed): Timed => ({
      ...each,
      until: Math.max(each.until - ms, 0),
    })
    for (const head of this.heads.values()) this.put(earlier(head))
    this.update({ notices: this.progress.notices.map(earlier) })
  }
}

export function earliest(all: Iterable<{ until: number }>): number {
  let time = Number.POSITIVE_INFINITY
  for (const { until } of all) time = Math.min(time, until)
  return time
}
