// Puts the parts of a file that a partner lacks.

import * as z from 'zod'
import { inLanes } from '../../base/bytes.js'
import { Refusal } from '../../base/refusal.js'
import { parseWith } from '../../chain/schema.js'
import { endpoint, exchange, linkFailureOf, objectIn, withTimeout } from '../../client/http.js'
import { UPLOAD } from '../../client/protocol.js'
import type { Outgoing } from '../../gateway/delivery/feed.js'
import type { LinkContext } from '../../gateway/links/connector.js'
import { jwtFor } from '../credential.js'

/** A distant partner gets more parts at once, so that the link stays full. */
const LANES = { least: 2, most: 16, msEach: 20 }

/** A part that times out may only be on a slow link. So the next try has one lane, and twice the time. */
const TIMEOUT_MS = { least: 60_000, most: 1_920_000 }

const uploadSchema = z.object({ upload: z.string().regex(/^[!-~]{1,512}$/), lacking: z.array(z.int().min(0)) })

export class PartUploader {
  #timeoutMs = TIMEOUT_MS.least

  /** `confirm` resolves once the partner's location is confirmed. */
  constructor(
    private readonly context: LinkContext,
    private readonly url: string,
    private readonly confirm: (signal: AbortSignal) => Promise<void>,
  ) {}

  /** `result` is the partner's answer to the envelope, which took `roundTripMs`. */
  async upload({ digest, topic }: Outgoing, result: unknown, roundTripMs: number, signal: AbortSignal): Promise<void> {
    const { upload, lacking } = parseWith(uploadSchema, result)
    const payload = await this.context.payload(digest, topic)
    const indexes = [...new Set(lacking)].filter((index) => index < (payload.manifest?.parts.length ?? 0))
    const isSlow = this.#timeoutMs > TIMEOUT_MS.least
    const lanes = isSlow ? 1 : Math.min(LANES.least + Math.floor(roundTripMs / LANES.msEach), LANES.most)
    await inLanes(indexes, lanes, (index) =>
      // Each lane has its own signal, because Node warns about more than ten listeners on one.
      payload.withPart(index, (body) => this.#put(upload, index, body, AbortSignal.any([signal]))),
    )
  }

  async #put(upload: string, index: number, body: Uint8Array, outer: AbortSignal): Promise<void> {
    const { clock, network } = this.context
    await this.confirm(outer)
    const [timeoutMs, startedAt] = [this.#timeoutMs, clock.elapsed()]
    const headers = { authorization: `Bearer ${jwtFor(this.context)}`, [UPLOAD]: upload }
    const url = endpoint(this.url, `/v1/parts/${index}`)
    const put = (signal: AbortSignal) => exchange(network, url, { method: 'PUT', headers, body, signal })
    const response = await withTimeout(put, outer, clock, timeoutMs).catch((error: unknown) => {
      if (error instanceof Refusal && error.code === 'timeout')
        this.#timeoutMs = Math.min(2 * timeoutMs, TIMEOUT_MS.most)
      throw error
    })
    if (clock.elapsed() - startedAt < TIMEOUT_MS.least / LANES.most) this.#timeoutMs = TIMEOUT_MS.least
    const problem = objectIn(response.body)
    if (response.status !== 204 && problem.code !== 'part-repeated') throw linkFailureOf(response, problem)
  }
}
