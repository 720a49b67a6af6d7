// Stores the parts that a sender uploads. The bytes go straight to the bucket, and the shard only says whether they are wanted.

import type { ByteRange, Chunks } from '../../base/bytes.js'
import { ChunkReader } from '../../base/bytes.js'
import type { Clock } from '../../base/clock.js'
import { Refusal } from '../../base/refusal.js'
import type { Bearer } from '../../chain/jwt.js'
import type { Setup } from '../../config/setup.js'
import type { Manifest, PartList } from '../../envelope/file.js'
import { fileTooLarge, partFault, spanOfPart } from '../../envelope/file.js'
import { notAnAgeFile, SEALED_TYPE } from '../../envelope/sealed.js'
import type { Bucket } from '../../store/bucket.js'
import type { EncryptedPart } from '../../store/parts.js'
import { encryptPart } from '../../store/parts.js'
import { requireBucket } from './marker.js'
import type { PartMemory, Share } from './part-memory.js'
import { STALL_MS } from './room.js'
import type { Ticket } from './ticket.js'
import { readTicket, unknownUpload } from './ticket.js'
import { storedManifest, type Uploads } from './uploads.js'

const AGE_OPENING = 'age-encryption.org/v1'

/** How many parts of one stream may be on their way to the bucket while the next is read. */
const WRITES_AHEAD = 1

const BYTES_PER_TURN = 131_072

export interface FileStorage {
  bucket?: Bucket
  memory: PartMemory
  /** Lets other requests run. Node would otherwise encrypt up to 2 MiB from each connection before it turns to them. */
  nextTurn?(): Promise<void>
}

export interface FileShards {
  clock: Clock
  setup: Setup
  shard(index: number): { uploads: Pick<Uploads, 'touch' | 'end'> }
}

export class IncomingParts {
  readonly #ticket: Ticket
  #manifest?: Manifest

