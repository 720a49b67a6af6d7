// Keeps count of a shard's files and uploads. Each has a folder in the bucket, and a note in the store for as long as that
// folder is needed.
import type { About, EnvelopeRecord } from '../../store/records.js'
import type { FilesState, ShardState, Upload } from '../../store/state.js'
import type { Transaction } from './transaction.js'

const NO_FILES: FilesState = { bytes: 0, uploads: [], ended: [] }

export function filesOf({ shard }: { shard: ShardState }): FilesState {
  return shard.files ?? NO_FILES
}

export function reviseFiles(tx: Transaction, change: Partial<FilesState>): void {
  tx.change().shard.files = { ...filesOf(tx), ...change }
}

/** Call this after a discard or an erasure. A damaged file is no longer reported once no delivery of it waits. */
export function forgetDamage(tx: Transaction, record: EnvelopeRecord | undefined): void {
  const { damaged } = filesOf(tx)
  if (!record?.file || !damaged?.some(({ digest }) => digest === record.digest)) return
  const { queued, parked } = tx.edit(record)
  if (queued + parked === 0) reviseFiles(tx, { damaged: damaged.filter(({ digest }) => digest !== record.digest) })
}

/** A file's note. It says whom an upload is about, or that this person has been erased meanwhile. */
export type FileNote = true | About | 'erased'

export function noteOfFile(id: string): string {
  return `file ${id}`
}

/** Adds an upload, or replaces the one with its id. */
export function putUpload(tx: Transaction, upload: Upload, note: FileNote = true): void {
  const known = takeUpload(tx, upload.id)
  reviseFiles(tx, { uploads: [...filesOf(tx).uploads, upload] })
  chargeFile(tx, upload.peer, upload.size)
  if (!known) tx.change().notes.set(noteOfFile(upload.id), note)
}

/** Removes an upload from the list and from the counts, and leaves its parts in the bucket. */
export function takeUpload(tx: Transaction, id: string): Upload | undefined {
  const { uploads } = filesOf(tx)
  const upload = uploads.find((each) => each.id === id)
  if (!upload) return undefined
  reviseFiles(tx, { uploads: uploads.filter((each) => each !== upload) })
  chargeFile(tx, upload.peer, -upload.size)
  return upload
}

export function endUploads(tx: Transaction, isChosen: (upload: Upload) => boolean): void {
  for (const { id } of filesOf(tx).uploads.filter(isChosen)) {
    takeUpload(tx, id)
    deleteParts(tx, id)
  }
}

/** Counts bytes towards the limits of the store and of the peer that sent them. */
export function chargeFile(tx: Transaction, peer: string, bytes: number): void {
  reviseFiles(tx, { bytes: filesOf(tx).bytes + bytes })
  tx.editPeer(peer).storedBytes += bytes
}

/** Has the sweeper delete the file's folder once this commit is durable. */
export function deleteParts(tx: Transaction, id: string): void {
  reviseFiles(tx, { ended: [...filesOf(tx).ended, id] })
  tx.change().notes.set(noteOfFile(id), undefined)
}
