// Fetches the federation's directory from its URL now and then. Members also hand it to each other, so a failure here
// stops nothing.
import { Refusal, reasonOf } from '../../base/refusal.js'
import { fetchDocument } from '../../client/documents.js'
import type { Network } from '../../client/network.js'
import type { Setup } from '../../config/setup.js'
import { FROM_URL } from '../documents/rejections.js'
import type { Gateway } from '../gateway.js'
import type { Runtime } from '../runtime.js'

const POLL_MS = 300_000

/** A Durable Object that starts this soon after the beginning of a period has been woken for its poll. */
const WAKING_MS = 10_000

export interface DirectoryPollOptions {
  runtime: Runtime
  network: Network
  setup(): Setup
  gateway(): Gateway
}

export class DirectoryPoll {
  #url?: string
  /** The last period that had its poll. Periods follow the clock, so that hibernation causes no extra polls. */
  #period?: number
  #failure?: string
  #stopping = new AbortController()

  constructor(private readonly options: DirectoryPollOptions) {
    const { clock, hibernates } = options.runtime
    if (hibernates) this.#period = Math.floor((clock.now() - WAKING_MS) / POLL_MS)
  }

  get dueIn(): number {
    if (!this.#url) return Number.POSITIVE_INFINITY
    const now = this.options.runtime.clock.now()
    return Math.floor(now / POLL_MS) === this.#period ? POLL_MS - (now % POLL_MS) : 0
  }

  /** Set while the last poll has failed. */
  get problem(): Refusal | undefined {
    if (this.#failure === undefined) return undefined
    const message = `The directory could not be fetched from its URL, so this gateway may miss new and removed members. It tries again every five minutes. ${this.#failure}`
    return new Refusal('directory-not-fetched', message)
  }

  run(isWanted: boolean): void {
    const url = isWanted ? this.options.setup().config.federation?.url : undefined
    if (url !== this.#url) this.#failure = undefined
    this.#url = url
    if (this.#url) return
    this.#stopping.abort()
    this.#stopping = new AbortController()
  }

  tick(): void {
    if (!this.#url || this.dueIn > 0) return
    this.#period = Math.floor(this.options.runtime.clock.now() / POLL_MS)
    void this.#poll(this.#url, this.#stopping.signal)
  }

  async #poll(url: string, signal: AbortSignal): Promise<void> {
    const { network, runtime, gateway } = this.options
    try {
      await gateway().takeDocuments([await fetchDocument(network, url, runtime.clock, signal)], FROM_URL)
      this.#failure = undefined
    } catch (error) {
      if (signal.aborted) return
      const failure = reasonOf(error)
      if (failure !== this.#failure) runtime.log('warn', 'directory-not-fetched', { error: failure })
      this.#failure = failure
    }
  }
}
