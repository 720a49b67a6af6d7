// Pulls from a work queue, and runs a handler on each verified envelope.

import { systemClock } from '../base/clock.js'
import { attempt, Refusal } from '../base/refusal.js'
import { runCallback } from './callbacks.js'
import { CARD_POLL_MS, newerCardMayFix } from './card-source.js'
import { contentOf, isLate, type Verified, verifyReceived } from './delivery.js'
import { backoff } from './http.js'
import { type Lease, Leases } from './leases.js'
import { type Batch, QueueApi, unlessAborted } from './queue-api.js'
import { PULL } from './queue-protocol.js'
import { handleNotice } from './subscribe-options.js'
import type { Connection } from './subscription.js'
import { checkWork, type Job, type JobHandler, WORK_LIMITS, type WorkOptions } from './work-options.js'

type Message = Batch['messages'][number]
type Notice = Batch['erasures'][number]
type Task = { lease: Lease } & ({ message: Message } | { notice: Notice })

/** The worker fetches ahead what its handlers would finish in this time. Any more is better left to other workers. */
const AHEAD_MS = 100

/** How long the last answers are tried, after a drain and after `close`. */
const LAST_ANSWERS_MS = { drain: 30_000, close: 2000 }

/** These faults mean that the client's own settings are wrong. Parking for them would park the whole queue. */
const MISCONFIGURED = new Set(['wrong-sender', 'wrong-recipient'])

export class QueueWorker {
  /** Resolves when the worker has stopped. It rejects with the cause if the worker could not go on. */
  readonly closed: Promise<void>
  readonly #api: QueueApi
  readonly #leases: Leases
  readonly #concurrency: number
  readonly #draining = new AbortController()
  readonly #closing = new AbortController()
  readonly #waiting: Task[] = []
  readonly #running = new Set<Task>()
  /** Each of these ends one wait. */
  readonly #wakers = new Set<() => void>()
  #prefetchSize = 0
  #handled = 0
  #failure?: { error: unknown }

