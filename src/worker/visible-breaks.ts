// workerd ends a chunked response in the ordinary way even if its stream has failed, so the caller would take a broken
// reply for a complete one. This frames a streamed reply in such a way that a break shows.

import { crc32 } from 'node:zlib'
import { concatBytes } from '@noble/hashes/utils.js'
import { readerOf } from '../base/bytes.js'
import { type Clock, wait } from '../base/clock.js'
import { lengthIn } from '../envelope/call.js'
import { streamOf } from '../envelope/pieces.js'

const GZIP = {
  header: Uint8Array.of(0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff),
  blockBytes: 65_535,
  /** A block of a type that does not exist. Many clients accept gzip that is merely cut short. */
  invalidBlock: Uint8Array.of(7),
}

/** workerd sends a `Content-Length` only for a stream of this kind. */
export function withLength(body: ReadableStream<Uint8Array>, length: number): ReadableStream<Uint8Array> {
  return body.pipeThrough(new FixedLengthStream(length))
}

/**
 * Makes a failed stream visible to the caller: by a `Content-Length` if the length is known, or else by invalid gzip.
 * If the caller does not accept gzip, a failed response is left open.
 */
export function withVisibleBreaks(request: Request, response: Response, clock: Clock): Response {
  const { body, status } = response
  if (!body) return response
  const headers = new Headers(response.headers)
  const length = lengthIn(headers)
  const respond = (stream: ReadableStream): Response =>
    new Response(stream, { status, headers, encodeBody: 'manual' } as ResponseInit)
  if (length !== undefined) return respond(withLength(body, length))
  const isZipped = acceptsGzip(request) && status !== 206 && !headers.has('content-encoding')
  if (isZipped) {
    headers.set('content-encoding', 'gzip')
    headers.append('cache-control', 'no-transform')
  }
  const source = readerOf(body)
  const chunks = { [Symbol.asyncIterator]: () => source }
  return respond(
    streamOf({ chunks: isZipped ? zipped(chunks, clock) : hangOnError(chunks, clock), cancel: source.return }),
  )
}

/** Cloudflare replaces the header, and keeps the caller's own in `cf`. */
function acceptsGzip(request: Request): boolean {
  const { cf } = request as { cf?: { clientAcceptEncoding?: string } }
  const accepted = cf?.clientAcceptEncoding ?? request.headers.get('accept-encoding') ?? ''
  return /\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))/i.test(accepted)
}

/** The blocks are stored and not compressed, so each chunk can be read as soon as it arrives. */
async function* zipped(chunks: AsyncIterable<Uint8Array>, clock: Clock): AsyncGenerator<Uint8Array> {
  const littleEndian = (...words: number[]): Uint8Array => new Uint8Array(Uint32Array.from(words).buffer)
  const blockOf = (bytes: Uint8Array, isLast = false): Uint8Array =>
    concatBytes(Uint8Array.of(Number(isLast)), littleEndian(bytes.length | (~bytes.length << 16)), bytes)
  let [checksum, size] = [0, 0]
  yield GZIP.header
  try {
    for await (const chunk of chunks) {
      checksum = crc32(chunk, checksum)
      size += chunk.length
      for (let at = 0; at < chunk.length; at += GZIP.blockBytes) yield blockOf(chunk.subarray(at, at + GZIP.blockBytes))
    }
    yield concatBytes(blockOf(new Uint8Array(), true), littleEndian(checksum, size))
  } catch {
    // The caller hangs up at this error. Node's `fetch` would hang if the response ended at the same moment.
    for (; ; await wait(clock, 1000)) yield GZIP.invalidBlock
  }
}

async function* hangOnError(chunks: AsyncIterable<Uint8Array>, clock: Clock): AsyncGenerator<Uint8Array> {
  try {
    yield* chunks
  } catch {
    // Keep a timer running, because the runtime ends a request that has nothing pending. It ends this one when the
    // caller disconnects.
    for (;;) await wait(clock, 60_000)
  }
}
