// What every part of a shard is given. A part that needs more, such as the outbox, says so in its own constructor.

import type { Setup } from '../config/setup.js'
import type { Store } from '../store/store.js'
import type { Cluster } from './cluster.js'
import type { Writer } from './commit/writer.js'
import type { Documents } from './documents/documents.js'
import type { Health } from './health.js'
import type { Runtime } from './runtime.js'
import type { TrustedTime } from './time.js'

export interface ShardContext extends Runtime {
  /** The shard's number. */
  index: number
  /** Only `writer` commits to the store. */
  store: Store
  writer: Writer
  time: TrustedTime
  health: Health
  cluster: Cluster
  /** Shared by the shards of one host. */
  documents: Documents
  setup(): Setup
  retentionMs(): number
  /** Reports that there may be something new to send, or that something has become due. */
  changed(): void
}
