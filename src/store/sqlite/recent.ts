// A small commit would rewrite a row in each of seven tables. It is stored as one row here instead, and the tables keep
// its changes in memory. They write the changes of many commits together, and the rows here are then reused.
import { crc32 } from 'node:zlib'
import type { Sql } from '../../base/sql.js'
import type { StoredItem } from '../feeds.js'
import type { DecisionRecord } from '../records.js'
import { NEW_SHARD, type PeerState, type ShardState } from '../state.js'
import type { Changes } from '../store.js'
import { type Blob, bytesOf } from './driver.js'
import { damagedBookkeeping, readFact } from './facts.js'
import { readSchema } from './schema.js'

/** How much may wait to be written to the tables, which is also how much a start has to read. */
const MOST = { commits: 64, bytes: 524_288 }

/** A commit with more entries, records and items than this is quicker to write to the tables at once. */
const SMALL = 64

/** SQLite overwrites a row in place if its length stays the same, so rows are padded to a multiple of this length. */
const PADDED_BYTES = 4000

const CHECKSUM_BYTES = 4

/** The part of a commit that the tables can keep in memory. It has no content. */
export interface Deferred extends Pick<Changes, 'shard' | 'lines' | 'hashes'> {
  peers: [id: string, state: PeerState][]
  records: DecisionRecord[]
  items: StoredItem[]
}

export class RecentCommits {
  #count = 0
  #bytes = 0

  constructor(private readonly sql: Sql) {}

  /** Whether the tables have every commit. */
  get isEmpty(): boolean {
    return this.#count === 0
  }

  /** Reads the commits that follow this version, oldest first. Call it once, before `add`. */
  read(version: number): Deferred[] {
    const commits: Deferred[] = []
    for (const row of this.sql.all<{ changes: Blob }>('SELECT changes FROM recent_commits ORDER BY slot')) {
      const commit = decode(bytesOf(row.changes))
      // This row and those after it are left over from commits that the tables already have.
      if (commit.shard.version <= version) break
      if (commit.shard.version !== version + ++this.#count) throw damagedBookkeeping()
      this.#bytes += row.changes.byteLength
      commits.push(commit)
    }
    return commits
  }

  /** Stores a commit. Returns false, and stores nothing, if the commit must be written to the tables instead. */
  add(commit: Deferred): boolean {
    const { lines, records, items } = commit
    if (this.#count === MOST.commits || lines.length + records.length + items.length > SMALL) return false
    // These members are erased with the content, and an old row here would keep them.
    if (records.some((record) => record.status === 'accepted' && (record.addressee ?? record.readers))) return false
    const row = encode(commit)
    if (this.#bytes + row.length > MOST.bytes) return false
    this.sql.run(
      'INSERT INTO recent_commits VALUES (?1, ?2) ON CONFLICT DO UPDATE SET changes = ?2',
      this.#count++,
      row,
    )
    this.#bytes += row.length
    return true
  }

  /** Call when the tables have every commit. Deleting a row costs as much as writing one, so the rows stay. */
  restart(): void {
    this.#count = this.#bytes = 0
  }

  /** Deletes the old rows. The tables must have every commit. */
  clear(): void {
    this.sql.run('DELETE FROM recent_commits WHERE slot >= 0')
  }
}

/** The shard's state as of the last commit. The store may not have been upgraded yet. */
export function latestShard(sql: Sql): ShardState {
  const written = readFact<ShardState>(sql, 'shard') ?? NEW_SHARD
  if (!readSchema(sql).some(({ name }) => name === 'recent_commits')) return written
  return new RecentCommits(sql).read(written.version).at(-1)?.shard ?? written
}

/** A checksum, the ledger's lines as they are, and a last line of JSON with the rest. */
function encode({ lines, shard, hashes, peers, records, items }: Deferred): Buffer {
  const text = [...lines, JSON.stringify({ shard, hashes, peers, records, items })].join('\n')
  const row = Buffer.allocUnsafe(Math.ceil((CHECKSUM_BYTES + Buffer.byteLength(text)) / PADDED_BYTES) * PADDED_BYTES)
  row.fill(0x20, CHECKSUM_BYTES + row.write(text, CHECKSUM_BYTES))
  row.writeUInt32BE(crc32(row.subarray(CHECKSUM_BYTES)))
  return row
}

function decode(row: Buffer): Deferred {
  const body = row.subarray(CHECKSUM_BYTES)
  if (body.length === 0 || row.readUInt32BE() !== crc32(body)) throw damagedBookkeeping()
  const lines = body.toString().split('\n')
  return Object.assign(JSON.parse(lines.pop() as string), { lines })
}
