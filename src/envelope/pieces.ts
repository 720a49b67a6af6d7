// A reply is a numbered series of envelopes, its pieces. Most replies have only one. A piece's number, and whether it is
// the last, are in its message id, which is signed and stays in the ledger after the content is erased.
import { Refusal } from '../base/refusal.js'

export const REPLY_ID = 'stampgate.reply.'

export interface Piece {
  index: number
  isLast: boolean
}

/** The only piece of a reply that is not streamed. */
export const WHOLE: Piece = { index: 0, isLast: true }

/** The sender of a reply waits while this much is unread. Gateways refuse a piece whose number is beyond the window. */
export const REPLY_WINDOW = { pieces: 64, bytes: 4 * 1_048_576 }

/** The only message id that this piece of the reply to the request with this digest may have. */
export function replyIdOf(digest: string, { index, isLast }: Piece = WHOLE): string {
  return index === 0 && isLast ? REPLY_ID + digest : `${REPLY_ID}${digest}.${index}${isLast ? '.end' : ''}`
}

/** The piece that a message id names, with its request's digest. Undefined unless `replyIdOf` could have made the id. */
export function pieceOf(messageId: string): (Piece & { request: string }) | undefined {
  const [, request, number, end] = /^stampgate\.reply\.([0-9a-f]{64})(?:\.(\d{1,9})(\.end)?)?$/.exec(messageId) ?? []
  const piece = { index: Number(number ?? 0), isLast: number === undefined || end !== undefined }
  return request && replyIdOf(request, piece) === messageId ? { request, ...piece } : undefined
}

/** The first piece expires with its request. A later piece has the same ttl, but from its own publication. */
export function isLaterPiece(messageId: string): boolean {
  return (pieceOf(messageId)?.index ?? 0) > 0
}

/** The body of a reply that is still arriving. */
export interface StreamedBody {
  chunks: AsyncIterator<Uint8Array>
  /** Call this if the reader stops reading, or if the body is invalid. */
  cancel(): void
  /** Tells the reader that the body has broken off. If present, it is called in place of failing the stream. */
  breakOff?(): void
}

/** Does not read ahead, so that a slow reader slows the sender. The stream fails if its size differs from `length`. */
export function streamOf({ chunks, cancel, breakOff }: StreamedBody, length?: number): ReadableStream<Uint8Array> {
  let size = 0
  const next = async (): Promise<Uint8Array | undefined> => {
    const { done, value } = await chunks.next()
    size += done ? 0 : value.length
    if (length !== undefined && (done ? size < length : size > length))
      throw new Refusal('reply-invalid', "The reply differs from its Content-Length. Tell the service's operator.")
    if (done) return undefined
    if (value.length === 0) return next()
    // A reader treats the body as complete once it has `length` bytes. So hold back the last chunk until the body has ended.
    if (size === length) await next()
    return value
  }
  const pull = async (controller: ReadableStreamDefaultController<Uint8Array>): Promise<void> => {
    try {
      const chunk = await next()
      if (chunk) controller.enqueue(chunk)
      else controller.close()
    } catch (error) {
      if (breakOff) return breakOff()
      cancel()
      throw error
    }
  }
  return new ReadableStream({ pull, cancel }, { highWaterMark: 0 })
}
