// Reads the payload of an envelope for a peer that it was released to. The release decision is repeated for each part.

import type { ByteRange } from '../../base/bytes.js'
import type { Clock } from '../../base/clock.js'
import { Refusal } from '../../base/refusal.js'
import type { Bearer } from '../../chain/jwt.js'
import type { Manifest } from '../../envelope/file.js'
import { manifestOf, spanOfPart } from '../../envelope/file.js'
import { FORMATS } from '../../envelope/formats.js'
import type { StoredFile } from '../../store/parts.js'
import { readPart } from '../../store/parts.js'
import type { FileStorage } from './incoming.js'
import { requireBucket } from './marker.js'
import type { Released, Releases } from './releases.js'

/** A slow reader's right to a part is checked again after this long. */
const RECHECK_MS = 5000

export type ReleaseCalls = Pick<Releases, 'read' | 'fetched' | 'damaged'>

interface ReadContext {
  shard: ReleaseCalls
  storage: FileStorage
  clock: Clock
  bearer: Bearer
  digest: string
}

export class Payload {
  readonly size: number
  readonly type: string
  readonly manifest?: Manifest
  readonly #inline: Uint8Array
  /** A new array for each part would cause a full garbage collection every few parts, which holds up other requests. */
  #spare?: Uint8Array

  constructor(
    private readonly context: ReadContext,
    readonly released: Released,
  ) {
    const envelope: unknown = JSON.parse(released.text)
    const { payload, payload_type } = FORMATS[released.format].payloadOf(envelope)
    this.#inline = payload
    this.manifest = released.file && manifestOf(envelope)
    this.size = this.manifest?.size ?? payload.length
    this.type = this.manifest?.payload_type ?? payload_type
  }

  /** The bytes from `from` up to `to`. It throws as soon as the peer may no longer have them, or a part is damaged. */
  async *read([from, to]: ByteRange): AsyncGenerator<Uint8Array> {
    const { manifest } = this
    if (!manifest) return yield this.#inline.subarray(from, to)
    for (let index = Math.floor(from / manifest.part_size), at = from; at < to; index++)
      for await (const chunk of this.#part(manifest, index, at)) {
        yield chunk.subarray(0, to - at)
        at += chunk.length
        if (at >= to) break
      }
  }

  /** Like `read`, for a hub. It records how far the hub has read, even if it stops early. */
  async *fetch(range: ByteRange): AsyncGenerator<Uint8Array> {
    const { shard, bearer, digest } = this.context
    const [[from, to], { size }] = [range, this]
    const record = (at: number): Promise<void> => shard.fetched(bearer.id, digest, { range: [from, at], size })
    let [at, isRecorded] = [from, false]
    try {
      for await (const chunk of this.read(range)) {
        // A runtime may stop this code once the last byte has left, so that byte is recorded first.
        isRecorded = at + chunk.length === to
        if (isRecorded) await record(to)
        yield chunk
        at += chunk.length
      }
    } finally {
      if (!isRecorded && at > from) await record(at).catch(() => undefined)
    }
  }

  /** The number of its parts. */
  get count(): number {
    return this.manifest?.parts.length ?? 0
  }

  /** Holds one whole part in memory while `use` runs. Afterwards that memory may take the next part. */
  withPart(index: number, use: (bytes: Uint8Array) => Promise<void>): Promise<void> {
    const { storage, bearer } = this.context
    const [from, to] = spanOfPart(this.manifest as Manifest, index)
    return storage.memory.with(`to ${bearer.id}`, async () => {
      const part = this.#spare?.length === to - from ? this.#spare : new Uint8Array(to - from)
      this.#spare = undefined
      let filled = 0
      for await (const chunk of this.read([from, to])) {
        part.set(chunk, filled)
        filled += chunk.length
      }
      await use(part)
      this.#spare = part
    })
  }

  /** Throws if the peer may no longer have the payload. */
  async confirm(): Promise<void> {
    const { shard, bearer, digest } = this.context
    if (!(await shard.read(bearer, digest))) throw notReleased()
  }

  async *#part(manifest: Manifest, index: number, at: number): AsyncGenerator<Uint8Array> {
    const { shard, storage, clock, digest } = this.context
    const [file, [start, end]] = [this.released.file as StoredFile, spanOfPart(manifest, index)]
    const check = async (): Promise<number> => {
      await this.confirm()
      return clock.elapsed()
    }
    let checkedAt = await check()
    try {
      for await (const chunk of readPart(requireBucket(storage), file, index, {
        from: at - start,
        size: end - start,
      })) {
        if (clock.elapsed() - checkedAt > RECHECK_MS) checkedAt = await check()
        yield chunk
      }
    } catch (error) {
      if (error instanceof Refusal && error.code === 'content-damaged') {
        // An erasure may have deleted the part since the last check.
        await check()
        await shard.damaged(digest, file.id)
      }
      throw error
    }
  }
}

export function notReleased(): Refusal {
  return new Refusal(
    'not-found',
    'No envelope with this digest has been released to you. Use the digest of one that you received.',
  )
}
