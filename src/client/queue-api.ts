// A worker's HTTP requests for one queue. A failure that is worth another try is a refusal with `retryAfter`.

import * as z from 'zod'
import { Refusal } from '../base/refusal.js'
import { erasureNotice, subjectNotice } from '../evidence/erasure.js'
import { endpoint, failureOf, readAnswer, unreachable, withTimeout } from './http.js'
import type { Address } from './inbox.js'
import type { LeaseAnswer, PULL } from './queue-protocol.js'

/** A message's readable `attributes` and `origin` are left out, because a worker takes them from the verified envelope. */
const pulled = z.object({
  messages: z.array(z.object({ lease: z.string(), attempt: z.int(), digest: z.string(), envelope: z.unknown() })),
  erasures: z.array(erasureNotice.extend({ lease: z.string() }).or(subjectNotice.extend({ lease: z.string() }))),
})

const results = z.object({ ignored: z.array(z.object({ lease: z.string() })) })

export type Batch = z.output<typeof pulled>
export type PullQuery = Partial<Record<keyof typeof PULL, number>> & { wait: number; topics?: string }

const ANSWER_WITHIN_MS = 15_000

export class QueueApi {
  constructor(
    private readonly address: Address,
    private readonly queue: string,
  ) {}

  pull(query: PullQuery, signal: AbortSignal): Promise<Batch> {
    return this.#post(this.#urlOf('pull', query), undefined, pulled, signal, query.wait * 1000 + ANSWER_WITHIN_MS)
  }

  /** Returns the leases that the gateway ignored. If the queue has been deleted, that is all of them. */
  async answer(
    answer: LeaseAnswer,
    body: { leases: string[]; code?: string },
    signal: AbortSignal,
    timeoutMs: number = ANSWER_WITHIN_MS,
  ): Promise<string[]> {
    try {
      const { ignored } = await this.#post(this.#urlOf(answer), JSON.stringify(body), results, signal, timeoutMs)
      return ignored.map(({ lease }) => lease)
    } catch (error) {
      if (error instanceof Refusal && error.code === 'not-found') return body.leases
      throw error
    }
  }

  #urlOf(action: string, query?: PullQuery): URL {
    return endpoint(this.address.url, `/v1/queues/${this.queue}/${action}`, query)
  }

  async #post<T>(url: URL, body: string | undefined, schema: z.ZodType<T>, outer: AbortSignal, ms: number): Promise<T> {
    const { network, token } = this.address
    const send = async (signal: AbortSignal): Promise<T> => {
      const credential = await unlessAborted(token(), signal)
      const headers = { authorization: `Bearer ${credential}`, 'content-type': 'application/json' }
      const response = await network.fetch(url, { method: 'POST', headers, body, redirect: 'manual', signal })
      if (!response.ok) throw withRetry(response.status, failureOf(response, await readAnswer(response)))
      const answer = schema.safeParse(await response.json().catch(unlessSyntaxError)).data
      if (!answer) throw failureOf(response)
      return answer
    }
    try {
      return await withTimeout(send, outer, undefined, ms)
    } catch (error) {
      if (error instanceof Refusal) throw error
      throw new Refusal('unreachable', unreachable(this.address.url, error).message, { retryAfter: 0 })
    }
  }
}

/** Settles as `step` does, or rejects as soon as the signal aborts. */
export function unlessAborted<T>(step: T | Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason)
    if (signal.aborted) abort()
    signal.addEventListener('abort', abort)
    void Promise.resolve(step)
      .then(resolve, reject)
      .finally(() => signal.removeEventListener('abort', abort))
  })
}

/** Makes a temporary failure retryable. `too-many-queues` is not temporary, because waiting frees no queue. */
function withRetry(status: number, { code, message, retryAfter }: Refusal): Refusal {
  const isTemporary = (status >= 500 || status === 408 || status === 429) && (code as string) !== 'too-many-queues'
  return new Refusal(code, message, { retryAfter: isTemporary ? (retryAfter ?? 0) : undefined })
}

function unlessSyntaxError(error: Error): undefined {
  if (error.name !== 'SyntaxError') throw error
}
