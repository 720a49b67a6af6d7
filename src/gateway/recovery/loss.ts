// Detects that the store has lost history, and records the loss in the ledger.

import { isoTime, SKEW_MS } from '../../base/time.js'
import { type Checkpoint, lastIn } from '../../evidence/checkpoint.js'
import type { LedgerPosition } from '../../evidence/entry.js'
import type { Operator } from '../../evidence/operator.js'
import { entryAt } from '../../store/entries.js'
import { lastRestoreOf, type ShardState } from '../../store/state.js'
import type { StoreReader } from '../../store/store.js'
import { hasEntry, Prover } from '../../store/tree.js'
import { failOpenRequests } from '../calls/restored.js'
import type { Transaction } from '../commit/transaction.js'
import type { KnownHead } from '../runtime.js'

/** What is known of a loss. */
export interface Loss {
  /** The store has everything from before this time. */
  since: number
  /** The last entry of the lost history. It is the store's own head if nothing is known to be lost. */
  through?: Pick<LedgerPosition, 'seq' | 'hash'> & { at?: number }
  /** A checkpoint of the lost history that a partner has shown. */
  checkpoint?: string
  /** Who ran the `restore` command. Absent if the gateway found the loss itself. */
  operator?: Operator
}

/** Must come first in its commit, because the `restored` entry begins a new Merkle tree. */
export async function recordRestore(tx: Transaction, { since, through, checkpoint, operator }: Loss): Promise<void> {
  const { shard } = tx
  // The entry explains only what is dated before it, and the clock may have been set back a little since.
  tx.now = Math.max(tx.now, Math.min(through?.at ?? 0, tx.clockTime + SKEW_MS))
  const peers = tx.knownPeers
  const wasRecovering = peers.some((peer) => tx.peer(peer).isAwaited)
  if (through?.hash !== shard.head.hash) shard.mayLackSubjects = true
  const { seq } = tx.append('restored', {
    backup_at: isoTime(Math.min(since, tx.now)),
    kept_through: shard.head.seq,
    lost: through && { through_seq: through.seq, through_hash: through.hash },
    checkpoint,
    operator,
  })
  shard.restoredAt = tx.now
  shard.lostSince = { ...shard.lostSince, [seq]: since }
  shard.recovery = { since: Math.min(since, wasRecovering ? (shard.recovery?.since ?? 0) : since), lost: through?.hash }
  shard.runs = undefined
  for (const id of peers) {
    const isAwaited = tx.setup.peers.get(id)?.gateway || undefined
    const { tail, hadNoSubjects } = tx.peer(id)
    if (isAwaited || tail > 0) Object.assign(tx.editPeer(id), { isAwaited, answer: undefined, restoredThrough: tail })
    if (hadNoSubjects) tx.editPeer(id).hadNoSubjects = undefined
  }
  await failOpenRequests(tx)
}

/** When the store was last written. For a new store that is the epoch. */
export function lastWriteOf({ aliveAt = 0, head }: ShardState): number {
  return Math.max(aliveAt, head.at)
}

/**
 * Detects a loss from a head that the ledger once had. There is none if the ledger still has that head, or records a
 * restore that accounts for it.
 */
export async function lossShownByHead(
  store: StoreReader,
  state: ShardState,
  known: KnownHead,
): Promise<Loss | undefined> {
  const isKept = state.version >= known.version && (await hasEntry(store, state, known))
  if (isKept || isAccountedFor(state, known)) return undefined
  return { since: await lastKeptTime(store, state, known), through: known.isCopy ? undefined : known }
}

export function isAccountedFor(state: ShardState, { hash, at, tree }: KnownHead): boolean {
  const restore = lastRestoreOf(state)
  if (!restore || restore.seed === tree) return false
  return state.recovery?.lost === hash || (state.restoredAt ?? 0) >= at
}

/**
 * Detects a loss from one of this gateway's own checkpoints of the current tree. `cosignedSize` is how much of that
 * tree the store knows the same witness to have cosigned. Both histories share at least that much.
 */
export async function lossShownInTree(
  store: StoreReader,
  state: ShardState,
  shown: Checkpoint,
  cosignedSize: number,
): Promise<Pick<Loss, 'since'> | undefined> {
  const tree = state.trees.at(-1)
  if (!tree || (shown.size <= tree.size && (await new Prover(store, tree).at(shown.size)).root === shown.root))
    return undefined
  const shared = await entryAt(store, state, lastIn({ first: tree.first, size: Math.max(cosignedSize, 1) }))
  return { since: shared ? Date.parse(shared.at) : 0 }
}

/**
 * The time up to which the store is complete. If the store was written after the lost head, the two histories may have
 * diverged anywhere, so this searches for the last entry that is older than that head.
 */
async function lastKeptTime(store: StoreReader, state: ShardState, known: KnownHead): Promise<number> {
  if (lastWriteOf(state) <= known.at) return lastWriteOf(state)
  let [kept, later] = [state.floor.seq, Math.min(state.head.seq, known.seq) + 1]
  let time = 0
  while (kept + 1 < later) {
    const middle = Math.floor((kept + later) / 2)
    const at = Date.parse((await entryAt(store, state, middle))?.at ?? '')
    if (at < known.at) [kept, time] = [middle, at]
    else later = middle
  }
  return time
}
