// Decides whether a broken upload or download is tried again.

import { systemClock, wait } from '../base/clock.js'
import { Refusal } from '../base/refusal.js'
import { shortBackoff, unreachable } from './http.js'

/** A transfer gives up when it has made no progress for this long. That is enough for a gateway to restart. */
const PATIENCE_MS = 300_000

/** Only the gateway's operator can mend these, so the user should hear of them at once. */
const LASTING = ['store-full', 'peer-store-full']

export interface TransferOptions {
  signal?: AbortSignal
  /** Called when the transfer of a file has failed and will be tried again. */
  onDrop?(reason: Refusal): void
}

export class Resumption {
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

  /** Resolves when it is time to try again, and throws if that is of no use. */
  async after(error: unknown): Promise<void> {
    this.options.signal?.throwIfAborted()
    const failure = error instanceof Refusal ? error : unreachable(this.url, error)
    const mayPass =
      failure.code === 'unreachable' || (failure.retryAfter !== undefined && !LASTING.includes(failure.code))
    this.#failingSince ??= systemClock.elapsed()
    if (!mayPass || systemClock.elapsed() - this.#failingSince > PATIENCE_MS) throw failure
    this.options.onDrop?.(failure)
    await wait(systemClock, shortBackoff(++this.#failures))
  }
}
