// A random marker ties a shard to the bucket that holds its files. If processes share a store and each has its own folder,
// all but one find another marker there, and so does a gateway whose `files` setting has changed. Without this check, they
// would take every part for lost.

import { utf8 } from '#primitives'
import { allOf } from '../../base/bytes.js'
import { decodeText } from '../../base/json.js'
import { Refusal } from '../../base/refusal.js'
import type { Bucket } from '../../store/bucket.js'
import type { FilesState } from '../../store/state.js'
import { filesOf } from '../commit/files.js'
import type { ShardContext } from '../context.js'
import type { Runtime } from '../runtime.js'

export class Marker {
  /** The last read, and when it began. Concurrent requests share it, so that they do not write different markers. */
  #read?: { marker: Promise<string>; at: number }
  /** The marker that this process last found. */
  #found?: string

  constructor(private readonly context: ShardContext) {}

  /** Returns the marker in this process's bucket. Throws if the shard has files under another marker. */
  async confirm(maxAgeMs = 5000): Promise<string> {
    const { clock, writer, log } = this.context
    if (!this.#read || clock.elapsed() - this.#read.at >= maxAgeMs) {
      this.#read = { marker: this.#readOrWrite(), at: clock.elapsed() }
      this.#read.marker.catch(() => (this.#read = undefined))
    }
    const marker = await this.#read.marker
    await writer.catchUp()
    const isNews = this.#found !== marker
    this.#found = marker
    const { problem } = this
    if (problem && isNews) log('error', 'files-unavailable', { error: problem.message })
    if (problem) throw problem
    return marker
  }

  /** Set if the bucket, when it was last read, was not the one with the shard's files. */
  get problem(): Refusal | undefined {
    return this.#found === undefined ? undefined : otherBucket(filesOf(this.context.writer), this.#found)
  }

  async #readOrWrite(): Promise<string> {
    const [bucket, name] = [requireBucket(this.context), `${this.context.store.id}/marker`]
    const stored = await bucket.get(name, 0)
    if (stored) return decodeText(await allOf(stored))
    const marker = crypto.randomUUID()
    await bucket.put(name, [utf8(marker)])
    return marker
  }
}

export function otherBucket({ bytes, marker }: FilesState, found: string): Refusal | undefined {
  if (bytes === 0 || marker === found) return undefined
  return new Refusal(
    'files-unavailable',
    "The gateway's files are not where this process looks for them. Its operator must put them back, or give all its processes the same bucket with the setting `files`.",
    { retryAfter: 5 },
  )
}

export function requireBucket({ bucket }: Pick<Runtime, 'bucket'>): Bucket {
  if (bucket) return bucket
  throw noBucket()
}

export function noBucket(): Refusal {
  return new Refusal(
    'feature-unsupported',
    'This gateway takes no payload over 1 MiB, because its Worker has no R2 bucket. Ask its operator to bind one as FILES.',
  )
}
