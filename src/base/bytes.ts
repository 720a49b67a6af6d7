// Bytes that arrive in chunks.
import type { Clock } from './clock.js'

export type Chunks = AsyncIterable<Uint8Array>

/** It includes `from` and excludes `to`. */
export type ByteRange = [from: number, to: number]

export interface ArrivingBody {
  headers: Headers
  chunks: Chunks
}

/** Presents a complete body as chunks. */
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

/** Not every browser can iterate over a stream. This leaves the stream open, so that a request can still be answered. */
export async function* chunksOf(stream: ReadableStream<Uint8Array> | null): AsyncGenerator<Uint8Array> {
  const reader = stream?.getReader()
  try {
    for (let next = await reader?.read(); next?.value; next = await reader?.read()) yield next.value
  } finally {
    reader?.releaseLock()
  }
}

/** Makes a stream that does not read ahead. If the source throws, `onFailure` can return to end the stream, or throw to fail it. */
export function streamOf(chunks: Chunks, onFailure?: (error: unknown) => void): ReadableStream<Uint8Array> {
  const iterator = chunks[Symbol.asyncIterator]()
  return new ReadableStream(
    {
      async pull(controller) {
        const next = await iterator.next().catch(onFailure)
        if (!next || next.done) controller.close()
        else controller.enqueue(next.value)
      },
      cancel: async () => void (await iterator.return?.()),
    },
    { highWaterMark: 0 },
  )
}

export function joined(chunks: Uint8Array[]): Uint8Array {
  if (chunks.length === 1) return chunks[0] as Uint8Array
  const whole = new Uint8Array(chunks.reduce((size, { length }) => size + length, 0))
  let offset = 0
  for (const chunk of chunks) {
    whole.set(chunk, offset)
    offset += chunk.length
  }
  return whole
}

/** Reads the source to its end. */
export async function allOf(source: Chunks): Promise<Uint8Array> {
  const chunks: Uint8Array[] = []
  for await (const chunk of source) chunks.push(chunk)
  return joined(chunks)
}

/** Takes exact amounts from a source whose chunks have any size. */
export class ChunkReader implements Chunks {
  readonly #source: AsyncIterator<Uint8Array>
  /** What has been read from the source and not taken yet. */
  readonly #ahead: Uint8Array[] = []

  constructor(source: Chunks) {
    this.#source = source[Symbol.asyncIterator]()
  }

  /** Whether more than `count` bytes are left. It reads ahead as far as it must. */
  async hasMore(count = 0): Promise<boolean> {
    for (let size = this.#ahead.reduce((sum, { length }) => sum + length, 0); size <= count; ) {
      const { done, value } = await this.#source.next()
      if (done) return false
      this.#ahead.push(value)
      size += value.length
    }
    return true
  }

  /** The next `count` bytes, or fewer if the source ends. */
  async *take(count: number): AsyncGenerator<Uint8Array> {
    for (let left = count; left > 0 && (this.#ahead.length > 0 || (await this.hasMore())); ) {
      const chunk = this.#ahead.shift() as Uint8Array
      if (chunk.length > left) this.#ahead.unshift(chunk.subarray(left))
      const piece = chunk.subarray(0, left)
      left -= piece.length
      yield piece
    }
  }

  /** Like `take`, in one array. */
  bytes(count: number): Promise<Uint8Array> {
    return allOf(this.take(count))
  }

  /** The next read begins with these bytes. */
  putBack(bytes: Uint8Array): void {
    this.#ahead.unshift(bytes)
  }

  async close(): Promise<void> {
    await this.#source.return?.()
  }

  /** All that is left. Unlike a generator, this iterator closes the source even if it is ended before its first read. */
  [Symbol.asyncIterator](): AsyncIterator<Uint8Array> {
    const rest = this.take(Number.POSITIVE_INFINITY)
    return {
      next: () => rest.next(),
      return: async () => {
        await this.close()
        return rest.return(undefined)
      },
    }
  }
}

/** Throws `stalled()` if the source takes longer than `ms` over one chunk. The time between two reads does not count. */
export async function* unlessStalled(source: Chunks, clock: Clock, ms: number, stalled: () => Error): Chunks {
  const iterator = source[Symbol.asyncIterator]()
  try {
    for (;;) {
      const { done, value } = await new Promise<IteratorResult<Uint8Array>>((resolve, reject) => {
        const cancel = clock.after(ms, () => reject(stalled()))
        iterator.next().then(resolve, reject).finally(cancel)
      })
      if (done) return
      yield value
    }
  } finally {
    // Do not await this, because it waits for the stalled read.
    iterator.return?.().catch(() => undefined)
  }
}

/** Runs `work` on each item, in order and `width` at a time. After a failure it starts no more, and throws once the rest have ended. */
export async function inLanes<Item>(items: Item[], width: number, work: (item: Item) => Promise<void>): Promise<void> {
  let next = 0
  let failure: { error: unknown } | undefined
  const lane = async (): Promise<void> => {
    while (!failure && next < items.length)
      await work(items[next++] as Item).catch((error: unknown) => {
        failure ??= { error }
      })
  }
  await Promise.all(Array.from({ length: width }, lane))
  if (failure) throw failure.error
}
