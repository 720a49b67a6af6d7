// `push_to`: batches posted to another gateway, delivered only on its verified receipt.

import { Refusal } from '../../base/refusal.js'
import { signJwt } from '../../chain/jwt.js'
import { endpoint, linkFailureOf, MAX_BACKOFF_MS, post, readAnswer, withTimeout } from '../../client/http.js'
import { MAX_BATCH, PIPELINE } from '../../client/protocol.js'
import { checkReceipts } from '../../evidence/receipt.js'
import type { Core } from '../runtime.js'
import type { Outlet, Report } from './courier.js'
import type { Outgoing } from './feed.js'
import { settlementsOf } from './settle.js'

const MAX_DEPTH = 4

export class PushOutlet implements Outlet {
  readonly via = 'push'
  readonly patienceMs = MAX_BACKOFF_MS
  readonly capacity: Outlet['capacity']
  readonly #maxBytes: number
  #lastBatch = ''

  constructor(
    private readonly core: Core,
    private readonly peer: string,
    private readonly url: string,
  ) {
    this.#maxBytes = Math.min(MAX_BATCH.bytes, core.runtime.memoryBudget / 16)
    this.capacity = { count: MAX_BATCH.envelopes, bytes: this.#maxBytes, depth: 1 }
  }

  async send(items: Outgoing[], follows: boolean, outer: AbortSignal): Promise<Report> {
    const { setup, links } = this.core
    const sentAt = Date.now()
    const batch = crypto.randomUUID()
    const headers = {
      authorization: `Bearer ${signJwt(setup.signer(sentAt), this.peer)}`,
      'content-type': 'application/x-ndjson',
      [PIPELINE.batch]: batch,
      ...(follows && { [PIPELINE.after]: this.#lastBatch }),
    }
    this.#lastBatch = batch
    const body = `${items.map(({ text }) => text).join('\n')}\n`

    const [response, answer] = await withTimeout(async (signal) => {
      const reply = await post(endpoint(this.url, '/v1/envelopes'), headers, body, signal)
      return [reply, await readAnswer(reply)] as const
    }, outer).catch((error: unknown) => {
      // A line too slow for a full batch must still make progress.
      if (error instanceof Refusal) this.#shrink(body.length)
      throw error
    })
    links.sawClock(this.peer, Date.parse(response.headers.get('date') ?? '') + 500, sentAt - 500)

    const [first] = items
    if (response.status === 413 && first && items.length === 1)
      return { settlements: [{ delivered: [], refused: [[first.position, 'envelope-too-large']] }] }
    // A proxy on the way may have a lower limit than the gateway behind it.
    if (response.status === 413) this.#shrink(body.length)
    if (response.status !== 200) throw linkFailureOf(response, answer)

    const { receipts } = checkReceipts(answer.receipts, items, this.peer, setup.id, this.core.setup.trust)
    // A receiver that does not offer to keep batches in order gets one at a time.
    this.capacity.depth = Math.min(Math.max(Number(response.headers.get(PIPELINE.depth)) || 1, 1), MAX_DEPTH)
    this.capacity.bytes = Math.min(this.capacity.bytes * 1.05, this.#maxBytes)
    return {
      settlements: settlementsOf(
        receipts,
        items.map(({ position }) => position),
      ),
    }
  }

  #shrink(bytes: number): void {
    this.capacity.bytes = Math.max(bytes / 2, 1024)
    this.capacity.depth = 1
  }
}
