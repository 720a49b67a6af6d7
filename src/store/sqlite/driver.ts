import type { Sql } from '../../base/sql.js'
import type { Space } from '../store.js'
import type { StoreKey } from '../store-key.js'

/** SQLite as a runtime supplies it: a file on Node, and an object's storage on Workers. */
export interface Driver extends Sql {
  /** The bytes that the store may keep in memory. */
  cacheBytes: number
  /** How many lookup keys of one range may wait in memory before they are written. See keys.ts. */
  keysInMemory: number
  /** The key that encrypts content, on runtimes where deleting a row does not destroy it. */
  key?: StoreKey
  space(moreBytes: number): Space
  /** Removes deleted content from the write-ahead log, where the runtime can reach it. */
  scrub(): void
}

/** Drivers return a blob as either of these types. */
export type Blob = ArrayBuffer | Uint8Array

export function bytesOf(blob: Blob): Buffer {
  return blob instanceof Uint8Array ? Buffer.from(blob.buffer, blob.byteOffset, blob.length) : Buffer.from(blob)
}
