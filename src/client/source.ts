// The forms in which a user may give a payload that is read from elsewhere.

import { type ByteRange, type Chunks, readerOf } from '../base/bytes.js'
import { invalidField } from '../base/refusal.js'
import { PART_BYTES } from '../envelope/file.js'

/** Bytes that can be read in any order, and more than once. */
export interface Source {
  size: number
  read(range: ByteRange): Promise<Uint8Array>
  close?(): Promise<void>
}

/** What the library needs from its runtime to send a file. */
export interface Sources {
  /** Undefined unless this runtime can read the payload in place. */
  open(payload: unknown): Promise<Source | undefined>
  /** Keeps a stream's bytes, because their hashes must be signed before they are sent. */
  spool(chunks: Chunks): Promise<Source>
}

export const standardSources: Sources = {
  async open(payload) {
    if (payload instanceof Uint8Array)
      return { size: payload.length, read: async (range) => payload.subarray(...range) }
    if (!(payload instanceof Blob)) return undefined
    return { size: payload.size, read: async (range) => new Uint8Array(await payload.slice(...range).arrayBuffer()) }
  },
  async spool(chunks) {
    const blobs: Blob[] = []
    for await (const chunk of chunks) blobs.push(new Blob([chunk as BlobPart]))
    return standardSources.open(new Blob(blobs)) as Promise<Source>
  },
}

export async function* chunksOfSource(source: Source): Chunks {
  const size = PART_BYTES.usual
  for (let at = 0; at < source.size; at += size) yield await source.read([at, Math.min(at + size, source.size)])
}

export async function* chunksOfStream(stream: unknown): Chunks {
  const iterable =
    'getReader' in Object(stream)
      ? { [Symbol.asyncIterator]: () => readerOf(stream as ReadableStream<Uint8Array>) }
      : (stream as AsyncIterable<unknown>)
  for await (const chunk of iterable) {
    if (!(chunk instanceof Uint8Array))
      throw invalidField('payload', 'is a stream of something else than bytes. Read it without an encoding.')
    yield chunk
  }
}
