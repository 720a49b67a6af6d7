// Decodes a response's Content-Encoding, in the same way on every runtime.
import { brotliDecompress, gunzip, inflate, inflateRaw } from 'node:zlib'
import { Refusal } from '../base/refusal.js'
import type { Answered } from '../client/network.js'
import { codingsOf, withoutCoding } from '../envelope/fetched.js'

type Decoder = (
  bytes: Uint8Array,
  options: { maxOutputLength: number },
  done: (error: Error | null, result: Uint8Array) => void,
) => void

const DECODERS = new Map<string, Decoder>([
  ['gzip', gunzip],
  ['x-gzip', gunzip],
  ['br', brotliDecompress],
  ['deflate', (bytes, options, done) => (hasZlibHeader(bytes) ? inflate : inflateRaw)(bytes, options, done)],
  ['identity', (bytes, _, done) => done(null, bytes)],
])

const MAX_CODINGS = 4

/**
 * A partial response cannot be decompressed. It keeps its bytes and its header, as a response in an unknown coding
 * does.
 */
export function canDecompress({ status, headers }: Answered): boolean {
  const codings = codingsOf(headers)
  const isKnown = codings.length > 0 && codings.length <= MAX_CODINGS && codings.every((name) => DECODERS.has(name))
  return isKnown && status !== 206
}

/** The result has no body if the decompressed body would be over `limit`. */
export async function decompressed(answer: Answered, limit: number): Promise<Answered> {
  if (!canDecompress(answer)) return answer
  let { body } = answer
  for (const coding of codingsOf(answer.headers).reverse())
    if (body?.length) body = await decode(DECODERS.get(coding) as Decoder, body, limit)
  return { status: answer.status, headers: withoutCoding(answer.headers), body }
}

function decode(decoder: Decoder, bytes: Uint8Array, maxOutputLength: number): Promise<Uint8Array | undefined> {
  return new Promise((resolve, reject) =>
    decoder(bytes, { maxOutputLength }, (error, result) => {
      if (!error) resolve(result)
      else if (error instanceof RangeError) resolve(undefined)
      else
        reject(
          new Refusal('reply-invalid', "The answer's compression is damaged or cut short. Tell its server's operator."),
        )
    }),
  )
}

/** `deflate` is meant to have this header, but some servers leave it out. */
function hasZlibHeader([first = 0, second = 0]: Uint8Array): boolean {
  return (first & 0x0f) === 8 && (first * 256 + second) % 31 === 0
}
