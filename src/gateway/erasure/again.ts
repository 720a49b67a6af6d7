// Erasure after a restore: repeats an erasure that the store has lost, or erases an envelope whose record it has lost.

import type { ErasedLine } from '../../store/cluster.js'
import { type BarredRecord, isAccepted, REPEAT_WINDOW_MS, UNKNOWN_LIFE_MS } from '../../store/records.js'
import { lastRestoreOf } from '../../store/state.js'
import type { Transaction } from '../commit/transaction.js'
import { type EraseQuery, envelopesWith, isLost, requesterOf } from './asked.js'
import { bar, type Erased, erase, type Requester } from './erase.js'
import { possibleRecipients, UNKNOWN_TOPIC } from './forgotten.js'

/** What the journal or a partner knows of an envelope that the store has no record of. */
export type LostEnvelope = Pick<ErasedLine, 'digest' | 'message_id' | 'topic' | 'origin' | 'expires_at'>

/** Repeats an erasure from a history that the store has lost. The transaction must have looked up the digest. */
export async function eraseAgain(tx: Transaction, line: ErasedLine, relearned_from?: string): Promise<void> {
  const { digest, origin, by = tx.setup.id, operator, request, subject_request, passed_to } = line
  const requester: Requester = { by, operator, request, subject_request, again: true, relearned_from }
  const held = envelopesWith(tx, digest, origin)
  for (const record of held) await erase(tx, record, requester, passed_to)
  if (held.length > 0 || line.expires_at <= tx.clockTime - REPEAT_WINDOW_MS) return
  if (!tx.withDigest(digest).some((record) => isLost(record, origin))) await barLost(tx, line, requester, passed_to)
  // The publisher may have retried since the restore, and the retry of an unsigned envelope has a new digest.
  await tx.lookUp([{ messageIds: [line.message_id] }])
  const restore = lastRestoreOf(tx.shard)?.first ?? Number.POSITIVE_INFINITY
  for (const retry of tx.withMessageId(line.message_id).filter(isAccepted))
    if (retry.origin === origin && retry.id > restore && !retry.erasure)
      await erase(tx, retry, { ...requester, by: request ? tx.setup.id : by, request: undefined })
}

/**
 * Erases an envelope that this gateway sent and whose record the store has lost, at every peer that may have it.
 * `known` is a partner's description of the envelope. The transaction must have looked up the digest.
 */
export async function withdraw(tx: Transaction, query: EraseQuery, known?: LostEnvelope): Promise<Erased> {
  const { digest, publisher } = query
  const envelope = known ?? unknownEnvelope(tx, digest, publisher)
  const { origin, topic } = envelope
  const done = { digest, cancelled: [], forgotten: true as const }
  const earlier = withdrawalsOf(tx, envelope).find((record) => !known || record.topic !== UNKNOWN_TOPIC)
  if (earlier?.erasure)
    return { ...done, already: true, passed_to: [...earlier.erasure.gateways, ...earlier.erasure.hubs] }

  // If the publisher's claim is unverified, each notice names it as the origin, and the recipient checks that.
  const passed_to = await possibleRecipients(tx, { from: publisher ? [publisher] : undefined, origin, topic })
  await barLost(tx, envelope, requesterOf(tx, query), passed_to)
  return { ...done, already: false, passed_to }
}

/** Makes a shard refuse an envelope that another shard has withdrawn by its digest alone. It notifies nobody. */
export async function keepOut(tx: Transaction, query: EraseQuery): Promise<void> {
  const envelope = unknownEnvelope(tx, query.digest, query.publisher)
  if (withdrawalsOf(tx, envelope).length === 0) await barLost(tx, envelope, requesterOf(tx, query))
}

/**
 * Runs in a forgotten envelope's own shard when a partner has described it. If the envelope was withdrawn by its digest
 * alone, the gateway can now give hubs its message id, and refuse the publisher's retry.
 */
export async function completeWithdrawal(tx: Transaction, known: LostEnvelope): Promise<void> {
  const early = tx.withDigest(known.digest).find((each) => isLost(each, known.origin) && each.topic === UNKNOWN_TOPIC)
  if (!early?.erasure) return
  const { by, operator } = early.erasure
  await withdraw(tx, { digest: known.digest, publisher: by === tx.setup.id ? undefined : by, operator }, known)
}

function unknownEnvelope({ now }: Transaction, digest: string, origin?: string): LostEnvelope {
  return { digest, origin, message_id: digest, topic: UNKNOWN_TOPIC, expires_at: now + UNKNOWN_LIFE_MS }
}

function withdrawalsOf(tx: Transaction, { digest, origin }: LostEnvelope): BarredRecord[] {
  const lost = tx.withDigest(digest).filter((record) => isLost(record))
  return lost.filter((record) => record.lost?.origin === origin)
}

async function barLost(
  tx: Transaction,
  envelope: LostEnvelope,
  requester: Requester,
  passedTo?: string[],
): Promise<void> {
  const { digest, message_id: messageId, topic, origin, expires_at: expiresAt } = envelope
  const isUnverified = (topic === UNKNOWN_TOPIC && origin !== undefined) || undefined
  await bar(tx, { digest, messageId, topic, lost: { origin, expiresAt, isUnverified } }, requester, passedTo)
}
