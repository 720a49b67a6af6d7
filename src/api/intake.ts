// Reads request bodies within a memory budget, and keeps any one peer from using all of it.

import type * as z from 'zod'
import type { ChunkReader } from '../base/bytes.js'
import { type Clock, wait } from '../base/clock.js'
import { decodeText, parseJson } from '../base/json.js'
import { Refusal } from '../base/refusal.js'
import { parseWith } from '../chain/schema.js'
import { readAtMost } from '../client/http.js'
import { tooLarge } from '../envelope/decode.js'

export const BODY_TIMEOUT_MS = 60_000

/** How many HTTP requests one peer may have in progress. */
export const MAX_REQUESTS = 2048

/** All requests without a credential count as this one peer. */
export const STRANGERS = 'a party without a credential'

/** A body this small is read without a reservation. The limit on requests bounds their total size. */
const SMALL_BYTES = 16_384
const DOCUMENT_BYTES = 1_048_576
const MAX_WAIT_MS = 20_000

/** An upload that has taken this long loses its reservation to a waiting peer that holds less memory. */
const SLOW_MS = 1000
const POLL_MS = 20

interface Reservation {
  peer: string
  bytes: number
  since: number
  /** When the body began to arrive. Cleared once it has been read. */
  readingSince?: number
}

export interface BodyRules {
  peer: string
  limit: number
  tooLarge(): Refusal
}

export function limitedTo(limit: number, peer: string): BodyRules {
  return { peer, limit, tooLarge: () => tooLarge(limit) }
}

export class Intake {
  readonly #reservations = new Set<Reservation>()

  constructor(
    private readonly budget: number,
    private readonly clock: Clock,
  ) {}

  /** Reads the body, and counts it against the budget until `use` is done with it. */
  async with<T>(request: Request, rules: BodyRules, use: (body: Uint8Array) => Promise<T>): Promise<T> {
    const length = request.headers.get('content-length')
    const bytes = length === null ? rules.limit : Number(length)
    if (bytes > rules.limit) throw rules.tooLarge()
    const useAll = (body?: Uint8Array): Promise<T> => (body ? use(body) : Promise.reject(rules.tooLarge()))
    return this.#with(rules.peer, bytes, () => read(request, bytes, length !== null), useAll)
  }

  /** Like `with`, for a body of unknown length. If that is over the limit, this returns undefined and leaves it all in `body`. */
  ifSmall<T>(
    body: ChunkReader,
    { peer, limit }: BodyRules,
    use: (body: Uint8Array) => Promise<T>,
  ): Promise<T | undefined> {
    const readBody = async (): Promise<Uint8Array | undefined> =>
      (await body.hasMore(limit)) ? undefined : body.bytes(limit)
    return this.#with(peer, limit, readBody, async (bytes) => bytes && use(bytes))
  }

  async #with<T>(
    peer: string,
    bytes: number,
    readBody: () => Promise<Uint8Array | undefined>,
    use: (body?: Uint8Array) => Promise<T>,
  ): Promise<T> {
    if (this.#reservations.size >= MAX_REQUESTS && this.#usage(peer).requests >= MAX_REQUESTS)
      throw new Refusal(
        'too-many-calls',
        `${peer} has ${MAX_REQUESTS} requests in progress. Wait for their answers, or send batches.`,
        { retryAfter: 1 },
      )
    const reservation: Reservation = { peer, bytes: 0, since: this.clock.elapsed() }
    this.#reservations.add(reservation)
    try {
      const body = await (bytes > SMALL_BYTES ? this.#readLarge(reservation, bytes, readBody) : readBody())
      if (bytes > SMALL_BYTES) reservation.bytes = body?.length ?? 0
      return await use(body)
    } finally {
      this.#reservations.delete(reservation)
    }
  }

  /** For the JSON that gateways send each other. */
  json<T>(request: Request, peer: string, schema: z.ZodType<T>, limit = DOCUMENT_BYTES): Promise<T> {
    const rules = limitedTo(limit, peer)
    return this.with(request, rules, async (body) => parseWith(schema, parseJson(decodeText(body)).value))
  }

  async #readLarge<T>(reservation: Reservation, bytes: number, readBody: () => Promise<T>): Promise<T> {
    await this.#reserve(reservation, bytes)
    reservation.readingSince = this.clock.elapsed()
    let cancel = (): void => undefined
    const displaced = new Promise<never>((_, reject) => {
      const look = (): void => {
        if (this.#reservations.has(reservation)) cancel = this.clock.after(SLOW_MS / 4, look)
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
      reservation.readingSince = undefined
    }
  }

  /** It polls, because on Workers one request cannot count on being woken by another. */
  async #reserve(reservation: Reservation, bytes: number): Promise<void> {
    for (let waited = 0; waited < MAX_WAIT_MS; ) {
      const { all, own } = this.#usage(reservation.peer)
      const isWithinShare = own === 0 || own + bytes <= this.budget / 2
      if (isWithinShare && all + bytes <= this.budget) {
        reservation.bytes = bytes
        return
      }
      // The other peer must hold over twice as much, so that two equal peers do not keep displacing each other.
      if (isWithinShare && this.#displaceSlowest((peer) => this.#usage(peer).own > 2 * own)) continue
      // Anonymous requests come from many parties, so one that stalls must not keep the others out.
      if (reservation.peer === STRANGERS && this.#displaceSlowest((peer) => peer === STRANGERS)) continue
      await wait(this.clock, POLL_MS)
      waited += POLL_MS
    }
    throw new Refusal('busy', 'The gateway is reading too much at once. Try again in a moment.', { retryAfter: 1 })
  }

  #displaceSlowest(mustYield: (peer: string) => boolean): boolean {
    const isSlow = ({ readingSince = Number.POSITIVE_INFINITY }: Reservation): boolean =>
      this.clock.elapsed() - readingSince > SLOW_MS
    const slowest = [...this.#reservations].find((reservation) => isSlow(reservation) && mustYield(reservation.peer))
    return slowest !== undefined && this.#reservations.delete(slowest)
  }

  #usage(peer: string): { all: number; own: number; requests: number } {
    const found = { all: 0, own: 0, requests: 0 }
    for (const reservation of this.#reservations) {
      // Workers drop a cancelled request without running its `finally`.
      if (this.clock.elapsed() - reservation.since > MAX_WAIT_MS + BODY_TIMEOUT_MS)
        this.#reservations.delete(reservation)
      found.all += reservation.bytes
      if (reservation.peer !== peer) continue
      found.own += reservation.bytes
      found.requests++
    }
    return found
  }
}

/** A declared length has been checked, and HTTP enforces it. Any other body is counted as it streams in. */
async function read(request: Request, bytes: number, isDeclared: boolean): Promise<Uint8Array | undefined> {
  try {
    if (!isDeclared) return await readAtMost(request.body, bytes)
    if (bytes <= DOCUMENT_BYTES) return new Uint8Array(await request.arrayBuffer())
    // `arrayBuffer` would hold three copies of the body. A Buffer finds line breaks much faster than a plain array.
    const whole = Buffer.allocUnsafeSlow(bytes)
    let filled = 0
    for await (const chunk of request.body ?? []) {
      whole.set(chunk, filled)
      filled += chunk.length
    }
    if (filled < bytes) throw new RangeError('The body is shorter than declared.')
    return whole
  } catch {
    throw brokeOff()
  }
}

export function brokeOff(): Refusal {
  return new Refusal('malformed', 'The body broke off before its end. Send it again.')
}
