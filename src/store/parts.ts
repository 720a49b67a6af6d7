// Encrypts the parts of a file under that file's own key. The key is stored with the envelope's content, so an erasure makes
// every copy of the parts unreadable, even one that the bucket keeps as an old version.
//
// A stored part is a series of segments, each with a nonce, up to 256 KiB of AES-256-GCM ciphertext, and a tag. So a reader
// holds only one segment in memory, and hands on nothing that it has not authenticated.

import { createCipheriv, createHash, randomBytes } from 'node:crypto'
import type { Chunks } from '../base/bytes.js'
import { ChunkReader, joined } from '../base/bytes.js'
import { Refusal } from '../base/refusal.js'
import type { Bucket } from './bucket.js'
import { decrypt, NONCE_BYTES, TAG_BYTES } from './gcm.js'

const SEGMENT_BYTES = 262_144
export const STORED_SEGMENT_BYTES = NONCE_BYTES + SEGMENT_BYTES + TAG_BYTES

/** A segment that has arrived in more pieces is copied into one, because tiny pieces take many times their size in memory. */
const MAX_PIECES = 64

export interface StoredFile {
  /** The file's folder in the bucket. */
  id: string
  /** In hex. */
  key: string
}

/** A part's index. While a file is being uploaded, its manifest is stored beside the parts. */
type PartName = number | 'manifest'

export interface EncryptedPart {
  /** The size and the SHA-256 of the plaintext. */
  size: number
  hash: string
  chunks: Uint8Array[]
}

export async function encryptPart({ key }: StoredFile, name: PartName, source: Chunks): Promise<EncryptedPart> {
  const [reader, hash, chunks] = [new ChunkReader(source), createHash('sha256'), [] as Uint8Array[]]
  let size = 0
  while (await reader.hasMore()) {
    const nonce = randomBytes(NONCE_BYTES)
    const cipher = createCipheriv('aes-256-gcm', Buffer.from(key, 'hex'), nonce).setAAD(placeOf(name, size))
    const pieces: Uint8Array[] = []
    for await (const plain of reader.take(SEGMENT_BYTES)) {
      hash.update(plain)
      pieces.push(cipher.update(plain))
      size += plain.length
    }
    cipher.final()
    chunks.push(nonce, ...(pieces.length > MAX_PIECES ? [joined(pieces)] : pieces), cipher.getAuthTag())
  }
  return { size, hash: hash.digest('hex'), chunks }
}

/** The plaintext from the offset `from`. Throws `content-damaged` if the part is missing, altered, or not `size` bytes long. */
export async function* readPart(
  bucket: Bucket,
  { id, key }: StoredFile,
  name: PartName,
  { from = 0, size }: { from?: number; size?: number } = {},
): AsyncGenerator<Uint8Array> {
  const skipped = Math.floor(from / SEGMENT_BYTES)
  const source = await bucket.get(`${id}/${name}`, skipped * STORED_SEGMENT_BYTES)
  if (!source) throw damaged(name)
  const reader = new ChunkReader(source)
  let offset = skipped * SEGMENT_BYTES
  try {
    while (await reader.hasMore()) {
      const plain = decrypt(Buffer.from(key, 'hex'), await reader.bytes(STORED_SEGMENT_BYTES), placeOf(name, offset))
      if (!plain) throw damaged(name)
      yield plain.subarray(Math.max(from - offset, 0))
      offset += plain.length
    }
  } finally {
    await reader.close()
  }
  if (offset !== (size ?? offset)) throw damaged(name)
}

/** Binds a segment to its place, so that no segment can pass for another. */
function placeOf(name: PartName, offset: number): Buffer {
  return Buffer.from(`${name} ${offset}`)
}

function damaged(name: PartName): Refusal {
  const advice = 'Ask its publisher to publish it again under a new id.'
  return new Refusal(
    'content-damaged',
    `The gateway's copy of part ${name} of the file is damaged or missing. ${advice}`,
  )
}
