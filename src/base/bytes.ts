export interface ArrivingBody {
  headers: Headers
  chunks: AsyncIterable<Uint8Array>
}

/** The chunks, which have `size` bytes in all, as one array. */
export function joined(chunks: Uint8Array[], size: number): Uint8Array {
  if (chunks.length === 1) return chunks[0] as Uint8Array
  const whole = new Uint8Array(size)
  let offset = 0
  for (const chunk of chunks) {
    whole.set(chunk, offset)
    offset += chunk.length
  }
  return whole
}

/** A body that has arrived whole, in the form of one that is still arriving. */
export async function* chunksIn(body: Uint8Array | undefined): AsyncGenerator<Uint8Array> {
  if (body?.length) yield body
}

/** Unlike a generator's, this iterator's `return` cancels the stream even while a read is waiting. */
export function readerOf(
  stream: ReadableStream<Uint8Array>,
): Required<Pick<AsyncIterator<Uint8Array>, 'next' | 'return'>> {
  const reader = stream.getReader()
  return {
    next: () => reader.read() as Promise<IteratorResult<Uint8Array>>,
    async return() {
      await reader.cancel().catch(() => undefined)
      return { done: true, value: undefined }
    },
  }
}
