import { setTimeout as sleep } from 'node:timers/promises'
import type { Msg, NatsConnection, Subscription } from '@nats-io/transport-node'
import { matchesTopic } from '../../envelope/topic.js'
import { waitBeforeRetry } from './connection.js'
import { notAllowed } from './errors.js'
import { BATCH, type ListenerCallbacks } from './listening.js'
import { noteNoResponders } from './sink.js'

/** What waits in memory on core NATS, where the broker keeps nothing. */
const MAX_WAITING = { messages: 100_000, bytes: 64 * 1_048_576 }

/** Core NATS: at most once. Messages wait here while they cannot be admitted, and are dropped when there is no room. */
export class CoreListener {
  #waiting: Msg[] = []
  #bytes = 0
  #draining?: Promise<void>
  #stopping = false

  constructor(private readonly callbacks: ListenerCallbacks) {}

  /** Subscribes until `signal` aborts. While a subject is denied, the link is down and that subscription is retried. */
  listen(nats: NatsConnection, signal: AbortSignal): void {
    const subjects = [...new Set(this.callbacks.subjects)]
    const active = new Map<string, Subscription>()
    const unsubscribed = (): string[] => subjects.filter((subject) => active.get(subject)?.isClosed() ?? true)
    signal.addEventListener('abort', () => {
      if (!nats.isClosed()) for (const subscription of active.values()) subscription.unsubscribe()
    })
    const subscribe = async (): Promise<void> => {
      for (let failures = 1; !signal.aborted; failures++) {
        for (const subject of unsubscribed()) {
          // Where patterns overlap, the first takes the message.
          const isForOtherPattern = ({ subject: heard }: Msg): boolean =>
            subjects.find((each) => matchesTopic([each], heard) && !active.get(each)?.isClosed()) !== subject
          const callback = (error: Error | null, message: Msg): void => {
            if (error) return
            noteNoResponders(message)
            if (!isForOtherPattern(message)) this.#enqueue(message)
          }
          active.set(subject, nats.subscribe(subject, { callback }))
        }
        await nats.flush()
        if (signal.aborted) return
        if (unsubscribed().length > 0) this.callbacks.down(notAllowed('subscribe', unsubscribed()).message)
        else {
          failures = 0
          this.callbacks.up()
          // A broker can withdraw a permission later.
          await Promise.race([...active.values()].map(({ closed }) => closed))
        }
        await waitBeforeRetry(failures, signal)
      }
    }
    // Only a broken connection throws. `Connection` reports that and reconnects.
    subscribe().catch(() => undefined)
  }

  async stop(): Promise<void> {
    this.#stopping = true
    await this.#draining
  }

  #enqueue(message: Msg): void {
    if (this.#waiting.length >= MAX_WAITING.messages || this.#bytes > MAX_WAITING.bytes) {
      this.callbacks.dropped(1)
      return
    }
    this.#waiting.push(message)
    this.#bytes += message.data.length
    this.#draining ??= this.#drain()
  }

  async #drain(): Promise<void> {
    await sleep(0)
    while (this.#waiting.length > 0) {
      const batch = this.#waiting.slice(0, BATCH)
      try {
        await this.callbacks.admit(batch)
      } catch {
        if (!this.#stopping) {
          await sleep(1000)
          continue
        }
        this.callbacks.dropped(batch.length)
      }
      for (const { data } of this.#waiting.splice(0, batch.length)) this.#bytes -= data.length
    }
    this.#draining = undefined
  }
}
