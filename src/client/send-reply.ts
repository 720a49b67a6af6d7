// Cuts a reply's body into pieces as it is produced. A service's gateway and a subscriber that answers both use this.

import { joined } from '../base/bytes.js'
import type { Clock } from '../base/clock.js'
import { sum } from '../base/collections.js'
import { tooLarge } from '../envelope/decode.js'
import type { Piece } from '../envelope/pieces.js'
import { REPLY_WINDOW } from '../envelope/pieces.js'

/**
 * The first piece waits this long for the body to end, so that a quick reply is one envelope. A later piece that is not
 * full waits until the time `between` has passed since the last one, which limits a stream's ledger entries.
 */
const LINGER_MS = { first: 50, between: 25 }

/** One piece's share of a memory budget. */
export interface ReplyShare {
  /** Counts more bytes, and resolves when there is room to go on. */
  add(bytes: number): Promise<void>
  /** The piece has all of its bytes. */
  complete(): void
  release(): void
}

export interface ReplyChannel {
  clock: Clock
  /** Whether the caller and every gateway on the way take a reply of several pieces. */
  streams: boolean
  pieceBytes: number
  /** The length of the body, if it is known. `sourceLength` is its length before any decoding. */
  length?: number
  sourceLength?: number
  send(body: Uint8Array, piece: Piece): Promise<unknown>
  /** Resolves with how many pieces the caller has read, once that is more than `known`. Throws if the call has ended. */
  awaitRead(known: number): Promise<number>
  share?(): ReplyShare
}

/**
 * Resolves once the last piece has been admitted. If the source fails after the first piece, the bytes read so far are
 * sent before this throws.
 */
export async function sendReply(source: AsyncIterator<Uint8Array>, channel: ReplyChannel): Promise<void> {
  const { clock, streams, pieceBytes, length = Number.POSITIVE_INFINITY, sourceLength = length } = channel
  // A body that is known to be small is sent as one piece. If it breaks off, the call can then still fail with an HTTP
  // status.
  const isWhole = !streams || sourceLength <= pieceBytes
  const body = new PieceBuffer(source, clock)
  const unread: number[] = []
  let [sent, sentAt] = [0, clock.elapsed()]
  for (let index = 0; ; index++) {
    while (unread.length >= REPLY_WINDOW.pieces || sum(unread) >= REPLY_WINDOW.bytes) {
      const known = index - unread.length
      unread.splice(0, (await channel.awaitRead(known)) - known)
    }
    // A caller that has all the declared bytes may hang up, so those bytes must come with the last piece.
    const awaitsEnd = (size: number): boolean => isWhole || sent + size >= length
    // The first piece goes even if it is empty, because it has the status and the headers.
    const isDue = (size: number): boolean => (size > 0 || index === 0) && !awaitsEnd(size)
    const share = channel.share?.()
    try {
      await body.gather(pieceBytes, sentAt + (index === 0 ? LINGER_MS.first : LINGER_MS.between), isDue, share)
      if (body.failure && (index === 0 || body.size === 0 || awaitsEnd(body.size))) throw body.failure.error
      if (!streams && !body.hasEnded) throw tooLarge(pieceBytes)
      share?.complete()
      const [isLast, bytes] = [body.hasEnded, body.take(pieceBytes)]
      sentAt = clock.elapsed()
      await channel.send(bytes, { index, isLast })
      if (isLast) return
      unread.push(bytes.length)
      sent += bytes.length
    } finally {
      share?.release()
    }
  }
}

/** Reads a source only while a piece is being gathered, so that the rest waits in the source. */
class PieceBuffer {
  size = 0
  hasEnded = false
  failure?: { error: unknown }
  #chunks: Uint8Array[] = []
  #isReading = false
  #wake = (): void => undefined

  constructor(
    private readonly source: AsyncIterator<Uint8Array>,
    private readonly clock: Clock,
  ) {}

  /**
   * Reads until the source ends or has given more than `most` bytes. From the time `at`, it also stops as soon as
   * `isDue` is true.
   */
  async gather(most: number, at: number, isDue: (size: number) => boolean, share?: ReplyShare): Promise<void> {
    let isLate = false
    const cancel = this.clock.after(Math.max(at - this.clock.elapsed(), 0), () => {
      isLate = true
      this.#wake()
    })
    const isReady = (): boolean =>
      this.hasEnded || this.failure !== undefined || this.size > most || (isLate && isDue(this.size))
    for (let counted = 0; !isReady(); ) {
      if (!this.#isReading) void this.#read()
      await new Promise<void>((resolve) => (this.#wake = resolve))
      const more = this.size - counted
      counted = this.size
      await share?.add(more)
    }
    cancel()
  }

  take(most: number): Uint8Array {
    const all = joined(this.#chunks)
    this.#chunks = all.length > most ? [all.subarray(most)] : []
    this.size = Math.max(all.length - most, 0)
    return all.subarray(0, most)
  }

  async #read(): Promise<void> {
    this.#isReading = true
    try {
      const { done, value } = await this.source.next()
      this.hasEnded = done === true
      if (!done) this.#chunks.push(value)
      this.size += done ? 0 : value.length
    } catch (error) {
      this.failure = { error }
    }
    this.#isReading = false
    this.#wake()
  }
}
