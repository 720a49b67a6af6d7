// A marker is an object with a random name, which ties a shard to the bucket that holds its files. The store records one marker.
// If processes share a store and each has its own folder, all but one do not find it, and neither does a gateway whose `files`
// setting has changed. Without this check, they would take every part for lost.

import { utf8 } from '#primitives'
import { Refusal } from '../../base/refusal.js'
import type { Bucket } from '../../store/bucket.js'
import type { FilesState } from '../../store/state.js'
import { filesOf } from '../commit/files.js'
import type { ShardContext } from '../context.js'
import type { Runtime } from '../runtime.js'

export class Marker {
  /** The last listing of the bucket's markers, and when it began. Concurrent requests share it. */
  #listing?: { markers: Promise<string[]>; at: number }
  /** The markers that this process last found. Replicas that take their first files at the same moment each write one. */
  #found?: string[]

  constructor(private readonly context: ShardContext) {}

  /** Returns a marker that is in this process's bucket. Throws if the shard has files, and their marker is not there. */
  async confirm(maxAgeMs = 5000): Promise<string> {
    const { clock, writer, log } = this.context
    await writer.catchUp()
    // An earlier listing may lack the marker only because another replica has written it since.
    if (!this.#listing || this.problem || clock.elapsed() - this.#listing.at >= maxAgeMs) {
      this.#listing = { markers: this.#listOrWrite(), at: clock.elapsed() }
      this.#listing.markers.catch(() => (this.#listing = undefined))
    }
    const found = await this.#listing.markers
    const isNews = String(this.#found) !== String(found)
    this.#found = found
    const { problem } = this
    if (problem && isNews) log('error', 'files-unavailable', { error: problem.message })
    if (problem) throw problem
    return this.#chosenFrom(found)
  }

  /** Set if the bucket, when it was last listed, was not the one with the shard's files. */
  get problem(): Refusal | undefined {
    return this.#found && otherBucket(filesOf(this.context.writer), this.#chosenFrom(this.#found))
  }

  #chosenFrom(found: string[]): string {
    const { marker } = filesOf(this.context.writer)
    return found.find((each) => each === marker) ?? (found[0] as string)
  }

  /** No marker is ever overwritten, because the store may already have recorded it. */
  async #listOrWrite(): Promise<string[]> {
    const [bucket, folder] = [requireBucket(this.context), this.context.store.id]
    const stored = await bucket.names(folder)
    if (stored.length > 0) return stored.toSorted()
    const marker = `marker-${crypto.randomUUID()}`
    await bucket.put(`${folder}/${marker}`, [utf8(marker)])
    return [marker]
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
