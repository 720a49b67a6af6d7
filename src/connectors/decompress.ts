// Decodes a response's Content-Encoding as the body arrives, in the same way on every runtime.

import { createBrotliDecompress, createGunzip, createInflate, createInflateRaw, type Gunzip } from 'node:zlib'
import type { ArrivingBody } from '../base/bytes.js'
import { chunksIn } from '../base/bytes.js'
import { Refusal } from '../base/refusal.js'
import { collectAtMost } from '../client/http.js'
import type { Answered, AnswerHead } from '../client/network.js'
import { codingsOf, withoutCoding } from '../envelope/fetched.js'

/** Each is given the first bytes of the body. */
const DECODERS = new Map<string, (start: Uint8Array) => Gunzip>([
  ['gzip', () => createGunzip()],
  ['x-gzip', () => createGunzip()],
  ['br', () => createBrotliDecompress()],
  ['deflate', (start) => (hasZlibHeader(start) ? createInflate() : createInflateRaw())],
])

const MAX_CODINGS = 4

/**
 * A partial response cannot be decompressed. It keeps its bytes and its header, as a response in an unknown coding
 * does.
 */
export function decoding({ status, headers }: AnswerHead, chunks: AsyncIterable<Uint8Array>): ArrivingBody {
  const codings = codingsOf(headers)
  const isKnown = codings.every((name) => name === 'identity' || DECODERS.has(name))
  if (codings.length === 0 || codings.length > MAX_CODINGS || !isKnown || status === 206) return { headers, chunks }
  const decoders = codings.flatMap((name) => DECODERS.get(name) ?? [])
  return { headers: withoutCoding(headers), chunks: decoders.reduceRight(decoded, chunks) }
}

/** The result has no body if the decompressed body would be over `limit`. */
export async function decompressed(answer: Answered, limit: number): Promise<Answered> {
  const { status, body } = answer
  if (!answer.headers.has('content-encoding')) return answer
  const { headers, chunks } = decoding(answer, chunksIn(body))
  return { status, headers, body: body && (await collectAtMost(chunks, limit)) }
}

async function* decoded(
  chunks: AsyncIterable<Uint8Array>,
  make: (start: Uint8Array) => Gunzip,
): AsyncGenerator<Uint8Array> {
  const source = chunks[Symbol.asyncIterator]()
  let next = await source.next()
  if (next.done) return
  const decoder = make(next.value)
  let broken: unknown
  const feed = async (): Promise<void> => {
    for (; !next.done && !decoder.destroyed; next = await source.next())
      await new Promise((resolve) => decoder.write(next.value, resolve))
    decoder.end()
  }
  feed().catch((error: Error) => {
    broken = error
    decoder.destroy(error)
  })
  try {
    yield* decoder
  } catch {
    throw (
      broken ??
      new Refusal('reply-invalid', "The answer's compression is damaged or cut short. Tell its server's operator.")
    )
  }
}

/** `deflate` is meant to have this header, but some servers leave it out. */
function hasZlibHeader([first = 0, second]: Uint8Array): boolean {
  return (first & 0x0f) === 8 && (second === undefined || (first * 256 + second) % 31 === 0)
}
