// Erasing what the store has lost track of: an erasure that it has forgotten, or an envelope that it has forgotten.

import type { ErasedLine } from '../../store/cluster.js'
import { type BarredRecord, isAccepted, REPEAT_WINDOW_MS, UNKNOWN_LIFE_MS } from '../../store/records.js'
import { lastRestoreOf } from '../../store/state.js'
import type { Transaction } from '../commit/transaction.js'
import { envelopesWith, isLost } from './asked.js'
import { type Asker, bar, type Erased, erase } from './erase.js'
import { possibleRecipients, UNKNOWN_TOPIC } from './forgotten.js'

/** An envelope that the store has no record of, as far as it is known from elsewhere. */
export type LostEnvelope = Pick<ErasedLine, 'digest' | 'message_id' | 'topic' | 'origin' | 'expires_at'>

/** Repeats an erasure from a history that the store has lost. The draft must have looked the digest up. */
export async function eraseAgain(tx: Transaction, line: ErasedLine, relearned_from?: string): Promise<void> {
  const { digest, origin, by = tx.setup.id, request, passed_to } = line
  const asker: Asker = { by, request, again: true, relearned_from }
  const held = envelopesWith(tx, digest, origin)
  for (const record of held) await erase(tx, record, asker, passed_to)
  if (held.length > 0 || line.expires_at <= tx.clockTime - REPEAT_WINDOW_MS) return
  if (!tx.withDigest(digest).some((record) => isLost(record, origin))) await barLost(tx, line, asker, passed_to)
  // The publisher may have tried again since the restore, and an unsigned envelope then has a new digest.
  await tx.lookUp([{ messageIds: [line.message_id] }])
  const restore = lastRestoreOf(tx.shard)?.first ?? Number.POSITIVE_INFINITY
  for (const retry of tx.withMessageId(line.message_id).filter(isAccepted))
    if (retry.origin === origin && retry.id > restore && !retry.erasure)
      await erase(tx, retry, { by: request ? tx.setup.id : by, again: true, relearned_from })
}

/**
 * Erases an envelope of this gateway's own that the store has forgotten, wherever it may have gone. `known` is what a
 * partner has said of it. The draft must have looked the digest up.
 */
export async function withdraw(
  tx: Transaction,
  digest: string,
  known?: LostEnvelope,
  publisher?: string,
): Promise<Erased> {
  const unknown = { message_id: digest, topic: UNKNOWN_TOPIC, expires_at: tx.now + UNKNOWN_LIFE_MS }
  const envelope = known ?? { digest, origin: publisher, ...unknown }
  const { origin, topic } = envelope
  const done = { digest, cancelled: [], forgotten: true as const }
  const earlier = withdrawalsOf(tx, envelope).find((record) => !known || record.topic !== UNKNOWN_TOPIC)
  if (earlier?.erasure)
    return { ...done, already: true, passed_to: [...earlier.erasure.gateways, ...earlier.erasure.hubs] }

  const all = await possibleRecipients(tx, { from: publisher ? [publisher] : undefined, origin, topic })
  // A gateway checks the origin before it erases. A hub may not, so it is not told on a publisher's word alone.
  const isUnverified = publisher !== undefined && !known
  const passed_to = isUnverified ? all.filter((peer) => tx.setup.peers.get(peer)?.gateway) : all
  await barLost(tx, envelope, { by: publisher ?? tx.setup.id }, passed_to)
  return { ...done, already: false, passed_to }
}

/**
 * A partner has said what an envelope is. If it has been withdrawn by its digest alone, hubs can now be told, and its
 * publisher's retry can be refused.
 */
export async function completeWithdrawal(tx: Transaction, known: LostEnvelope): Promise<void> {
  const early = tx.withDigest(known.digest).find((each) => isLost(each, known.origin) && each.topic === UNKNOWN_TOPIC)
  const by = early?.erasure?.by
  if (by) await withdraw(tx, known.digest, known, by === tx.setup.id ? undefined : by)
}

function withdrawalsOf(tx: Transaction, { digest, origin }: LostEnvelope): BarredRecord[] {
  const lost = tx.withDigest(digest).filter((record) => isLost(record))
  return lost.filter((record) => record.lost?.origin === origin)
}

async function barLost(tx: Transaction, envelope: LostEnvelope, asker: Asker, passedTo: string[]): Promise<void> {
  const { digest, message_id: messageId, topic, origin, expires_at: expiresAt } = envelope
  const isUnverified = (topic === UNKNOWN_TOPIC && origin !== undefined) || undefined
  await bar(tx, { digest, messageId, topic, lost: { origin, expiresAt, isUnverified } }, asker, passedTo)
}
