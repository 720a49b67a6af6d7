// The bucket of a Worker, in R2.

import type { R2Bucket, R2Objects } from '@cloudflare/workers-types'
import type { Chunks } from '../base/bytes.js'
import { joined } from '../base/bytes.js'
import { inRuns } from '../base/collections.js'
import type { Bucket } from '../store/bucket.js'

/** The most keys that R2 deletes in one request. */
const KEYS_AT_ONCE = 1000

export function r2Bucket(r2: R2Bucket): Bucket {
  async function list(prefix: string, pick: (page: R2Objects) => string[]): Promise<string[]> {
    const names: string[] = []
    for (let cursor: string | undefined; ; ) {
      const page: R2Objects = await r2.list({ prefix, delimiter: '/', cursor })
      names.push(...pick(page))
      if (!page.truncated) return names
      cursor = page.cursor
    }
  }
  const keysIn = (folder: string): Promise<string[]> =>
    list(`${folder}/`, ({ objects }) => objects.map(({ key }) => key))
  return {
    put: async (name, chunks) => void (await r2.put(name, joined(chunks))),
    async get(name, offset) {
      const object = await r2.get(name, offset > 0 ? { range: { offset } } : undefined)
      return (object?.body as Chunks | undefined) ?? undefined
    },
    folders: (prefix) => list(prefix, ({ delimitedPrefixes }) => delimitedPrefixes.map((name) => name.slice(0, -1))),
    names: async (folder) => (await keysIn(folder)).map((key) => key.slice(folder.length + 1)),
    async remove(folder) {
      for (const keys of inRuns(await keysIn(folder), KEYS_AT_ONCE, () => 1)) await r2.delete(keys)
    },
  }
}
