// Chooses the envelopes that a pull gets, and leases them.

import { sha256 } from '#primitives'
import { inRuns } from '../../base/collections.js'
import { partitionKeyIn } from '../../envelope/stored-attributes.js'
import type { Head, WorkItem } from '../../store/work.js'
import { changeWork } from '../commit/work-items.js'
import { ITEMS_PER_STEP } from '../runtime.js'
import type { WorkQueue } from './work-queue.js'

/** While this many items are leased or wait for a retry, the cursor stops. That bounds the consumer record. */
const MAX_HEADS = 10_000

/** A pull gets no further envelope once it has this much. */
export const PULL_BYTES = 1_048_576

/** One commit moves the cursor at most this far, so that other jobs get a turn. */
const ITEMS_PER_COMMIT = 4 * ITEMS_PER_STEP

/** After this many ended items in a row behind one key, it is quicker to link the remaining items again. */
const MAX_ENDED_IN_A_ROW = 16

/**
 * Caches the hash of each group's partition key. A key is content, so it is stored only in its envelopes, and a cache
 * miss reads it from there.
 */
export type KnownKeys = Map<string, string>

export interface Leased {
  item: WorkItem
  attempt: number
}

/** Chooses for one pull. */
export class Leasing {
  readonly leased: Leased[] = []
  /** Whether the cursor has stopped only because this commit has done enough. */
  hasMore = false
  #bytes = 0
  /** The position of the head that has each partition key. */
  #headByKey?: Map<string, number>

  constructor(
    private readonly queue: WorkQueue,
    private readonly keys: KnownKeys,
    private readonly wanted: { max: number; seconds: number },
  ) {}

  async run(): Promise<this> {
    await this.#leaseHeads()
    await this.#moveCursor()
    return this
  }

  get #room(): number {
    return this.#bytes >= PULL_BYTES ? 0 : this.wanted.max - this.leased.length
  }

  /** Leases the heads whose retry is due, and those that have just moved up behind their key. */
  async #leaseHeads(): Promise<void> {
    const { queue } = this
    for (let rounds = 0; this.#room > 0; rounds++) {
      const due = [...queue.heads.values()].filter(({ seconds, until }) => seconds === undefined && until <= queue.now)
      if (due.length === 0) return
      if (rounds === MAX_ENDED_IN_A_ROW) queue.relink()
      const positions = due
        .map(({ position }) => position)
        .sort((a, b) => a - b)
        .slice(0, this.#room)
      const items = await queue.itemsAt(positions)
      for (const position of positions) {
        const [head, item] = [queue.heads.get(position) as Head, items.get(position)]
        if (item?.state !== 'queued') queue.finish(head, item)
        else if (this.#room > 0) this.#lease(head, item)
      }
    }
  }

  async #moveCursor(): Promise<void> {
    const { queue } = this
    const { tx, hub, id, heads, progress } = queue
    const canLeaseMore = (): boolean => this.#room > 0 && heads.size < MAX_HEADS
    for (let read = 0; canLeaseMore() && progress.cursor < queue.state.tail; ) {
      this.hasMore = read >= ITEMS_PER_COMMIT
      if (this.hasMore) return
      const most = Math.min(Math.max(this.#room, 4 * read), ITEMS_PER_STEP)
      const { items, last, isEnd } = await tx.feed(hub, progress.cursor, most, 'queued', 'work', id)
      if (last === undefined) return
      const keyed = items.filter(({ isKeyed, position }) => isKeyed && !heads.has(position))
      if (keyed.length > 0 && !(await this.#indexHeads())) continue
      const keys = await this.#keysOf(keyed)
      const links = new Map<number, number>()
      let cursor = last
      for (const item of items) {
        if (!canLeaseMore()) {
          cursor = item.position - 1
          break
        }
        if (!heads.has(item.position)) this.#leaseOrLink(item, keys.get(item.position), links)
      }
      for (const item of (await queue.itemsAt([...links.keys()])).values())
        changeWork(tx, undefined, item, { next: links.get(item.position) })
      queue.update({ cursor })
      if (isEnd) return
      read += most
    }
  }

  /** Leases the item, or adds it to its key's group. `links` maps a position to the next position with the same key. */
  #leaseOrLink(item: WorkItem, key: string | undefined, links: Map<number, number>): void {
    const { position, tag } = item
    const head = key === undefined ? undefined : this.queue.heads.get(this.#headByKey?.get(key) ?? 0)
    if (head) {
      links.set(head.last as number, position)
      this.queue.put({ ...head, last: position })
    } else if (key === undefined) this.#lease({ position, attempts: 0, until: 0 }, item)
    else {
      this.keys.set(tag, key)
      this.#headByKey?.set(key, position)
      this.#lease({ position, attempts: 0, until: 0, group: tag, last: position }, item)
    }
  }

  #lease({ position, attempts, group, last }: Head, item: WorkItem): void {
    const { queue } = this
    const { seconds } = this.wanted
    queue.put({ position, attempts: attempts + 1, until: queue.now + seconds * 1000, seconds, group, last })
    queue.sentTo = Math.max(queue.sentTo, item.release)
    this.leased.push({ item, attempt: attempts + 1 })
    this.#bytes += item.size
  }

  /** Finds the key of each head. Returns false if it has had to start the cursor again. */
  async #indexHeads(): Promise<boolean> {
    if (this.#headByKey) return true
    const { queue, keys } = this
    const keyed = [...queue.heads.values()].filter(({ group }) => group)
    const unknown = keyed.filter(({ group }) => !keys.has(group as string))
    // The content of a group's head may have been erased, so its last item is read too.
    const items = await queue.itemsAt([
      ...new Set(unknown.flatMap(({ position, last = position }) => [position, last])),
    ])
    const read = await this.#keysOf([...items.values()])
    const known = new Map(keys)
    keys.clear()
    this.#headByKey = new Map()
    let isBroken = false
    for (const { position, last = position, group = '' } of keyed) {
      const key = known.get(group) ?? read.get(position) ?? read.get(last)
      isBroken ||= key === undefined && last !== position
      if (key === undefined) continue
      keys.set(group, key)
      this.#headByKey.set(key, position)
    }
    if (isBroken) queue.relink()
    return !isBroken
  }

  /** The hash of each item's key, by position. */
  async #keysOf(items: WorkItem[]): Promise<Map<number, string>> {
    const keys = new Map<number, string>()
    for (const run of inRuns(items, 4 * PULL_BYTES, ({ size }) => size)) {
      const contents = await this.queue.tx.contents(run.map(({ envelope }) => envelope))
      for (const { position, envelope } of run) {
        const key = partitionKeyIn(contents.get(envelope)?.body ?? '')
        if (key !== undefined) keys.set(position, sha256(key))
      }
    }
    return keys
  }
}
