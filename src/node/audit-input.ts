// Reads a file or a stream for an audit. It hashes the raw bytes, and decompresses them if they are gzipped.
import { createHash } from 'node:crypto'
import { createReadStream } from 'node:fs'
import { pipeline } from 'node:stream'
import { createGunzip } from 'node:zlib'
import type { Input } from '../audit/audit.js'
import { Refusal } from '../base/refusal.js'
import { fileError } from './files.js'

/** A path, or a stream with the name that findings use for it. */
export type AuditFile = string | { name: string; stream: AsyncIterable<Uint8Array | string> }

const CHUNK_BYTES = 131_072
const GZIP_MAGIC = 0x1f8b

export function inputOf(file: AuditFile, isProtobuf = false, onBytes?: (count: number) => void): Input {
  const name = typeof file === 'string' ? file : file.name
  return {
    name,
    isProtobuf: isProtobuf || /\.(pb|binpb)(\.gz)?$/i.test(name),
    async read(consume) {
      const hash = createHash('sha256')
      async function* hashed(): AsyncGenerator<Buffer> {
        for await (const chunk of typeof file === 'string'
          ? createReadStream(file, { highWaterMark: CHUNK_BYTES })
          : file.stream) {
          const bytes = Buffer.isBuffer(chunk) ? chunk : Buffer.from(chunk)
          hash.update(bytes)
          onBytes?.(bytes.length)
          yield bytes
        }
      }
      try {
        await consume(unpacked(hashed()))
      } catch (error) {
        throw fileError(name, error)
      }
      return hash.digest('hex')
    },
  }
}

async function* unpacked(chunks: AsyncGenerator<Buffer>): AsyncGenerator<Buffer> {
  let start = Buffer.alloc(0)
  for (let next = await chunks.next(); !next.done; next = await chunks.next()) {
    start = Buffer.concat([start, next.value])
    if (start.length >= 2) break
  }
  async function* whole(): AsyncGenerator<Buffer> {
    yield start
    yield* chunks
  }
  try {
    const isGzip = start.length >= 2 && start.readUInt16BE() === GZIP_MAGIC
    // The pipeline's errors come out of the stream that it returns.
    yield* isGzip ? pipeline(whole(), createGunzip({ chunkSize: CHUNK_BYTES }), () => undefined) : whole()
  } catch (error) {
    if (!(error as NodeJS.ErrnoException).code?.startsWith('Z_')) throw error
    throw new Refusal('file-unreadable', 'It is gzipped, and cut off or damaged. Get the whole file.')
  } finally {
    await chunks.return(undefined)
  }
}
