// A bucket in a folder on this machine, or on a volume that replicas share.

import { mkdir, open, readdir, rename, rm, statfs } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import type { Chunks } from '../base/bytes.js'
import { sum } from '../base/collections.js'
import { Refusal } from '../base/refusal.js'
import { diskFull } from '../gateway/files/room.js'
import type { Bucket } from '../store/bucket.js'
import { STORED_SEGMENT_BYTES } from '../store/parts.js'

const TEMPORARY_SUFFIX = '.draft'

export class FolderBucket implements Bucket {
  constructor(readonly dir: string) {}

  async put(name: string, chunks: Uint8Array[]): Promise<void> {
    const file = join(this.dir, name)
    const temporary = `${file}.${crypto.randomUUID()}${TEMPORARY_SUFFIX}`
    try {
      const made = await mkdir(dirname(file), { recursive: true, mode: 0o700 })
      await writeSynced(temporary, chunks)
      await rename(temporary, file)
      await syncFolder(dirname(file))
      if (made) await Promise.all([...new Set([this.dir, dirname(made)])].map(syncFolder))
    } catch (error) {
      await rm(temporary, { force: true }).catch(() => undefined)
      throw this.#refusalFor(error)
    }
  }

  async get(name: string, from: number): Promise<Chunks | undefined> {
    const handle = await open(join(this.dir, name)).catch(unlessMissing)
    return handle?.createReadStream({ start: from, highWaterMark: STORED_SEGMENT_BYTES })
  }

  async folders(prefix: string): Promise<string[]> {
    return ((await readdir(this.dir).catch(unlessMissing)) ?? []).filter((name) => name.startsWith(prefix))
  }

  async names(folder: string): Promise<string[]> {
    return ((await readdir(join(this.dir, folder)).catch(unlessMissing)) ?? []).filter(
      (name) => !name.endsWith(TEMPORARY_SUFFIX),
    )
  }

  remove(folder: string): Promise<void> {
    return rm(join(this.dir, folder), { recursive: true, force: true })
  }

  async free(): Promise<number> {
    const { bavail, bsize } = await statfs(this.dir)
    return bavail * bsize
  }

  #refusalFor(error: unknown): Refusal {
    const { code } = error as NodeJS.ErrnoException
    if (code === 'ENOSPC' || code === 'EDQUOT') return diskFull()
    const advice = 'Try again. If it lasts, its operator must run `stampgate check`.'
    return new Refusal('files-unavailable', `The gateway cannot write to its folder of files (${code}). ${advice}`, {
      retryAfter: 5,
    })
  }
}

async function writeSynced(file: string, chunks: Uint8Array[]): Promise<void> {
  const handle = await open(file, 'wx', 0o600)
  try {
    const { bytesWritten } = await handle.writev(chunks)
    // A disk that fills up during a write reports only how much it took.
    if (bytesWritten < sum(chunks.map(({ length }) => length)))
      throw Object.assign(new Error('The disk is full.'), { code: 'ENOSPC' })
    await handle.datasync()
  } finally {
    await handle.close()
  }
}

/** Makes a new name in the folder durable. Windows cannot open a folder. */
async function syncFolder(dir: string): Promise<void> {
  if (process.platform === 'win32') return
  const handle = await open(dir)
  await handle.sync().finally(() => handle.close())
}

function unlessMissing(error: NodeJS.ErrnoException): undefined {
  if (error.code !== 'ENOENT') throw error
}