  constructor(
    private readonly gateway: FileShards,
    private readonly storage: FileStorage,
    private readonly bearer: Bearer,
    ticket: string,
  ) {
    this.#ticket = readTicket(ticket)
    if (this.#ticket.shard >= gateway.setup.config.shards) throw unknownUpload()
  }

  /** Stores the part with this index. `body` must have nothing else. */
  async put(index: number, body: Chunks): Promise<void> {
    const manifest = await this.#readManifest()
    if (index >= manifest.parts.length)
      throw new Refusal(
        'part-surplus',
        `The file has no part ${index}. Its parts are 0 to ${manifest.parts.length - 1}.`,
      )
    const stored = await requireBucket(this.storage).get(`${this.#ticket.id}/${index}`, 0)
    if (stored) {
      const reader = new ChunkReader(stored)
      await reader.hasMore().finally(() => reader.close())
      throw new Refusal('part-repeated', `Part ${index} has arrived already, and is unchanged. Go on with the others.`)
    }
    const reader = new ChunkReader(body)
    await this.#store(reader, index, manifest.part_size + 1, (part) => partFault(manifest, index, part)).stored
  }

  /** Stores the parts from `first` to `last`. `fetch` gives their bytes. */
  async putRun(first: number, last: number, fetch: (range: ByteRange) => Chunks): Promise<void> {
    const manifest = await this.#readManifest()
    const reader = new ChunkReader(fetch([spanOfPart(manifest, first)[0], spanOfPart(manifest, last)[1]]))
    await this.#storeAll(reader, first, manifest.part_size, {
      hasPart: async (index) => index <= last,
      check: (index, part) => partFault(manifest, index, part),
    }).finally(() => reader.close())
  }

  /** Stores a file whose size and hashes are not known yet, and returns those. */
  async putStream(body: Chunks, limit: number): Promise<PartList> {
    const reader = new ChunkReader(body)
    const { part_size } = await this.#readManifest()
    const manifest = { size: 0, part_size, parts: [] as string[] }
    await this.#uploads.touch(this.bearer, this.#ticket.id, 0)
    await this.#storeAll(reader, 0, part_size, {
      hasPart: () => reader.hasMore(),
      check: async (_, { size, hash }) => {
        manifest.size += size
        manifest.parts.push(hash)
        if (manifest.size > limit) return fileTooLarge(limit)
        await this.#uploads.touch(this.bearer, this.#ticket.id, manifest.size)
        return undefined
      },
    })
    return manifest
  }

  /** Gives the upload up, unless its envelope has been admitted. If that fails, the sweeper ends it later. */
  end(): Promise<void> {
    return this.#uploads.end(this.#ticket.id).catch(() => undefined)
  }

  get #uploads(): Pick<Uploads, 'touch' | 'end'> {
    return this.gateway.shard(this.#ticket.shard).uploads
  }

  async #readManifest(): Promise<Manifest> {
    await this.#uploads.touch(this.bearer, this.#ticket.id)
    this.#manifest ??= await storedManifest(requireBucket(this.storage), this.#ticket)
    if (!this.#manifest) throw unknownUpload()
    return this.#manifest
  }

  /** Reads each part while the one before it is written. */
  async #storeAll(
    reader: ChunkReader,
    first: number,
    bytes: number,
    { hasPart, check }: { hasPart(index: number): Promise<boolean>; check(index: number, part: EncryptedPart): Fault },
  ): Promise<void> {
    const writes: Promise<void>[] = []
    try {
      for (let index = first; await hasPart(index); index++) {
        const { read, stored } = this.#store(reader, index, bytes, (part) => check(index, part))
        writes.push(stored)
        await Promise.race([read, stored])
        if (writes.length > WRITES_AHEAD) await writes.shift()
      }
      await Promise.all(writes)
    } finally {
      await Promise.allSettled(writes)
    }
  }

  /** `read` resolves when the part has been read and checked, and `stored` when it is durable. */
  #store(
    reader: ChunkReader,
    index: number,
    bytes: number,
    check: (part: EncryptedPart) => Fault,
  ): { read: Promise<void>; stored: Promise<void> } {
    const [ticket, { memory }] = [this.#ticket, this.storage]
    let hasRead = (): void => undefined
    const read = new Promise<void>((resolve) => (hasRead = resolve))
    const stored = memory.with(`from ${this.bearer.id}`, async (share) => {
      const part = await encryptPart(ticket, index, this.#watched(reader, index, bytes, share))
      const fault = await check(part)
      if (fault) throw fault
      hasRead()
      await requireBucket(this.storage).put(`${ticket.id}/${index}`, part.chunks)
      await this.#uploads.touch(this.bearer, ticket.id).catch(async (error: unknown) => {
        if (error instanceof Refusal && error.code === 'unknown-upload') await this.end()
        throw error
      })
    })
    // The error is thrown where `stored` is awaited, which may be later.
    stored.catch(() => undefined)
    return { read, stored }
  }

  /** A part's bytes. A slow part keeps its upload alive, and stops when the upload has ended. */
  async *#watched(reader: ChunkReader, index: number, bytes: number, share: Share): Chunks {
    const { clock } = this.gateway
    let [touchedAt, sinceTurn] = [clock.elapsed(), 0]
    if (index === 0 && this.#manifest?.payload_type === SEALED_TYPE) {
      const opening = await reader.bytes(AGE_OPENING.length)
      if (String.fromCharCode(...opening) !== AGE_OPENING) throw notAnAgeFile()
      reader.putBack(opening)
    }
    for await (const chunk of reader.take(bytes)) {
      share.activeAt = clock.elapsed()
      if (share.activeAt - touchedAt > STALL_MS / 4) {
        touchedAt = share.activeAt
        await this.#uploads.touch(this.bearer, this.#ticket.id)
      }
      yield chunk
      sinceTurn += chunk.length
      if (sinceTurn < BYTES_PER_TURN) continue
      sinceTurn = 0
      await this.storage.nextTurn?.()
    }
  }
}

type Fault = Refusal | undefined | Promise<Refusal | undefined>
