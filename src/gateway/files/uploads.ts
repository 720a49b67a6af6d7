// The receiving side of a file, in one shard. A file's envelope is posted like any other. If it passes every check but lacks
// parts, an upload begins. The sender adds the parts, and posts the envelope again.

import { sha256, utf8 } from '#primitives'
import { allOf, chunksIn } from '../../base/bytes.js'
import { decodeText } from '../../base/json.js'
import { Refusal } from '../../base/refusal.js'
import type { Bearer } from '../../chain/jwt.js'
import type { Result } from '../../client/protocol.js'
import type { Peer } from '../../config/setup.js'
import type { Manifest } from '../../envelope/file.js'
import { manifestOf } from '../../envelope/file.js'
import type { Message } from '../../envelope/message.js'
import type { Bucket } from '../../store/bucket.js'
import type { StoredFile } from '../../store/parts.js'
import { encryptPart, readPart } from '../../store/parts.js'
import type { About } from '../../store/records.js'
import type { ShardState, Upload } from '../../store/state.js'
import { stillEntitled } from '../auth.js'
import { deleteParts, endUploads, filesOf, noteOfFile, putUpload, reviseFiles, takeUpload } from '../commit/files.js'
import type { Transaction } from '../commit/transaction.js'
import type { ShardContext } from '../context.js'
import { erasedUpload } from '../erasure/subject-erasure.js'
import { newFolder } from './keep-lists.js'
import { type Marker, otherBucket, requireBucket } from './marker.js'
import { diskFull, makeRoomForFile, SPARE_BYTES } from './room.js'
import { readTicket, unknownUpload, writeTicket } from './ticket.js'

/** While parts arrive, the upload's time is committed this often. */
const TOUCH_MS = 20_000

/** What admission knows of a file before its commit. */
export interface FileState {
  manifest: Manifest
  marker: string
  /** The room that the bucket has left. */
  free: number
  /** The sender's upload of these bytes, if it has one. */
  upload?: StoredFile
  lacking: number[]
}

/** Admission throws this for a file that may be admitted and is not complete, before it has changed anything. */
export class PartsMissing extends Refusal {
  constructor() {
    super(
      'parts-missing',
      'The gateway lacks parts of the file. Put them to /v1/parts/INDEX, and post the envelope again.',
    )
  }
}

export class Uploads {
  constructor(
    private readonly context: ShardContext,
    private readonly marker: Marker,
  ) {}

