// One shard's work queues, as `Gateway` calls them. Arguments and results are plain data.

import { sum } from '../../base/collections.js'
import { Refusal } from '../../base/refusal.js'
import type { Bearer } from '../../chain/jwt.js'
import type { LeasedErasure, LeasedMessage } from '../../client/queue-protocol.js'
import type { Peer } from '../../config/setup.js'
import { attributesIn } from '../../envelope/stored-attributes.js'
import type { Operator } from '../../evidence/operator.js'
import type { QueueState } from '../../store/work.js'
import { stillEntitled } from '../auth.js'
import type { Transaction } from '../commit/transaction.js'
import { editQueue, queueWithId } from '../commit/work-items.js'
import type { OutboxContext } from '../delivery/outbox.js'
import type { Sender } from '../delivery/scheduler.js'
import type { Recovery } from '../recovery/recovery.js'
import { fillWithStored } from './fill.js'
import { type KnownKeys, type Leased, Leasing } from './lease.js'
import { isForNotice, type LeaseId, writeLeaseId } from './lease-ids.js'
import { clearDeleted, type Definition, define, deleteQueue, noSuchQueue, queueNamed } from './manage.js'
import { answerNotices, leaseNotices, repeatOvertakenNotices } from './notices.js'
import { type Answer, answerLeases, endOldLeases, type Ignored, takeBack } from './outcomes.js'
import { changeTokenOf, PullWaiters } from './waiters.js'
import { earliest, WorkQueue } from './work-queue.js'

/** A pull that changes nothing else is recorded only this often. */
const PULLED_AT_MS = 600_000

export interface PullQuery extends Definition {
  max: number
  seconds: number
  /** A pull that has been waiting must not create a queue again that was deleted meanwhile. */
  mayCreate: boolean
}

export interface ShardPull {
  /** Each envelope is JSON text. */
  messages: LeasedMessage<string>[]
  erasures: LeasedErasure[]
  /** Whether another pull should follow at once if this one is empty. */
  hasMore: boolean
  /** What to give to `wait`: the queue's state as this pull found it, and the time until a retry is due. */
  changeToken: string
  dueInMs: number
}

export type QueueCalls = Pick<Queues, 'define' | 'pull' | 'answer' | 'delete' | 'wait' | 'stopWaiting'>

export class Queues {
  readonly waiters: PullWaiters
  /** By the queue's id. */
  readonly #keys = new Map<string, KnownKeys>()

  constructor(private readonly context: OutboxContext & { recovery: Recovery }) {
    this.waiters = new PullWaiters(context)
  }

  /** Creates the queue if it is new, and returns its definition. */
  async define(bearer: Bearer, name: string, wanted: Definition): Promise<Definition> {
    const { topics, maxAttempts } = await this.#submit(bearer, (tx, { id }) => define(tx, id, name, wanted))
    return { topics, maxAttempts }
  }

  /** Never waits. The leases are durable before the envelopes are read, so the release decision is the last step. */
  async pull(bearer: Bearer, name: string, query: PullQuery): Promise<ShardPull> {
    const { leased, refusal, id, ...rest } = await this.#submit(bearer, (tx, hub) => this.#lease(tx, hub, name, query))
    if (refusal && rest.erasures.length === 0) throw refusal
    const messages = leased.length > 0 ? await this.#read(bearer, id, leased) : []
    return { ...rest, messages, hasMore: rest.hasMore || messages.length < leased.length }
  }

