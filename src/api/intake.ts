// Reading request bodies, within a memory budget that no one peer can take for itself.

import type * as z from 'zod'
import { type Clock, wait } from '../base/clock.js'
import { decodeText, parseJson } from '../base/json.js'
import { Refusal } from '../base/refusal.js'
import { parseWith } from '../chain/schema.js'
import { readAtMost } from '../client/http.js'
import { tooLarge } from '../envelope/decode.js'

export const BODY_TIMEOUT_MS = 60_000

/** How many calls one peer may have in hand. */
export const MAX_CALLS = 2048

/** A body this small is read at once. The limit on calls bounds their sum. */
const SMALL_BYTES = 16_384
const DOCUMENT_BYTES = 1_048_576
const PATIENCE_MS = 20_000

/** An upload that has taken this long gives its memory up to a peer that holds less and is waiting. */
const SLOW_MS = 1000
const POLL_MS = 20

interface Lease {
  peer: string
  bytes: number
  since: number
  /** Since when its body has been coming in, until it has ended. */
  readingSince?: number
}

export interface BodyRules {
  peer: string
  limit: number
  tooLarge(): Refusal
}

export class Intake {
  readonly #leases = new Set<Lease>()

  constructor(
    private readonly budget: number,
    private readonly clock: Clock,
  ) {}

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
    const lease: Lease = { peer, bytes: 0, since: this.clock.elapsed() }
    this.#leases.add(lease)
    try {
      const readBody = (): Promise<Uint8Array | undefined> => read(request, bytes, length !== null)
      const body = await (bytes > SMALL_BYTES ? this.#readLarge(lease, bytes, readBody) : readBody())
      if (!body) throw tooLarge()
      if (bytes > SMALL_BYTES) lease.bytes = body.length
      return await use(body)
    } finally {
      this.#leases.delete(lease)
    }
  }

  /** For the small documents that gateways send each other. */
  json<T>(request: Request, peer: string, schema: z.ZodType<T>): Promise<T> {
    const rules = { peer, limit: DOCUMENT_BYTES, tooLarge: () => tooLarge(DOCUMENT_BYTES) }
    return this.with(request, rules, async (body) => parseWith(schema, parseJson(decodeText(body)).value))
  }

  async #readLarge<T>(lease: Lease, bytes: number, readBody: () => Promise<T>): Promise<T> {
    await this.#reserve(lease, bytes)
    lease.readingSince = this.clock.elapsed()
    let cancel = (): void => undefined
    const displaced = new Promise<never>((_, reject) => {
      const look = (): void => {
        if (this.#leases.has(lease)) cancel = this.clock.after(SLOW_MS / 4, look)
        else
          reject(
            new Refusal('timeout', 'The body came too slowly while others were waiting. Send it again.', {
              retryAfter: 1,
            }),
          )
      }
      look()
    })
    try {
      return await Promise.race([readBody(), displaced])
    } finally {
      cancel()
      lease.readingSince = undefined
    }
  }

  /** It polls, because on Workers one request cannot count on being woken by another. */
  async #reserve(lease: Lease, bytes: number): Promise<void> {
    for (let waited = 0; waited < PATIENCE_MS; ) {
      const { all, own } = this.#survey(lease.peer)
      const isWithinShare = own === 0 || own + bytes <= this.budget / 2
      if (isWithinShare && all + bytes <= this.budget) {
        lease.bytes = bytes
        return
      }
      if (isWithinShare && this.#displaceSlowest(own)) continue
      await wait(this.clock, POLL_MS)
      waited += POLL_MS
    }
    throw new Refusal('busy', 'The gateway is reading too much at once. Try again in a moment.', { retryAfter: 1 })
  }

  /** Only from a peer that holds over twice as much, so that equals do not take turns to displace each other. */
  #displaceSlowest(own: number): boolean {
    const isSlow = ({ readingSince = Number.POSITIVE_INFINITY }: Lease): boolean =>
      this.clock.elapsed() - readingSince > SLOW_MS
    const slowest = [...this.#leases].find((lease) => isSlow(lease) && this.#survey(lease.peer).own > 2 * own)
    return slowest !== undefined && this.#leases.delete(slowest)
  }

  #survey(peer: string): { all: number; own: number; calls: number } {
    const found = { all: 0, own: 0, calls: 0 }
    for (const lease of this.#leases) {
      // Workers drop a cancelled request without running its `finally`.
      if (this.clock.elapsed() - lease.since > PATIENCE_MS + BODY_TIMEOUT_MS) this.#leases.delete(lease)
      found.all += lease.bytes
      if (lease.peer !== peer) continue
      found.own += lease.bytes
      found.calls++
    }
    return found
  }
}

/** A declared length has been checked, and HTTP holds the sender to it. Any other body is counted as it streams in. */
async function read(request: Request, bytes: number, isDeclared: boolean): Promise<Uint8Array | undefined> {
  try {
    if (!isDeclared) return await readAtMost(request.body, bytes)
    if (bytes <= DOCUMENT_BYTES) return new Uint8Array(await request.arrayBuffer())
    // `arrayBuffer` would hold it three times over.
    const whole = new Uint8Array(bytes)
    let filled = 0
    for await (const chunk of request.body ?? []) {
      whole.set(chunk, filled)
      filled += chunk.length
    }
    if (filled < bytes) throw new RangeError('The body is shorter than declared.')
    return whole
  } catch {
    throw new Refusal('malformed', 'The body broke off before its end. Send it again.')
  }
}