  /** Finds out which parts of a file are in the bucket. `ticket` is given where this gateway has stored all of them itself. */
  async look(peer: string, { envelope, topic }: Message, ticket?: string): Promise<FileState> {
    const [bucket, manifest] = [requireBucket(this.context), manifestOf(envelope) as Manifest]
    const known = { manifest, marker: await this.marker.confirm(), free: await this.#free() }
    if (ticket) return { ...known, upload: readTicket(ticket), lacking: [] }
    const all = [...manifest.parts.keys()]
    for (const each of filesOf(this.context.writer).uploads) {
      if (each.peer !== peer || each.topic !== topic || each.size !== manifest.size) continue
      const upload = { id: each.id, key: keyFor(each, manifest) }
      if (!(await storedManifest(bucket, upload))) continue
      const names = new Set(await bucket.names(upload.id))
      return { ...known, upload, lacking: all.filter((index) => !names.has(String(index))) }
    }
    return { ...known, lacking: all }
  }

  /** Runs in the commit, for a file that lacks parts. It begins or continues the upload, or returns why it cannot now. */
  keep(
    tx: Transaction,
    peer: Peer,
    { message, about }: { message: Message; about?: About },
    file: FileState,
    used: number,
  ): StoredFile | Refusal {
    const { manifest, marker, free } = file
    const { topic, digest, messageId, policy } = message
    const known = filesOf(tx).uploads.find(({ id }) => id === file.upload?.id)
    const upload: Upload = {
      id: known?.id ?? newFolder({ storeId: this.context.store.id, copyId: this.context.copyId?.() }),
      nonce: known?.nonce ?? crypto.randomUUID(),
      peer: peer.id,
      topic,
      digest,
      messageId,
      size: manifest.size,
      expiresAt: policy.expires_at,
      activeAt: tx.clockTime,
    }
    // An upload that cannot go on must come to count as stalled, or several could block each other for good.
    if (known && free < SPARE_BYTES) return diskFull()
    const need = { peer: peer.id, bytes: manifest.size, isNew: true, used, free }
    const refusal = otherBucket(filesOf(tx), marker) ?? (known ? undefined : makeRoomForFile(tx, need, manifest.size))
    if (refusal) return refusal
    putUpload(tx, upload, about)
    reviseFiles(tx, { marker })
    return { id: upload.id, key: keyFor(upload, manifest) }
  }

  /** Runs after that commit. Returns what the sender is told. */
  async announce(
    upload: StoredFile,
    { manifest, lacking, ...before }: FileState,
  ): Promise<Pick<Result, 'upload' | 'lacking'>> {
    const isNew = upload.id !== before.upload?.id
    if (isNew) {
      const { chunks } = await encryptPart(upload, 'manifest', chunksIn(utf8(JSON.stringify(manifest))))
      await requireBucket(this.context).put(`${upload.id}/manifest`, chunks)
    }
    const ticket = writeTicket({ ...upload, shard: this.context.index })
    return { upload: ticket, lacking: isNew ? [...manifest.parts.keys()] : lacking }
  }

  /**
   * Call this while parts arrive. Throws unless the peer's upload is still wanted. With `size`, it is an upload that cannot be
   * resumed, and that has grown to this size. Its ttl begins only when it is complete.
   */
  async touch(bearer: Bearer, id: string, size?: number): Promise<void> {
    const { writer, store, setup, clock } = this.context
    const uploadIn = (state: { shard: ShardState }): Upload => {
      const upload = filesOf(state).uploads.find((each) => each.id === id && each.peer === bearer.id)
      if (!upload) throw unknownUpload()
      return upload
    }
    stillEntitled(setup(), bearer, clock.now())
    await this.marker.confirm()
    const [before, free] = [uploadIn(writer), await this.#free()]
    if (free < SPARE_BYTES) throw diskFull()
    const isSame = size === undefined || (size <= before.size && before.isStream)
    if (isSame && Math.abs(clock.now() - before.activeAt) < TOUCH_MS) return
    const refusal = await writer.submit(async (tx) => {
      const upload = { ...uploadIn(tx), activeAt: tx.clockTime }
      const erased = await erasedUpload(tx, id)
      if (erased) throw erased
      const more = (size ?? 0) - upload.size
      const { used } = await store.space(0)
      // Mark the upload as active first, so that `makeRoom` does not end it as stalled.
      putUpload(tx, size === undefined ? upload : { ...upload, isStream: true })
      const need = { peer: upload.peer, bytes: more, used, free }
      const noRoom = more > 0 ? makeRoomForFile(tx, need, upload.size + more) : undefined
      if (more > 0 && !noRoom) putUpload(tx, { ...upload, size: upload.size + more, isStream: true })
      return noRoom
    })
    if (refusal) throw refusal
  }

  /** Gives up an upload. If it has ended already, this deletes any part that was stored too late. */
  end(id: string): Promise<void> {
    return this.context.writer.submit(async (tx) => {
      if (await tx.note(noteOfFile(id))) endUploads(tx, (upload) => upload.id === id)
      else deleteParts(tx, id)
    })
  }

  async #free(): Promise<number> {
    return (await this.context.bucket?.free?.()) ?? Number.POSITIVE_INFINITY
  }
}

/** Turns a complete upload into the file of an envelope that is being admitted. Throws `PartsMissing` if there is none. */
export function claimUpload(tx: Transaction, file?: FileState): StoredFile & { size: number } {
  if (!file?.upload || file.lacking.length > 0 || !takeUpload(tx, file.upload.id)) throw new PartsMissing()
  return { ...file.upload, size: file.manifest.size }
}

/** Undefined if the key is not that of this upload. */
export async function storedManifest(bucket: Bucket, upload: StoredFile): Promise<Manifest | undefined> {
  try {
    return JSON.parse(decodeText(await allOf(readPart(bucket, upload, 'manifest'))))
  } catch (error) {
    if (error instanceof Refusal && error.code === 'content-damaged') return undefined
    throw error
  }
}

/** The key follows from the manifest, so a sender that posts its envelope again gets the same key. */
function keyFor({ nonce }: Upload, manifest: Manifest): string {
  return sha256(`${nonce} ${JSON.stringify(manifest)}`)
}
