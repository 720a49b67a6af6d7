// On Node the library reads an open file in place, and keeps a stream in a temporary file.

import { type FileHandle, open, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { Refusal } from '../base/refusal.js'
import { type Source, type Sources, standardSources } from '../client/source.js'
import { fileError } from './files.js'

export const nodeSources: Sources = {
  async open(payload) {
    if (!('readableWebStream' in Object(payload))) return standardSources.open(payload)
    const stats = await (payload as FileHandle).stat()
    if (stats.isFile()) return sourceIn(payload as FileHandle, stats.size)
    throw new Refusal('invalid-field', 'The payload is an open file of no fixed size. Give a stream of it.')
  },
  async spool(chunks) {
    const file = join(tmpdir(), `stampgate-${crypto.randomUUID()}`)
    const named = (error: unknown): Promise<never> => Promise.reject(fileError(tmpdir(), error))
    const handle = await open(file, 'wx+', 0o600).catch(named)
    try {
      // Without a name, the file is gone as soon as this process is.
      await rm(file)
      for await (const chunk of chunks) await handle.appendFile(chunk).catch(named)
      return { ...sourceIn(handle, (await handle.stat()).size), close: () => handle.close() }
    } catch (error) {
      await handle.close()
      throw error
    }
  },
}

export function sourceIn(handle: FileHandle, size: number): Source {
  return {
    size,
    async read([from, to]) {
      const { buffer, bytesRead } = await handle.read(Buffer.allocUnsafe(to - from), 0, to - from, from)
      if (bytesRead === buffer.length) return buffer
      throw new Refusal('part-short', 'The file became shorter while it was read. Send it when it is complete.')
    },
  }
}
