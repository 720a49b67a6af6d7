// Reading request bodies, within a memory budget that no one peer can take for itself.

import { Refusal } from '../../base/refusal.js'
import { readAtMost, sleep } from '../../client/http.js'

export const BODY_TIMEOUT_MS = 60_000

/** How many calls one peer may have in hand. */
export const MAX_CALLS = 2048

/** A body this small is read at once. The limit on calls bounds their sum. */
const SMALL_BYTES = 16_384
const PATIENCE_MS = 20_000

interface Lease {
  peer: string
  bytes: number
  since: number
}

export interface BodyRules {
  peer: string
  limit: number
  tooLarge(): Refusal
}

export class Intake {
  readonly #leases = new Set<Lease>()

  constructor(private readonly budget: number) {}

  /** Reads the body, and counts it against the budget until `use` is done with it. */
  async with<T>(
    request: Request,
    { peer, limit, tooLarge }: BodyRules,
    use: (body: Uint8Array) => Promise<T>,
  ): Promise<T> {
    const length = request.headers.get('content-length')
    const bytes = length === null ? limit : Number(length)
    if (bytes > limit) throw tooLarge()
    if (this.#leases.size >= MAX_CALLS && this.#survey(peer).calls >= MAX_CALLS)
      throw new Refusal(
        'too-many-calls',
        `${peer} has ${MAX_CALLS} calls in hand. Wait for their answers, or send batches.`,
        { retryAfter: 1 },
      )
    const lease: Lease = { peer, bytes: 0, since: Date.now() }
    this.#leases.add(lease)
    try {
      if (bytes > SMALL_BYTES) await this.#reserve(lease, bytes)
      const body = await read(request, length === null ? limit : undefined)
      if (!body) throw tooLarge()
      if (bytes > SMALL_BYTES) lease.bytes = body.length
      return await use(body)
    } finally {
      this.#leases.delete(lease)
    }
  }

  /** It polls, because on Workers one request cannot count on being woken by another. */
  async #reserve(lease: Lease, bytes: number): Promise<void> {
    for (let waited = 0; waited < PATIENCE_MS; waited += 20) {
      const { all, own } = this.#survey(lease.peer)
      if (all + bytes <= this.budget && (own === 0 || own + bytes <= this.budget / 2)) {
        lease.bytes = bytes
        return
      }
      await sleep(20)
    }
    throw new Refusal('busy', 'The gateway is reading too much at once. Try again in a moment.', { retryAfter: 1 })
  }

  #survey(peer: string): { all: number; own: number; calls: number } {
    const found = { all: 0, own: 0, calls: 0 }
    for (const lease of this.#leases) {
      // Workers drop a cancelled request without running its `finally`.
      if (Date.now() - lease.since > PATIENCE_MS + BODY_TIMEOUT_MS) this.#leases.delete(lease)
      found.all += lease.bytes
      if (lease.peer !== peer) continue
      found.own += lease.bytes
      found.calls++
    }
    return found
  }
}

/** A declared length has been checked, and HTTP holds the sender to it. Any other body is counted as it streams in. */
async function read(request: Request, limit?: number): Promise<Uint8Array | undefined> {
  try {
    return limit === undefined ? new Uint8Array(await request.arrayBuffer()) : await readAtMost(request.body, limit)
  } catch {
    throw new Refusal('malformed', 'The body broke off before its end. Send it again.')
  }
}