  /** Returns, for each lease, why the answer was ignored. Resolves once the rest is durable. */
  answer(bearer: Bearer, name: string, leases: LeaseId[], answer: Answer): Promise<Ignored[]> {
    return this.#submit(bearer, (tx, { id: hub }) => {
      const state = queueNamed(tx.peer(hub), name)
      if (!state) throw noSuchQueue(name)
      return withQueue(tx, hub, state, async (queue) => {
        const own = leases.filter((lease) => lease.queue === state.id)
        const [notices, envelopes] = [own.filter(isForNotice), own.filter((lease) => !isForNotice(lease))]
        const ignored = [
          ...(await answerNotices(queue, notices, answer)),
          ...(await answerLeases(queue, envelopes, answer)),
        ]
        const results = new Map([...notices, ...envelopes].map((lease, index) => [lease, ignored[index]]))
        return leases.map((lease) => (results.has(lease) ? results.get(lease) : 'unknown-lease'))
      })
    })
  }

  /** Returns whether there was such a queue. */
  delete(hub: string, name: string, operator?: Operator): Promise<boolean> {
    return this.context.writer.submit((tx) => deleteQueue(tx, hub, name, operator))
  }

  wait(...args: Parameters<PullWaiters['wait']>): Promise<boolean> {
    return this.waiters.wait(...args)
  }

  async stopWaiting(id: string): Promise<void> {
    this.waiters.end(id)
  }

  /** The work that must go on while no worker pulls: filling a new queue, ending leases, and clearing a deleted queue. */
  get upkeep(): Sender<string> {
    const { writer, clock, cluster, time } = this.context
    const mayRun = (): boolean => cluster.leads && !cluster.trouble && !time.doubt
    const dueIn = (tail: number, { name, filledTo, dueAt = Number.POSITIVE_INFINITY }: QueueState): number =>
      name === undefined || filledTo < tail ? 0 : dueAt - clock.now()
    const times = (): [string, number][] =>
      [...writer.peers].flatMap(([hub, { queues = [], tail }]) =>
        queues.map((queue): [string, number] => [`${hub} ${queue.id}`, dueIn(tail, queue)]),
      )
    return {
      type: 'upkeep',
      get dueIn() {
        return Math.min(...times().flatMap(([, ms]) => (ms > 0 ? ms : [])))
      },
      keys: () => (mayRun() ? times().flatMap(([key, ms]) => (ms <= 0 ? key : [])) : []),
      send: (key) =>
        writer.submit((tx) => this.#runUpkeep(tx, ...(key.split(' ') as [string, string]))).then(() => 'done'),
    }
  }

  async #runUpkeep(tx: Transaction, hub: string, id: string): Promise<void> {
    const state = queueWithId(tx.peer(hub), id)
    if (!state) return
    if (state.name === undefined) return clearDeleted(tx, hub, state)
    await fillWithStored(tx, this.context, hub, state)
    await withQueue(tx, hub, state, async () => undefined)
  }

  async #submit<T>(bearer: Bearer, decide: (tx: Transaction, hub: Peer) => Promise<T>): Promise<T> {
    const { writer, recovery, health } = this.context
    health.of(bearer.id).called(bearer.signedAt)
    await recovery.ready()
    return writer.submit((tx) => {
      if (tx.outdated) throw tx.outdated
      return decide(tx, stillEntitled(tx.setup, bearer, tx.clockTime))
    })
  }

  async #lease(
    tx: Transaction,
    peer: Peer,
    name: string,
    query: PullQuery,
  ): Promise<Omit<ShardPull, 'messages'> & { id: string; leased: Leased[]; refusal?: Refusal }> {
    const [hub, { context }] = [peer.id, this]
    if (!query.mayCreate && !queueNamed(tx.peer(hub), name)) throw noSuchQueue(name)
    const changeToken = changeTokenOf(context.writer.peer(hub), name)
    const state = await define(tx, hub, name, query)
    const { id } = state
    const isBehind = state.filledTo < context.writer.peer(hub).tail
    await fillWithStored(tx, context, hub, state)
    if (Math.abs(tx.clockTime - state.pulledAt) > PULLED_AT_MS) editQueue(tx, hub, id).pulledAt = tx.clockTime
    return withQueue(tx, hub, state, async (queue) => {
      // This brings the count of leases up to date.
      queue.save()
      const most = tx.setup.limits(peer).leases
      const room = most - sum(tx.peer(hub).queues?.map(({ leases }) => leases) ?? [])
      const notices = await leaseNotices(queue, context, query)
      const max = Math.min(query.max - notices.erasures.length, room)
      const { leased, hasMore } = await new Leasing(queue, this.#keysOf(id), { max, seconds: query.seconds }).run()
      if (leased.length > 0) editQueue(tx, hub, id).pulledAt = tx.clockTime
      const retries = [...queue.heads.values()].filter(({ seconds }) => seconds === undefined)
      const dueInMs = earliest([...retries, ...queue.progress.notices]) - queue.now
      const refusal = room > 0 ? undefined : tooManyLeases(hub, most)
      return {
        id,
        leased,
        refusal,
        erasures: notices.erasures,
        hasMore: hasMore || notices.hasMore || isBehind,
        changeToken,
        dueInMs,
      }
    })
  }

  /** When it first sees a queue, it forgets the keys of queues that have been deleted. */
  #keysOf(id: string): KnownKeys {
    if (!this.#keys.has(id)) {
      const ids = [...this.context.writer.peers.values()].flatMap(({ queues = [] }) => queues.map((queue) => queue.id))
      for (const known of this.#keys.keys()) if (!ids.includes(known)) this.#keys.delete(known)
      this.#keys.set(id, new Map())
    }
    return this.#keys.get(id) as KnownKeys
  }

  /** Reads the envelopes through the outbox, and takes back the leases of those that may not be sent. */
  async #read(bearer: Bearer, id: string, leased: Leased[]): Promise<ShardPull['messages']> {
    const { outbox, writer, setup, clock, index: shard } = this.context
    const takeBackLeases = (unsent: Leased[], barred?: Map<number, string>): Promise<void> =>
      writer.submit(async (tx) => {
        const state = queueWithId(tx.peer(bearer.id), id)
        if (state?.name !== undefined) await withQueue(tx, bearer.id, state, (queue) => takeBack(queue, unsent, barred))
      })
    try {
      const releases = leased.map(({ item }) => item.release)
      const { page, chosen, barred } = await outbox.forQueue(bearer.id, releases)
      stillEntitled(setup(), bearer, clock.now())
      const sent = new Map(page.items.map((outgoing) => [outgoing.position, outgoing]))
      const origins = new Map(chosen.map(({ record }) => [record.id, record.origin]))
      // Nothing is awaited from here on, or an envelope could be erased between the read and the answer.
      const unsent = leased.filter(({ item }) => !sent.has(item.release))
      if (unsent.length > 0) takeBackLeases(unsent, barred).catch(() => undefined)
      return leased.flatMap(({ item: { position, tag, release, envelope }, attempt }) => {
        const { digest, text } = sent.get(release) ?? {}
        if (!digest || !text) return []
        const lease = writeLeaseId({ shard, queue: id, position, tag, attempt })
        return {
          lease,
          attempt,
          digest,
          origin: origins.get(envelope) as string,
          attributes: attributesIn(text),
          envelope: text,
        }
      })
    } catch (error) {
      takeBackLeases(leased).catch(() => undefined)
      throw error
    }
  }
}

/** Runs `work` on a queue whose leases are up to date, and saves the queue. */
async function withQueue<T>(
  tx: Transaction,
  hub: string,
  state: QueueState,
  work: (queue: WorkQueue) => Promise<T>,
): Promise<T> {
  const queue = await WorkQueue.open(tx, hub, state)
  await endOldLeases(queue)
  const result = await work(queue)
  await repeatOvertakenNotices(queue)
  queue.save()
  return result
}

function tooManyLeases(hub: string, most: number): Refusal {
  const advice = `${hub} has reached its limit of ${most} leases. Acknowledge some, or wait for them to run out.`
  return new Refusal('too-many-leases', advice, { retryAfter: 1 })
}
