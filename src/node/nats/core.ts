import { setTimeout as sleep } from 'node:timers/promises'
import type { Msg, NatsConnection } from '@nats-io/transport-node'
import { matchesTopic } from '../../envelope/topic.js'
import { BATCH, type Listening } from './listening.js'

/** What waits in memory on core NATS, where the broker keeps nothing. */
const MAX_WAITING = { messages: 100_000, bytes: 64 * 1_048_576 }

/** Core NATS: at most once. Messages wait here while they cannot be admitted, and are dropped when there is no room. */
export class CoreListener {
  #waiting: Msg[] = []
  #bytes = 0
  #draining?: Promise<void>
  #stopping = false

  constructor(private readonly listening: Listening) {}

  /** Subscribes until `signal` aborts. */
  listen(nats: NatsConnection, signal: AbortSignal): void {
    const subjects = [...new Set(this.listening.subjects)]
    for (const [index, subject] of subjects.entries()) {
      const earlier = subjects.slice(0, index)
      const subscription = nats.subscribe(subject, {
        // Where patterns overlap, the first takes the message.
        callback: (error, message) => void (error || matchesTopic(earlier, message.subject) || this.#hear(message)),
      })
      signal.addEventListener('abort', () => nats.isClosed() || subscription.unsubscribe())
    }
    nats.flush().then(this.listening.up, () => undefined)
  }

  async stop(): Promise<void> {
    this.#stopping = true
    await this.#draining
  }

  #hear(message: Msg): void {
    if (this.#waiting.length >= MAX_WAITING.messages || this.#bytes > MAX_WAITING.bytes) {
      this.listening.dropped(1)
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
        await this.listening.admit(batch)
      } catch {
        if (!this.#stopping) {
          await sleep(1000)
          continue
        }
        this.listening.dropped(batch.length)
      }
      for (const { data } of this.#waiting.splice(0, batch.length)) this.#bytes -= data.length
    }
    this.#draining = undefined
  }
}
