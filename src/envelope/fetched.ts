// `fetch` decompresses some bodies, and leaves the headers as they were. Which ones depends on the runtime.

/** These headers describe the compressed bytes, and are wrong for the decompressed bytes. */
const COMPRESSION_HEADERS = [
  'content-encoding',
  'content-length',
  'content-md5',
  'content-digest',
  'repr-digest',
  'digest',
  'accept-ranges',
]

const MAGIC: Record<string, number[]> = { zstd: [0x28, 0xb5, 0x2f, 0xfd], gzip: [0x1f, 0x8b] }

/** A body's codings, in the order in which they were applied. */
export function codingsOf(headers: Headers): string[] {
  return (
    headers
      .get('content-encoding')
      ?.toLowerCase()
      .match(/[^\s,]+/g) ?? []
  )
}

export function withoutCoding(headers: Headers): Headers {
  const copy = new Headers(headers)
  for (const name of COMPRESSION_HEADERS) copy.delete(name)
  return copy
}

/** The headers of a response from `fetch` that agree with `body`, the bytes that were read from it. */
export function fetchedHeaders(headers: Headers, body: Uint8Array = new Uint8Array()): Headers {
  return wasDecoded(headers, body) ? withoutCoding(headers) : headers
}

/** Whether `fetch` has decompressed the body. It undoes all of a body's codings, or none of them. */
export function wasDecoded(headers: Headers, body: Uint8Array): boolean {
  if (globalThis.navigator?.userAgent === 'Cloudflare-Workers')
    return /^(gzip|br)$/.test(headers.get('content-encoding') ?? '')
  const codings = codingsOf(headers)
  if (codings.length === 0 || !codings.every((coding) => /^((x-)?gzip|deflate|br|zstd)$/.test(coding))) return false
  // Node 24 decodes zstd and Node 20 does not, so check the body's first bytes.
  return !codings.includes('zstd') || !MAGIC[codings.at(-1) as string]?.every((byte, at) => body[at] === byte)
}
