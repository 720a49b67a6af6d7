// Decides whether a broken upload or download is tried again.

import { systemClock, wait } from '../base/clock.js'
import { Refusal } from '../base/refusal.js'
import { shortBackoff, unreachable } from './http.js'

/** A transfer gives up when it has made no progress for this long. That is enough for a gateway to restart. */
const GIVE_UP_MS = 300_000

/** Only the gateway's operator can fix these, so the transfer fails at once. */
const NEEDS_OPERATOR = ['store-full', 'peer-store-full']

export interface TransferOptions {
  signal?: AbortSignal
  /** Called when the transfer of a file has failed and will be tried again. */
  onDrop?(reason: Refusal): void
}

export class TransferRetry {
  #failures = 0
  #failingSince?: number

  constructor(
    private readonly url: string,
    private readonly options: TransferOptions,
  ) {}

  progressed(): void {
    this.#failures = 0
    this.#failingSince = undefined
  }

  /**
   * Waits until it is time to retry. Throws if the error is permanent, or the transfer has been failing for too long.
   */
  async after(error: unknown): Promise<void> {
    this.options.signal?.throwIfAborted()
    const failure = error instanceof Refusal ? error : unreachable(this.url, error)
    const isTemporary =
      failure.code === 'unreachable' || (failure.retryAfter !== undefined && !NEEDS_OPERATOR.includes(failure.code))
    this.#failingSince ??= systemClock.elapsed()
    if (!isTemporary || systemClock.elapsed() - this.#failingSince > GIVE_UP_MS) throw failure
    this.options.onDrop?.(failure)
    await wait(systemClock, shortBackoff(++this.#failures))
  }
}
