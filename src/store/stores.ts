import type { Bucket } from './bucket.js'
import type { ClusterStore, JournalLine } from './cluster.js'
import type { Store } from './store.js'

/** All of a gateway's stores, as one process has opened them. */
export interface Stores {
  byShard: Map<number, Store>
  bucket: Bucket
  /** Only on PostgreSQL. */
  cluster?: ClusterStore
  /**
   * Only on SQLite files: `tend` maintains the disk reserve, and `backup` copies the stores with the erasure journal.
   */
  tend?(): void
  backup?(journal: { read(): Promise<{ lines: AsyncIterable<JournalLine> }> }): AsyncGenerator<Uint8Array>
  close(): void | Promise<void>
}
