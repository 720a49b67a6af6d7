// A worker's requests to a work queue. Each shard has its own part of the queue, and one request covers them all.

import type { Clock } from '../base/clock.js'
import { groupBy, sum } from '../base/collections.js'
import type { Bearer } from '../chain/jwt.js'
import type { LeaseResults, Pulled } from '../client/queue-protocol.js'
import type { Operator } from '../evidence/operator.js'
import { PULL_BYTES } from './queues/lease.js'
import { type LeaseId, readLeaseId } from './queues/lease-ids.js'
import { type Definition, noSuchQueue } from './queues/manage.js'
import type { Answer, Ignored } from './queues/outcomes.js'
import type { QueueCalls, ShardPull } from './queues/queues.js'

/** If a shard still has items to scan when the wait ends, the pull continues for at most this long. */
const OVERTIME_MS = 2000

export interface Pull extends Definition {
  max: number
  seconds: number
  waitMs: number
}

/** A queue of one hub, in every shard. */
export class QueueRequests {
  constructor(
    private readonly shards: QueueCalls[],
    private readonly clock: Clock,
    private readonly bearer: Bearer,
    private readonly name: string,
  ) {}

  /** Waits until some shard has something. `disconnected` gives a signal that aborts when the worker disconnects. */
  async pull({ waitMs, ...query }: Pull, disconnected: () => AbortSignal): Promise<Pulled<string>> {
    const { shards, clock, bearer, name } = this
    const deadline = clock.elapsed() + waitMs
    if (shards.length > 1) {
      const definition = await (shards[0] as QueueCalls).define(bearer, name, query)
      await Promise.all(shards.slice(1).map((shard) => shard.define(bearer, name, definition)))
    }
    for (let mayCreate = shards.length === 1; ; mayCreate = false) {
      const parts = await this.#pullEach({ ...query, mayCreate })
      const all = [...parts.values()]
      const pulled = {
        messages: all.flatMap(({ messages }) => messages),
        erasures: all.flatMap(({ erasures }) => erasures),
      }
      if (pulled.messages.length + pulled.erasures.length > 0) return pulled
      const leftMs = deadline - clock.elapsed()
      const shouldRetry =
        (all.some(({ hasMore }) => hasMore) && leftMs > -OVERTIME_MS) ||
        (leftMs > 0 && (await this.#wait(parts, leftMs, disconnected())))
      if (!shouldRetry || disconnected().aborted) return pulled
    }
  }

  async answer(texts: string[], answer: Answer): Promise<LeaseResults> {
    const leases = new Map(texts.map((text) => [text, readLeaseId(text)]))
    const ignored = new Map<string, Ignored>(texts.map((text) => [text, 'unknown-lease']))
    const known = [...leases].filter(
      (pair): pair is [string, LeaseId] => this.shards[pair[1]?.shard ?? -1] !== undefined,
    )
    const byShard = groupBy(known, ([, { shard }]) => shard)
    // Some shard must be asked, so that a queue which does not exist is reported.
    if (byShard.size === 0) byShard.set(0, [])
    await Promise.all(
      [...byShard].map(async ([shard, part]) => {
        const ids = part.map(([, lease]) => lease)
        const results = await this.shards[shard]?.answer(this.bearer, this.name, ids, answer)
        for (const [index, [text]] of part.entries()) ignored.set(text, results?.[index])
      }),
    )
    const listed = [...ignored].flatMap(([lease, code]) => (code ? { lease, code } : []))
    return { done: ignored.size - listed.length, ignored: listed }
  }

  async delete(operator?: Operator): Promise<void> {
    const found = await Promise.all(
      this.shards.map((shard, index) => shard.delete(this.bearer.id, this.name, index === 0 ? operator : undefined)),
    )
    if (!found.includes(true)) throw noSuchQueue(this.name)
  }

  /** Asks the shards in turn until the pull is full. It starts at a random one, so that none starves the others. */
  async #pullEach(query: Parameters<QueueCalls['pull']>[2]): Promise<Map<QueueCalls, ShardPull>> {
    const first = Math.floor(Math.random() * this.shards.length)
    const parts = new Map<QueueCalls, ShardPull>()
    const failures: unknown[] = []
    let [count, bytes] = [0, 0]
    for (const shard of [...this.shards.slice(first), ...this.shards.slice(0, first)]) {
      try {
        const part = await shard.pull(this.bearer, this.name, { ...query, max: query.max - count })
        parts.set(shard, part)
        count += part.messages.length + part.erasures.length
        bytes += sum(part.messages.map(({ envelope }) => envelope.length))
      } catch (error) {
        failures.push(error)
      }
      if (count >= query.max || bytes >= PULL_BYTES) break
    }
    // One shard's failure must not keep another's envelopes from the worker.
    if (count === 0 && failures.length > 0) throw failures[0]
    return parts
  }

  /** Returns false if the gateway is stopping. */
  async #wait(parts: Map<QueueCalls, ShardPull>, ms: number, disconnected: AbortSignal): Promise<boolean> {
    if (disconnected.aborted) return false
    const id = crypto.randomUUID()
    const stop = (): void => {
      for (const shard of parts.keys()) shard.stopWaiting(id).catch(() => undefined)
    }
    const waits = [...parts].map(([shard, { changeToken, dueInMs }]) =>
      shard.wait(id, this.bearer.id, this.name, changeToken, Math.min(ms, dueInMs)),
    )
    disconnected.addEventListener('abort', stop)
    try {
      return await Promise.race(waits)
    } finally {
      disconnected.removeEventListener('abort', stop)
      if (parts.size > 1) stop()
    }
  }
}
