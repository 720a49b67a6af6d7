// Puts the parts of a file that a gateway lacks. The library and a gateway's push links both use it.

import * as z from 'zod'
import { inLanes } from '../base/bytes.js'
import type { Clock } from '../base/clock.js'
import { Refusal } from '../base/refusal.js'
import { parseWith } from '../chain/schema.js'
import { endpoint, exchange, type failureOf, objectIn, retryableIfProxy, withTimeout } from './http.js'
import type { Network } from './network.js'
import { UPLOAD } from './protocol.js'

/** A distant gateway gets more parts at once, so that the link stays full. */
const LANES = { least: 2, most: 16, msEach: 20 }

/** A part that times out may only be on a slow link. So the next try has one lane, and twice the time. */
const TIMEOUT_MS = { least: 60_000, most: 1_920_000 }

const uploadSchema = z.object({ upload: z.string().regex(/^[!-~]{1,512}$/), lacking: z.array(z.int().min(0)) })

export interface Receiver {
  url: string
  clock: Clock
  network: Network
  /** Resolves with a bearer token, once a part may be sent. */
  token(signal: AbortSignal): string | Promise<string>
  failureOf: typeof failureOf
}

export interface Parts {
  count: number
  /** Holds one part in memory while `use` runs. */
  withPart(index: number, use: (bytes: Uint8Array) => Promise<void>): Promise<void>
  /** Throws if the parts may no longer be sent. It runs just before each is sent, which may be long after it was read. */
  confirm?(): Promise<void>
}

export class PartUploader {
  #timeoutMs = TIMEOUT_MS.least

  constructor(private readonly receiver: Receiver) {}

  /** `result` is the gateway's answer to the envelope. */
  async upload(parts: Parts, result: unknown, roundTripMs: number, signal?: AbortSignal): Promise<void> {
    const { upload, lacking } = parseWith(uploadSchema, result)
    const indexes = [...new Set(lacking)].filter((index) => index < parts.count)
    const isSlow = this.#timeoutMs > TIMEOUT_MS.least
    const lanes = isSlow ? 1 : Math.min(LANES.least + Math.floor(roundTripMs / LANES.msEach), LANES.most)
    await inLanes(indexes, lanes, (index) =>
      // Each lane has its own signal, because Node warns about more than ten listeners on one.
      parts.withPart(index, (body) => this.#put(parts, upload, index, body, AbortSignal.any(signal ? [signal] : []))),
    )
  }

  async #put(parts: Parts, upload: string, index: number, body: Uint8Array, outer: AbortSignal): Promise<void> {
    const { receiver } = this
    const { clock, network } = receiver
    const headers = { authorization: `Bearer ${await receiver.token(outer)}`, [UPLOAD]: upload }
    await parts.confirm?.()
    const [timeoutMs, startedAt] = [this.#timeoutMs, clock.elapsed()]
    const url = endpoint(receiver.url, `/v1/parts/${index}`)
    const put = (signal: AbortSignal) => exchange(network, url, { method: 'PUT', headers, body, signal })
    const response = await withTimeout(put, outer, clock, timeoutMs).catch((error: unknown) => {
      if (error instanceof Refusal && error.code === 'timeout')
        this.#timeoutMs = Math.min(2 * timeoutMs, TIMEOUT_MS.most)
      throw error
    })
    if (clock.elapsed() - startedAt < TIMEOUT_MS.least / LANES.most) this.#timeoutMs = TIMEOUT_MS.least
    const problem = objectIn(response.body)
    if (response.status !== 204 && problem.code !== 'part-repeated')
      throw retryableIfProxy(response, receiver.failureOf(response, problem))
  }
}
