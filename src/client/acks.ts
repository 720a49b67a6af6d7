// Tracks the acks that a subscriber owes one shard, across reconnections.
import { type Ack, WINDOW } from './protocol.js'

type Refused = NonNullable<Ack['refused']>[number]

/** More than can be unacknowledged at once, and few enough to fit in one frame. */
const REMEMBERED_REFUSALS = 2 * WINDOW.envelopes

export class Acks {
  #since?: string
  #finished?: string
  #sent?: string
  readonly #refused: Refused[] = []
  /** How many of the last refusals no ack has carried yet. */
  #unsent = 0
  /** Whether this connection's next ack must also cover earlier connections, whose last acks may have been lost. */
  #resumed = false
  #hasBegun = false

  get hasBegun(): boolean {
    return this.#hasBegun
  }

  /** `cursor` is absent if the socket could not start. `since` then stays unset. */
  begin(cursor?: string): void {
    this.#hasBegun = true
    this.#since ??= cursor
  }

  /** Marks the envelope at `cursor` as handled. A `code` means that it was refused, and never reached the user. */
  finish(cursor: string, code?: string): void {
    this.#finished = cursor
    if (code === undefined) return
    this.#refused.push({ cursor, code })
    this.#unsent++
    // `since` must move past a refusal that we forget. The gateway would otherwise count that envelope as delivered.
    if (this.#refused.length > REMEMBERED_REFUSALS) this.#since = this.#refused.shift()?.cursor
  }

  reconnect(): void {
    this.#resumed = true
    this.#sent = undefined
  }

  /**
   * Passes any due ack to `send`, which returns whether it was sent. `read` is the cursor of the envelope being
   * handled.
   */
  flush(read: string | undefined, send: (ack: Omit<Ack, 'type'>) => boolean): void {
    const cursor = this.#finished
    if (!cursor || cursor === this.#sent) return
    const refused = this.#refused.slice(this.#resumed ? 0 : Math.max(this.#refused.length - this.#unsent, 0))
    if (!send({ cursor, since: this.#resumed ? this.#since : undefined, ...(refused.length > 0 && { refused }) }))
      return
    this.#sent = cursor
    this.#unsent = 0
    // The envelope being handled may have come on the earlier connection, and then its ack needs `since` too.
    this.#resumed &&= cursor !== read
  }
}
