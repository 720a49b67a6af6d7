// Bounds the memory of the pieces of replies that are being read from services and admitted.

import { type Clock, wait } from '../../base/clock.js'
import { Turns } from '../../base/turns.js'
import type { ReplyShare } from '../../client/send-reply.js'

/** A reply this small never waits. The limit on calls in flight bounds the sum of such replies. */
const SMALL_BYTES = 16_384

/** On its way to the store a reply is held several times over: as bytes, as base64, as JSON and as a row. */
const COPIES = 16

/** A service that takes longer than this to send the rest of a reply no longer holds up the next reply. */
const SLOW_MS = 250

/**
 * Replies are read concurrently while they fit the budget. Over the budget they finish one at a time, and the unread
 * bytes wait in their connections. Only bytes that have arrived count, so a silent service holds no memory.
 */
export class ReplyMemory {
  #held = 0
  readonly #overBudget = new Turns()

  constructor(
    private readonly budget: () => number,
    private readonly clock: Clock,
  ) {}

  share(): ReplyShare {
    let own = 0
    let isComplete = false
    let turn: Promise<void> | undefined
    let endTurn = (): void => undefined
    const released = new Promise<void>((resolve) => (endTurn = resolve))
    const takeTurn = (begin: () => void): void =>
      void this.#overBudget.take(async () => {
        begin()
        await Promise.race([released, wait(this.clock, SLOW_MS)])
        if (isComplete) await released
      })
    return {
      add: async (bytes) => {
        own += bytes
        this.#held += bytes
        if (own > SMALL_BYTES && this.#held > this.budget() / COPIES) turn ??= new Promise(takeTurn)
        await turn
      },
      complete: () => {
        isComplete = true
      },
      release: () => {
        this.#held -= own
        endTurn()
      },
    }
  }
}
