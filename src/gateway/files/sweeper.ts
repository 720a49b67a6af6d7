// Deletes the parts of files that have been erased, and of uploads that have been given up.

import { inLanes } from '../../base/bytes.js'
import { inRuns } from '../../base/collections.js'
import { reasonOf } from '../../base/refusal.js'
import type { Upload } from '../../store/state.js'
import { endUploads, filesOf, noteOfFile, reviseFiles } from '../commit/files.js'
import type { ShardContext } from '../context.js'
import type { Outcome, Sender } from '../delivery/scheduler.js'
import { ITEMS_PER_STEP } from '../runtime.js'
import { type StoreCopy, unkept, writeKeepList } from './keep-lists.js'
import { type Marker, requireBucket } from './marker.js'
import { isStalled, makeRoom, STALL_MS, uploadsToEvict } from './room.js'

/** How long an idle upload is kept, so that its sender can resume it. */
const RESUMABLE_MS = 3_600_000

/**
 * How often the whole bucket is compared with the store, and the keep list is renewed. A crash, a restore or another
 * copy's keep list can leave parts that no record names.
 */
const SEARCH_MS = 3_600_000

type Task = 'sweep' | 'room' | 'search'

export class Sweeper implements Sender<Task> {
  readonly type = 'upkeep'
  /** The copy that this process last searched as. A copy with a new id has no keep list yet. */
  #searchedAs?: StoreCopy

  constructor(
    private readonly context: ShardContext,
    private readonly marker: Marker,
  ) {}

  get dueIn(): number {
    const times = filesOf(this.context.writer).uploads.flatMap((upload) => [endOf(upload), upload.activeAt + STALL_MS])
    return Math.min(...times.map((at) => at - this.context.clock.now()).filter((ms) => ms > 0))
  }

  *keys(): Iterable<Task> {
    const { bucket, writer, clock, cluster, time, hibernates } = this.context
    if (!bucket || cluster.trouble || time.doubt) return
    const { ended, uploads, searchedAt = 0 } = filesOf(writer)
    if (cluster.leads && (ended.length > 0 || uploads.some((upload) => endOf(upload) <= clock.now()))) yield 'sweep'
    else if (cluster.leads && uploads.some((upload) => isStalled(upload, clock.now()))) yield 'room'
    const isDue = cluster.leads && writer.shard.files && Math.abs(clock.now() - searchedAt) > SEARCH_MS
    const hasSearched = this.#searchedAs && this.#searchedAs.copyId === this.context.copyId?.()
    // A search begins by confirming the marker, so the gateway notices by itself when its files are back.
    if (isDue || this.marker.problem || !(hibernates || hasSearched)) yield 'search'
  }

  async send(key: Task): Promise<Outcome> {
    try {
      await (key === 'sweep' ? this.#sweep() : key === 'room' ? this.#makeRoom() : this.#search())
      return key === 'room' ? 'idle' : 'done'
    } catch (error) {
      this.context.log('error', 'sweep-failed', { error: reasonOf(error) })
      return 'retry'
    }
  }

  async #sweep(): Promise<void> {
    const { writer, clock } = this.context
    await writer.submit((tx) => endUploads(tx, (upload) => endOf(upload) <= tx.clockTime))
    const { ended } = filesOf(writer)
    if (ended.length === 0) return
    const bucket = requireBucket(this.context)
    // A later search finds the folders that another copy still keeps.
    await inLanes(await unkept(bucket, this.#copy, ended, clock.now()), 8, (id) => bucket.remove(id))
    // An id is listed again if a part has arrived for it meanwhile, so each entry is removed only once.
    const done = new Set(ended)
    await writer.submit((tx) => reviseFiles(tx, { ended: filesOf(tx).ended.filter((id) => !done.delete(id)) }))
  }

  /** Ends stalled uploads where a limit is reached or the disk is full, so that they keep out no envelope and no part. */
  async #makeRoom(): Promise<void> {
    const { writer, store, bucket, setup, clock } = this.context
    const room = {
      bytes: 0,
      used: (await store.space(0)).used,
      free: (await bucket?.free?.()) ?? Number.POSITIVE_INFINITY,
    }
    const state = { shard: writer.shard, peer: (id: string) => writer.peer(id), setup: setup(), clockTime: clock.now() }
    const { peer } =
      filesOf(writer).uploads.find(({ peer }) => uploadsToEvict(state, { ...room, peer }).length > 0) ?? {}
    if (peer) await writer.submit((tx) => makeRoom(tx, { ...room, peer }))
  }

  /** A folder is made only after its note has been committed, so a folder without a note is never a new one. */
  async #search(): Promise<void> {
    const { writer, store, clock } = this.context
    const [bucket, copy] = [requireBucket(this.context), this.#copy]
    // The first search follows a start, so a wrong `files` setting is reported before any peer runs into it.
    if (filesOf(writer).bytes > 0) await this.marker.confirm()
    const [needed, strays]: [string[], string[]] = [[], []]
    for (const ids of inRuns(await bucket.folders(`${store.id}-`), ITEMS_PER_STEP, () => 1)) {
      const notes = await writer.submit((tx) => Promise.all(ids.map((id) => tx.note(noteOfFile(id)))))
      for (const [index, id] of ids.entries()) (notes[index] ? needed : strays).push(id)
    }
    await writeKeepList(bucket, copy, needed, clock.now())
    for (const id of await unkept(bucket, copy, strays, clock.now())) await bucket.remove(id)
    if (writer.shard.files || copy.copyId) await writer.submit((tx) => reviseFiles(tx, { searchedAt: tx.clockTime }))
    this.#searchedAs = copy
  }

  get #copy(): StoreCopy {
    return { storeId: this.context.store.id, copyId: this.context.copyId?.() }
  }
}

function endOf({ activeAt, expiresAt, isStream }: Upload): number {
  return isStream ? activeAt + 2 * STALL_MS : Math.min(activeAt + RESUMABLE_MS, expiresAt)
}
