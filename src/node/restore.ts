// Replaces a stopped gateway's store with a backup, and records the restore in the ledger.

import {
  appendFileSync,
  closeSync,
  existsSync,
  fsyncSync,
  mkdirSync,
  openSync,
  renameSync,
  rmSync,
  writeFileSync,
  writeSync,
} from 'node:fs'
import { dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { systemClock } from '../base/clock.js'
import { ensure } from '../base/collections.js'
import { Refusal } from '../base/refusal.js'
import type { LedgerPosition } from '../evidence/entry.js'
import { filesOf } from '../gateway/commit/files.js'
import { linesFor } from '../gateway/erasure/journal.js'
import { unkept, writeKeepList } from '../gateway/files/keep-lists.js'
import type { Log } from '../gateway/log.js'
import { lastWriteOf } from '../gateway/recovery/loss.js'
import type { Journal, KnownHead } from '../gateway/runtime.js'
import type { Bucket } from '../store/bucket.js'
import { objectsOf } from '../store/bucket.js'
import { type ClusterStore, LEASE_MS } from '../store/cluster.js'
import { entriesNotIn } from '../store/divergence.js'
import { otherGateway, otherShards } from '../store/owner.js'
import { applyBatch } from '../store/sqlite/dump.js'
import type { Store } from '../store/store.js'
import type { Stores } from '../store/stores.js'
import { hasEntry } from '../store/tree.js'
import { readBackup } from './backup.js'
import { openBucket } from './bucket.js'
import { copyIdOfFile } from './copy-id.js'
import { inFile, writeWhole } from './files.js'
import { Folder } from './folder.js'
import { JournalFile } from './journal.js'
import { Sqlite } from './sqlite.js'
import { StoreFiles } from './sqlite-stores.js'
import { quiet, recover } from './stopped-shard.js'
import { openStores } from './stores.js'
import { systemUser } from './system-user.js'
import { withTemporary } from './temporary.js'

/** Errors that keep a store from opening but do not mean that it is damaged. */
const NOT_DAMAGE_CODES = ['store-locked', 'store-moved', 'store-too-new', 'wrong-store', 'shards-changed']

/** What a restore would lose from the current store. */
export interface Loss {
  /** The ledger entries that the backup lacks. */
  entries: number
  /** The files that cannot be read, and so may hold more. */
  unreadable: string[]
}

export interface Restored {
  /** When the backup was made. */
  at?: string
  /** How many erasures the journal lists. The restore has applied all of them again. */
  erasures: number
}

/** Calls `confirmLoss` unless the backup is known to contain everything in the current store. */
export async function restore(
  folder: Folder,
  file: string,
  confirmLoss: (loss: Loss) => Promise<void>,
  log: Log,
): Promise<Restored> {
  const setup = folder.setup()
  const journal = new JournalFile(folder.journalFile, log)
  const { gateway, shards, at } = readBackup(file)
  if (gateway !== setup.id) throw otherGateway(gateway, setup.id)
  if (shards !== setup.config.shards) throw otherShards(shards, setup.config.shards)

  // Holding the files open keeps a gateway from starting during the restore.
  const files = new StoreFiles(folder, setup.config, quiet)
  const staging = new Folder(folder.restoringDir)
  try {
    const present = await openPresent(folder, files, shards)
    const known = await journal.keys()
    await withTemporary(staging.dir, async () => {
      unpack(file, staging, shards)
      const staged = await openStores(staging, { ...setup.config, files: undefined }, systemClock, quiet)
      try {
        const { heads, ...loss } = await compare(folder, present, staged.byShard)
        if (loss.entries > 0 || loss.unreadable.length > 0) await confirmLoss(loss)
        await journal.addMissing((await new JournalFile(stagedJournal(staging), log).read()).lines, known)
        // The journal may have been lost, and then the store that is being replaced has the only record.
        for (const store of loss.entries > 0 ? present.values() : [])
          if (store) await journal.addMissing(linesFor(store), known).catch(unlessDamaged)
        for (const [shard, store] of staged.byShard) {
          const through = await lastEntryOf(store, journal.lastHead(shard), present.get(shard), heads.get(shard))
          // The head file describes the present store until the backup has taken its place.
          await recover(
            { store, shard, setup, journal: withoutHeads(journal) },
            { since: Date.parse(at), through, operator: systemUser() },
          )
        }
        const copyId = setup.config.files && copyIdOfFile(staging.storeFile(0))
        await restoreFiles(staged, openBucket(folder, setup.config), copyId)
      } finally {
        await staged.close()
      }
      files.close()
      for (let shard = 0; shard < shards; shard++) {
        // SQLite would replay the old file's WAL or rollback journal into the new file.
        for (const ending of ['-wal', '-journal']) rmSync(folder.storeFile(shard) + ending, { force: true })
        renameSync(staging.storeFile(shard), folder.storeFile(shard))
        writeWhole(`${folder.storeFile(shard)}.made`, '')
      }
    })
    return { at, erasures: known.size }
  } finally {
    journal.close()
    files.close()
  }
}

/**
 * Puts the backup's parts into the bucket, except those of files that have just been erased again. The store that was
 * backed up may still be using that bucket.
 */
async function restoreFiles({ bucket: staged, byShard }: Stores, bucket: Bucket, copyId?: string): Promise<void> {
  for (const store of byShard.values()) {
    const [copy, { ended }] = [{ storeId: store.id, copyId }, filesOf(await store.snapshot())]
    for (const id of ended) await staged.remove(id)
    await writeKeepList(bucket, copy, await staged.folders(`${store.id}-`), Date.now())
    for (const id of await unkept(bucket, copy, ended, Date.now())) await bucket.remove(id)
  }
  for await (const { name, bytes } of objectsOf(staged, byShard.values())) await bucket.put(name, [bytes])
}

/** Records a restore that was done by other means than this command. */
export async function recordEarlierRestore(folder: Folder, log: Log): Promise<Restored> {
  const setup = folder.setup()
  const stores = await openStores(folder, setup.config, systemClock, log)
  const journal = new JournalFile(folder.journalFile, log)
  try {
    if (stores.cluster) await requireNoReplica(stores.cluster)
    // Read the whole journal first, so that a bad line stops the command before any shard has recorded the restore.
    const { size: erasures } = await journal.keys()
    for (const [shard, store] of stores.byShard) {
      const since = lastWriteOf((await store.snapshot()).shard)
      const through = await lastEntryOf(store, journal.lastHead(shard))
      await recover({ store, shard, setup, journal }, { since, through, operator: systemUser() })
    }
    return { erasures }
  } finally {
    journal.close()
    await stores.close()
  }
}

/**
 * A database that was just restored still lists the replicas that ran when its dump was made. So a replica counts as
 * running only if it sends another heartbeat.
 */
async function requireNoReplica(cluster: ClusterStore): Promise<void> {
  const heard = async (): Promise<string> =>
    JSON.stringify((await cluster.meet()).replicas.map(({ heardAt }) => heardAt))
  const before = await heard()
  if (before !== '[]') await sleep(LEASE_MS / 2)
  if ((await heard()) !== before)
    throw new Refusal(
      'store-locked',
      'A replica is running, and nothing was recorded. Stop all, restore, and then record it.',
    )
}

/** A damaged store must not block its own replacement. An unwritable journal must, or the erasures would be lost. */
function unlessDamaged(error: unknown): void {
  if (error instanceof Refusal && error.code === 'erasure-not-journaled') throw error
}

function withoutHeads(journal: JournalFile): Journal {
  return {
    size: journal.size,
    add: (lines) => journal.add(lines),
    addMissing: (lines) => journal.addMissing(lines),
    read: (offsets) => journal.read(offsets),
    compact: (now) => journal.compact(now),
    lastHead: () => undefined,
    noteHead: quiet,
  }
}

/**
 * The last entry of the history that `restored` replaces, if that is known. `presentHead` is the head of the store that
 * is being replaced. A head file that is a copy shows that the whole folder may be older than that history.
 */
async function lastEntryOf(
  restored: Store,
  noted?: KnownHead,
  present?: Store,
  presentHead?: LedgerPosition,
): Promise<LedgerPosition | undefined> {
  const has = async (store: Store, entry: LedgerPosition): Promise<boolean> =>
    hasEntry(store, (await store.snapshot()).shard, entry)
  const isPresentLater = present && presentHead && (!noted || (await has(present, noted)))
  const last = isPresentLater ? presentHead : noted
  if (!last || noted?.isCopy) return undefined
  if (!(await has(restored, last))) return last
  // If the old history ended where the restored store ends, nothing is lost. If the restored store goes further, the
  // end of the old history is not known.
  return last.hash === (await restored.snapshot()).shard.head.hash ? last : undefined
}

function stagedJournal(staging: Folder): string {
  return join(staging.dir, 'erased.jsonl')
}

/** Opens each shard that has a file, independently of the others. A shard that is too damaged to open is undefined. */
async function openPresent(folder: Folder, files: StoreFiles, shards: number): Promise<Map<number, Store | undefined>> {
  const present = new Map<number, Store | undefined>()
  for (let shard = 0; shard < shards; shard++) {
    if (!existsSync(folder.storeFile(shard))) continue
    const store = await files.openShard(shard, systemClock).catch((error: unknown) => {
      if (error instanceof Refusal && NOT_DAMAGE_CODES.includes(error.code)) throw error
      return undefined
    })
    present.set(shard, store)
  }
  return present
}

async function compare(
  folder: Folder,
  present: Map<number, Store | undefined>,
  backup: Map<number, Store>,
): Promise<Loss & { heads: Map<number, LedgerPosition> }> {
  const loss = { entries: 0, unreadable: [] as string[], heads: new Map<number, LedgerPosition>() }
  for (const [shard, store] of present) {
    const entries = await (store && entriesNotIn(backup.get(shard) as Store, store).catch(() => undefined))
    if (!store || entries === undefined) loss.unreadable.push(folder.storeFile(shard))
    else loss.heads.set(shard, (await store.snapshot()).shard.head)
    loss.entries += entries ?? 0
  }
  return loss
}

function unpack(file: string, staging: Folder, shards: number): void {
  const descriptors = inFile(staging.dir, () => {
    rmSync(staging.dir, { recursive: true, force: true })
    mkdirSync(staging.dataDir, { recursive: true, mode: 0o700 })
    return Array.from({ length: shards }, (_, shard) => openSync(staging.storeFile(shard), 'w', 0o600))
  })
  const databases = new Map<number, Sqlite>()
  const begin = (shard: number): Sqlite => {
    const database = new Sqlite(staging.storeFile(shard), 'copy')
    database.run('BEGIN')
    return database
  }
  try {
    readBackup(file, {
      batch(shard, batch) {
        const database = ensure(databases, shard, () => begin(shard))
        applyBatch(database, batch)
      },
      pages(shard, offset, bytes) {
        for (let done = 0; done < bytes.length; )
          done += writeSync(descriptors[shard] as number, bytes, done, bytes.length - done, offset + done)
      },
      object({ name, bytes }) {
        mkdirSync(dirname(join(staging.filesDir, name)), { recursive: true, mode: 0o700 })
        writeFileSync(join(staging.filesDir, name), bytes, { mode: 0o600 })
      },
      journal: (bytes) => appendFileSync(stagedJournal(staging), bytes),
    })
    for (const descriptor of descriptors) fsyncSync(descriptor)
  } finally {
    // Closing a database commits it.
    for (const database of databases.values()) database.close()
    for (const descriptor of descriptors) closeSync(descriptor)
  }
}
