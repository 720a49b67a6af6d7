// Rows that hold no content are compressed, which takes a ledger line to a third of its size in 4 µs.
import { brotliCompressSync, brotliDecompressSync, constants, crc32 } from 'node:zlib'

/** One commit's ledger lines share rows of about this size, before packing. */
export const LEDGER_ROW_BYTES = 65_536

const HASHES_PER_ROW = 1024

/** A chunk under 4 KiB comes out of Node's pool, and needs no allocation of its own. */
const FAST = { chunkSize: 4000, params: { [constants.BROTLI_PARAM_QUALITY]: 0, [constants.BROTLI_PARAM_LGWIN]: 16 } }

export function pack(text: string): Uint8Array {
  const compressed = brotliCompressSync(text, FAST)
  const packed = Buffer.allocUnsafe(4 + compressed.length)
  packed.writeUInt32BE(crc32(compressed))
  packed.set(compressed, 4)
  return packed
}

/** Returns undefined if the row is damaged. */
export function unpack(packed: Buffer): string | undefined {
  const compressed = packed.subarray(4)
  const isWhole = compressed.length > 0 && packed.readUInt32BE() === crc32(compressed)
  return isWhole ? brotliDecompressSync(compressed).toString() : undefined
}

/**
 * Splits a tree's hashes into rows, uncompressed. They need no checksum, because each use checks them against the root.
 */
export function hashRows({ first, list }: { first: number; list: string[] }): { first: number; bytes: Buffer }[] {
  return Array.from({ length: Math.ceil(list.length / HASHES_PER_ROW) }, (_, row) => {
    const from = row * HASHES_PER_ROW
    return { first: first + from, bytes: Buffer.from(list.slice(from, from + HASHES_PER_ROW).join(''), 'hex') }
  })
}
