// What a runtime supplies, and what the parts of a shard share.
import type { CheckSignatures } from '../chain/verify.js'
import type { Dial } from '../client/network.js'
import type { Store } from '../store/store.js'
import type { Outlet } from './delivery/courier.js'
import type { Links } from './delivery/links.js'
import type { Gateway } from './gateway.js'
import type { Peer, Setup } from './setup.js'

/** Fields are identities, codes and counts. A payload or a secret never goes here. */
export type Log = (level: 'info' | 'warn' | 'error', event: string, fields?: Record<string, unknown>) => void

export interface Runtime {
  log: Log
  /** Runs `step` once other ready work has had its turn. */
  defer(step: () => void): void
  /** Calls the shard's `tick` at this time or sooner. */
  wakeAt(time: number): void
  /** The bytes that all sockets together may hold, and as much again for calls that are being read or sent. */
  memoryBudget: number
  dial: Dial
  /** The whole gateway, for envelopes that a link brings in and that may belong to any shard. */
  gateway(): Gateway
  natsOutlet?(peer: Peer): Outlet
  /** On another core, if there is one. */
  checkSignatures?: CheckSignatures
}

export interface Core {
  setup: Setup
  readonly shard: number
  readonly store: Store
  readonly links: Links
  readonly runtime: Runtime
}

/** How much of a long job is done between two breaths. */
export const ROWS_PER_STEP = 500

/** Lets other work run in the middle of a long job. */
export function breathe({ runtime }: Core): Promise<void> {
  return new Promise((resolve) => runtime.defer(resolve))
}

export function logLine(...[level, event, fields]: Parameters<Log>): string {
  return JSON.stringify({ time: new Date().toISOString(), level, event, ...fields })
}
