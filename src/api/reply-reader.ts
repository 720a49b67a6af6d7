// Reads the reply for one caller's HTTP request, and cancels the call if that caller hangs up.
import type { Bearer } from '../chain/jwt.js'
import { REPLY_WINDOW } from '../envelope/pieces.js'
import type { OpenCallsApi, ReadPiece } from '../gateway/calls/open-calls.js'

/** What a runtime tells the API about the connection that a request came on. */
export interface Connection {
  /** Closes the connection in the middle of a response, after what has been written. */
  breakOff?(): void
  /** For a runtime that cannot do that: makes a streamed response show a break in another way. */
  showBreaks?(response: Response): Response
  /** The protocol cannot tell a response that has broken off from one that is complete. */
  hidesBreaks?: boolean
  /** Keeps work alive after the caller has hung up. */
  waitUntil?(work: Promise<unknown>): void
}

/** The reader reports its progress to the service each time that it has read this share of the window. */
const REPORT_SHARE = 1 / 4

export class ReplyReader {
  #index = 0
  #unreported = { pieces: 0, bytes: 0 }
  #isOver = false

  /** `askedAt` is set for a caller that sends the same request again if it loses its connection. */
  constructor(
    private readonly calls: OpenCallsApi,
    private readonly call: { bearer: Bearer; digest: string; askedAt?: number },
    private readonly signal: AbortSignal,
    readonly connection: Connection,
  ) {}

  /** Reads the first piece. If `cancels` is true, the call is cancelled whenever the caller hangs up. */
  first(cancels: boolean): Promise<ReadPiece> {
    if (cancels && this.signal.aborted) this.cancel()
    else if (cancels) this.signal.addEventListener('abort', this.cancel)
    return this.#next()
  }

  /** All the pieces, as JSON. Each is read only when the one before it has been taken. */
  async *pieces(first: ReadPiece): AsyncGenerator<string> {
    for (let piece = first; ; piece = await this.#next()) {
      yield piece.text
      if (piece.isLast) return
    }
  }

  readonly cancel = (): void => this.#end('cancelled')

  /** Ends the call because this gateway cannot pass the rest of the reply on. */
  abandon(): void {
    this.#end('reply-broken')
  }

  #end(code: 'cancelled' | 'reply-broken'): void {
    const { bearer, digest, askedAt } = this.call
    if (this.#isOver) return
    this.#isOver = true
    const ending = this.calls.end(bearer, digest, code, this.#index === 0 ? askedAt : undefined).catch(() => undefined)
    this.connection.waitUntil?.(ending)
  }

  async #next(): Promise<ReadPiece> {
    const { bearer, digest } = this.call
    const { pieces, bytes } = this.#unreported
    const reports = pieces >= REPLY_WINDOW.pieces * REPORT_SHARE || bytes >= REPLY_WINDOW.bytes * REPORT_SHARE
    try {
      const piece = await this.calls.readPiece(bearer, digest, this.#index, reports, () => this.signal.aborted)
      this.#unreported = { pieces: (reports ? 0 : pieces) + 1, bytes: (reports ? 0 : bytes) + piece.text.length }
      this.#index++
      this.#isOver ||= piece.isLast
      return piece
    } catch (error) {
      if (this.#index > 0) this.abandon()
      throw error
    }
  }
}