  constructor(
    private readonly connection: Omit<Connection, 'publish' | 'askAboutCall'>,
    queue: string,
    private readonly handler: JobHandler,
    private readonly options: WorkOptions,
  ) {
    checkWork(queue, handler, options)
    this.#concurrency = options.concurrency ?? 1
    this.#api = new QueueApi(connection, queue)
    this.#leases = new Leases(
      this.#api,
      (options.lease ?? PULL.lease.usual) * 1000,
      () => this.#wake(),
      (failure) => this.#report(failure),
    )
    this.closed = this.#runUntilStopped()
  }

  /** Stops pulling, finishes all that has been fetched, and sends the answers. Returns `closed`. */
  drain(): Promise<void> {
    this.#stopPulling()
    return this.closed
  }

  /** Stops without waiting for handlers. Their signals abort, and their leases are left to run out. Returns `closed`. */
  close(): Promise<void> {
    this.#closing.abort()
    this.#returnWaiting()
    const reason = new Refusal('stopping', 'The worker was closed.')
    for (const { lease } of this.#running) this.#leases.abandon(lease, reason)
    return this.drain()
  }

  async #runUntilStopped(): Promise<void> {
    const [{ signal }, stop] = [this.options, (): void => this.#stopPulling()]
    signal?.addEventListener('abort', stop)
    if (signal?.aborted) stop()
    await this.#pullUntilDrain()
    this.#stopPulling()
    await this.#until(() => this.#unfinished === 0 || this.#closing.signal.aborted)
    const isAnswered = (): boolean => this.#leases.size === 0
    await this.#until(() => isAnswered() || this.#closing.signal.aborted, LAST_ANSWERS_MS.drain)
    if (this.#closing.signal.aborted) await this.#until(isAnswered, LAST_ANSWERS_MS.close)
    else if (!isAnswered())
      this.#fail(
        new Refusal(
          'unreachable',
          'The last acknowledgements did not reach the gateway. It will deliver those envelopes again.',
        ),
      )
    this.#leases.close()
    signal?.removeEventListener('abort', stop)
    if (this.#failure) throw this.#failure.error
  }

  /**
   * A drain must abort a long-polling pull, and an envelope that was being leased just then loses an attempt. So a pull
   * long-polls only after the queue has run empty, and a drain lets any other pull finish.
   */
  async #pullUntilDrain(): Promise<void> {
    const { topics, lease, maxAttempts, untilEmpty, count } = this.options
    const isOver = (): boolean => this.#draining.signal.aborted || this.#handled === count
    for (let failures = 0, mayWait = false; ; ) {
      await this.#until(() => isOver() || this.#pullSize > 0)
      if (isOver()) return
      const [max, held] = [this.#pullSize, this.#leases.size]
      if (max <= 0) continue
      const wait: number = mayWait ? PULL.wait.usual : 0
      const { signal } = mayWait ? this.#draining : this.#closing
      try {
        const query = { topics: topics?.join(','), max, wait, lease, max_attempts: maxAttempts }
        const taken = this.#take(await this.#api.pull(query, signal))
        failures = 0
        mayWait = !untilEmpty && taken < max
        if (!untilEmpty || taken > 0) continue
        if (held === 0) return
        // An answer may free the next envelope of a partition key.
        await this.#until(() => isOver() || this.#leases.size < held)
      } catch (error) {
        if (signal.aborted) return
        const failure = error as Refusal
        this.#report(failure)
        await this.#until(isOver, backoff(++failures, failure.retryAfter))
      }
    }
  }

  get #unfinished(): number {
    return this.#waiting.length + this.#running.size
  }

  /** How many envelopes to ask for now. It is none until half of those that were fetched ahead have been started. */
  get #pullSize(): number {
    const { count = Number.POSITIVE_INFINITY } = this.options
    const free = this.#concurrency + this.#prefetchSize - this.#unfinished
    return free < this.#prefetchSize / 2 ? 0 : Math.min(free, count - this.#handled - this.#unfinished, PULL.max.most)
  }

  #take({ messages, erasures }: Batch): number {
    for (const message of messages) this.#waiting.push({ lease: this.#leases.add(message.lease), message })
    for (const notice of erasures) {
      // A notice with an origin may be about another publisher's envelope with the same digest. In that case the next
      // lease extension shows whether ours was erased.
      for (const task of [...this.#waiting, ...this.#running])
        if ('message' in task && 'digest' in notice && !notice.origin && task.message.digest === notice.digest)
          task.lease.lost.abort(new Refusal('erased', 'The envelope has been erased.'))
      this.#waiting.unshift({ lease: this.#leases.add(notice.lease), notice })
    }
    if (this.#failure || this.#closing.signal.aborted) this.#returnWaiting()
    this.#startTasks()
    return messages.length + erasures.length
  }

  #startTasks(): void {
    for (const task of this.#waiting.splice(0, this.#concurrency - this.#running.size)) {
      this.#running.add(task)
      void this.#run(task)
    }
  }

  async #run(task: Task): Promise<void> {
    const { lease } = task
    try {
      if (await this.#leases.isLive(lease))
        await ('notice' in task ? this.#handleNotice(lease, task.notice) : this.#handle(lease, task.message))
    } catch (error) {
      if (!lease.lost.signal.aborted) this.#fail(error)
    }
    if (!lease.answer) this.#leases.answer(lease, 'retry')
    this.#running.delete(task)
    this.#startTasks()
    this.#wake()
  }

  /** Leaves the lease without an answer if the envelope should be tried again. */
  async #handle(lease: Lease, { envelope, digest, attempt }: Message): Promise<void> {
    const { signal } = lease.lost
    const startedAt = systemClock.elapsed()
    const message = await this.#verify(JSON.stringify(envelope ?? null), signal)
    if (!message) return
    const content = message instanceof Refusal ? message : await contentOf(message, false, this.connection)
    if (content instanceof Refusal) return this.#refuse(lease, content, digest)
    if (signal.aborted) return
    const job: Job = { ...content, attempt, signal }
    try {
      await this.handler(job)
      this.#leases.answer(lease, 'ack')
      this.#handled++
    } catch (error) {
      this.#notify(() => this.options.onError?.(error, job))
    }
    const { prefetch = WORK_LIMITS.prefetch.usual } = this.options
    const keepsBusy = Math.floor((this.#concurrency * AHEAD_MS) / (systemClock.elapsed() - startedAt))
    this.#prefetchSize = Math.min(this.#prefetchSize + 1, keepsBusy, prefetch)
  }

  /**
   * Any fault that a newer card could fix causes one reload. For an unknown key we keep waiting, and return nothing if
   * the worker drains meanwhile.
   */
  async #verify(text: string, signal: AbortSignal): Promise<Verified | Refusal | undefined> {
    const { cards, gateway, id } = this.connection
    for (let reloads = 0; ; reloads++) {
      if (reloads > 0 || cards.isDue) await unlessAborted(cards.reload(), signal)
      const message = attempt(() => verifyReceived(text, cards.trust, gateway, id))
      if (!(message instanceof Refusal && cards.canReload && newerCardMayFix(message))) return message
      if (reloads === 0) continue
      if (message.code !== 'unknown-key' && !cards.mayBeBehind) return message
      if (reloads === 1) this.#notify(() => this.options.onUnknownKey?.(cards.explain(message)))
      await this.#until(() => this.#draining.signal.aborted, CARD_POLL_MS)
      if (this.#draining.signal.aborted) return undefined
    }
  }

  #refuse(lease: Lease, fault: Refusal, digest: string): void {
    if (MISCONFIGURED.has(fault.code))
      throw new Refusal(
        fault.code,
        "The queue's envelopes are from another gateway, or for another hub. Check the URL and both identities.",
      )
    // The gateway records an expiry itself.
    if (isLate(fault)) return
    this.#leases.answer(lease, 'park', fault.code)
    this.#notify(() => this.options.onRefused?.(fault, digest))
  }

  async #handleNotice(lease: Lease, { lease: _, ...notice }: Notice): Promise<void> {
    try {
      this.#leases.answer(lease, (await handleNotice(this.options, notice)) ? 'ack' : 'park')
    } catch (error) {
      this.#notify(() => this.options.onError?.(error))
    }
  }

  #returnWaiting(): void {
    for (const { lease } of this.#waiting.splice(0)) this.#leases.answer(lease, 'retry')
  }

  #stopPulling(): void {
    this.#draining.abort()
    this.#wake()
  }

  /** Resolves once `holds` is true after a call of `#wake`, or `ms` have passed. */
  #until(holds: () => boolean, ms?: number): Promise<void> {
    return new Promise((resolve) => {
      const finish = (): void => {
        cancel?.()
        this.#wakers.delete(check)
        resolve()
      }
      const check = (): unknown => holds() && finish()
      const cancel = ms === undefined ? undefined : systemClock.after(ms, finish)
      this.#wakers.add(check)
      check()
    })
  }

  #wake(): void {
    for (const check of this.#wakers) check()
  }

  #report(failure: Refusal): void {
    if (failure.retryAfter === undefined) this.#fail(failure)
    else this.#notify(() => this.options.onDrop?.(failure))
  }

  /** Runs one of the user's callbacks. If it throws or rejects, the worker ends with that error. */
  #notify(callback: () => unknown): void {
    runCallback(callback, (error) => this.#fail(error))
  }

  /** Running handlers may finish, but no other starts. */
  #fail(error: unknown): void {
    this.#failure ??= { error }
    this.#returnWaiting()
    this.#stopPulling()
  }
}
