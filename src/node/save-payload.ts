// Saves a payload to a file. A download goes into FILE.part first, and a later run goes on where that ends.

import { createWriteStream } from 'node:fs'
import { type FileHandle, open, rename, rm } from 'node:fs/promises'
import { pipeline } from 'node:stream/promises'
import { sha256 } from '#primitives'
import { type Chunks, chunksOf } from '../base/bytes.js'
import { Refusal } from '../base/refusal.js'
import type { OpenOptions, Received } from '../client/delivery.js'
import { chunksOfSource } from '../client/source.js'
import { spanOfPart } from '../envelope/file.js'
import { openSealedFile } from '../envelope/sealing.js'
import type { Envelope } from '../envelope/stamped/types.js'
import { sourceIn } from './sources.js'

export interface SaveOptions extends Pick<OpenOptions, 'onDrop'> {
  /** The keys that open a sealed file. Without them it is saved sealed. */
  ageKeys?: string
  onProgress(bytes: number): void
}

export interface Saved {
  payloadType: string
  name?: string
}

/** After these refusals we may no longer have the payload, so the partial download is deleted. */
const WITHDRAWN = ['gone', 'not-found']

export async function savePayload(
  received: Received,
  file: string,
  { ageKeys, onProgress, onDrop }: SaveOptions,
): Promise<Saved> {
  const partial = `${file}.part`
  const handle = await open(partial, 'a+', 0o600)
  try {
    let size = await verifiedBytes(received, handle)
    await handle.truncate(size)
    const stream = await received.open({ raw: true, from: size, onDrop })
    for await (const chunk of chunksOf(stream)) {
      await handle.appendFile(chunk)
      size += chunk.length
      onProgress(size)
    }
    if (received.file && ageKeys !== undefined) {
      const sealed = chunksOfSource(sourceIn(handle, size))
      const opened = await openSealedFile(received.envelope as Envelope, sealed, ageKeys)
      await writeWholeFrom(opened.chunks, file)
      await rm(partial)
      return { payloadType: opened.payload_type, name: opened.name }
    }
    await handle.sync()
    await rename(partial, file)
    return stream
  } catch (error) {
    const isUseless = (await handle.stat()).size === 0 || (error instanceof Refusal && WITHDRAWN.includes(error.code))
    if (isUseless) await rm(partial)
    throw error
  } finally {
    await handle.close()
  }
}

/** How many bytes at the start of an earlier download are whole parts of this file. */
async function verifiedBytes({ file: manifest }: Received, handle: FileHandle): Promise<number> {
  if (!manifest) return 0
  const earlier = sourceIn(handle, (await handle.stat()).size)
  for (const [index, hash] of manifest.parts.entries()) {
    const [from, to] = spanOfPart(manifest, index)
    if (to > earlier.size || sha256(await earlier.read([from, to])) !== hash) return from
  }
  return manifest.size
}

async function writeWholeFrom(chunks: Chunks, file: string): Promise<void> {
  const temporary = `${file}.opening`
  try {
    await pipeline(chunks, createWriteStream(temporary, { mode: 0o600, flush: true }))
    await rename(temporary, file)
  } finally {
    await rm(temporary, { force: true })
  }
}
