// A bucket in a real folder, without the thread pool. A process can be killed before and after each write.
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { type Chunks, chunksIn } from '../../src/base/bytes.js'
import type { Bucket } from '../../src/store/bucket.js'
import { environment } from '../runtime/environment.js'
import { never } from '../runtime/scheduler.js'

export class FolderBucket implements Bucket {
  constructor(readonly dir: string) {}

  async put(name: string, chunks: Uint8Array[]): Promise<void> {
    await step()
    mkdirSync(dirname(join(this.dir, name)), { recursive: true })
    writeFileSync(
      join(this.dir, name),
      Buffer.concat(chunks).subarray(0, environment.bucketFault === 'truncates' ? 4000 : undefined),
    )
    await step()
  }

  async get(name: string, from: number): Promise<Chunks | undefined> {
    const file = join(this.dir, name)
    return existsSync(file) ? chunksIn(readFileSync(file).subarray(from)) : undefined
  }

  async folders(prefix: string): Promise<string[]> {
    return (await this.names('')).filter((name) => name.startsWith(prefix))
  }

  async names(folder: string): Promise<string[]> {
    const dir = join(this.dir, folder)
    return existsSync(dir) ? readdirSync(dir).sort() : []
  }

  async remove(folder: string): Promise<void> {
    await step()
    if (environment.bucketFault !== 'hoards') rmSync(join(this.dir, folder), { recursive: true, force: true })
  }
}

async function step(): Promise<void> {
  const { scheduler } = environment
  await scheduler.sleep(1)
  if (!scheduler.current.step()) await never()
}
