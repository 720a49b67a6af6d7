// The two ways to act on a request to erase: erase an envelope that the store has, or bar one that it does not have.

import { hasDeliveryLink } from '../../config/setup.js'
import type { EntryOf } from '../../evidence/entry.js'
import { type BarredRecord, type EnvelopeRecord, type Erasure, type FeedItem, originOf } from '../../store/records.js'
import { failErased } from '../commit/call-state.js'
import { endUploads, forgetDamage } from '../commit/files.js'
import type { Transaction } from '../commit/transaction.js'
import { workOf } from '../commit/work-items.js'
import { subscriptionsOf } from '../consumers/consumers.js'
import { mayHaveBeenSent } from '../consumers/ranges.js'
import { eraseContent } from './content.js'
import { mayHaveLostDeliveries, possibleRecipients, subscriptionsOn } from './forgotten.js'
import { addNotice, erasureIn } from './notices.js'
import { stillHolding } from './status.js'

/** Who requested an erasure, as the ledger records it. */
export type Requester = Pick<
  EntryOf<'erasure-asked'>,
  'by' | 'operator' | 'request' | 'again' | 'relearned_from' | 'subject_request'
>

/** What an erasure did here. */
export interface Erased {
  digest: string
  /** Whether it had been erased on request before. */
  already: boolean
  /** The peers whose delivery was cancelled, and the peers that are sent a notice of the erasure. */
  cancelled: string[]
  passed_to: string[]
  /** The holders before this gateway. An erasure travels only forwards, so they keep their copies. */
  still_held_by?: string[]
  /** The store has no record of the envelope, and may have lost one in a restore. */
  forgotten?: true
}

/** `alsoTo` lists peers that are known to have received the envelope, even if the store does not show it. */
export async function erase(
  tx: Transaction,
  record: EnvelopeRecord,
  requester: Requester,
  alsoTo: string[] = [],
): Promise<Erased> {
  const { digest, origin, topic, erasure: before } = record
  if (before) {
    keepRequest(tx, record, requester)
    const passed_to = [...before.gateways, ...before.hubs]
    return {
      digest,
      already: true,
      cancelled: [],
      passed_to,
      still_held_by: stillHolding(tx.setup, record, erasureIn(tx, record)),
    }
  }
  await failErased(tx, record)
  const items = await tx.itemsOf([record.id])
  const unsure = mayHaveLostDeliveries(tx, record)
  const recipients: string[] = []
  for (const item of items) if (unsure || (await mayHave(tx, item, record))) recipients.push(item.peer)
  const earlier = record.mayBeResent ? await possibleRecipients(tx, routingOf(record)) : []
  const passed_to = [...new Set([...recipients, ...earlier, ...alsoTo])]

  tx.append('erasure-asked', { digest, origin, ...requester, passed_to })
  const holdsContent = record.size > 0
  const cancelled = holdsContent ? eraseContent(tx, record, items, await workOf(tx, items), 'discarded') : []
  if (holdsContent) tx.append('erased', { envelopes: [{ digest, origin, reason: 'request', undelivered: cancelled }] })
  tx.edit(record).erasure = erasureBy(requester, tx.now, unsure)
  tx.unjournaled.add(record.id)
  forgetDamage(tx, record)
  for (const peer of passed_to) {
    const own = items.filter((item) => item.peer === peer)
    const consumers = unsure
      ? await subscriptionsOn(tx, peer, topic)
      : (await subscriptionsOf(tx, peer)).filter(({ sent }) => own.some((item) => mayHaveBeenSent(sent, item, topic)))
    addNotice(tx, record, peer, consumers)
  }
  return {
    digest,
    already: false,
    cancelled,
    passed_to,
    still_held_by: stillHolding(tx.setup, record, erasureIn(tx, record)),
  }
}

/**
 * Makes the gateway refuse the envelope from now on. Pass `forgottenTo` if the store may have had the envelope and lost
 * its record. Those peers are then sent a notice of the erasure.
 */
export async function bar(
  tx: Transaction,
  envelope: Omit<BarredRecord, 'status' | 'id'>,
  requester: Requester,
  forgottenTo?: string[],
): Promise<BarredRecord> {
  const { digest, topic } = envelope
  const { seq: id } = tx.append('erasure-asked', {
    digest,
    origin: originOf(envelope),
    ...requester,
    forgotten: forgottenTo && true,
    passed_to: forgottenTo ?? [],
  })
  const erasure = erasureBy(requester, tx.now, forgottenTo !== undefined)
  const record: BarredRecord = { status: 'barred', id, ...envelope, erasure }
  tx.addRecord(record)
  tx.unjournaled.add(id)
  tx.shard.hasBars = true
  endUploads(tx, (upload) => upload.digest === digest && upload.peer === requester.by)
  for (const peer of forgottenTo ?? []) addNotice(tx, record, peer, await subscriptionsOn(tx, peer, topic))
  return record
}

function erasureBy({ by, operator, request, again, subject_request }: Requester, at: number, unsure: boolean): Erasure {
  return {
    by,
    operator,
    at,
    gateways: [],
    hubs: [],
    confirmations: [],
    requests: request && [request],
    subjectRequest: subject_request,
    unsure: unsure || undefined,
    again,
  }
}

/** Keeps each partner's first request, so that it can be shown to that partner if the partner loses its store. */
function keepRequest(tx: Transaction, record: EnvelopeRecord, { request }: Requester): void {
  const erasure = erasureIn(tx, record)
  const { requests = [] } = erasure
  if (request && !requests.some(({ by }) => by === request.by))
    tx.edit(record).erasure = { ...erasure, requests: [...requests, request] }
}

function routingOf({ arrivals, origin, topic }: EnvelopeRecord): Parameters<typeof possibleRecipients>[1] {
  return { from: arrivals.map(({ from }) => from), holders: arrivals[0].path.split(' '), origin, topic }
}

/**
 * Whether the peer may have received the envelope. Send status is tracked only while the envelope is queued for a
 * subscriber. A subscriber that acknowledges the envelope after the erasure is notified then.
 */
export async function mayHave(tx: Transaction, item: FeedItem, { topic }: EnvelopeRecord): Promise<boolean> {
  const { peer, state, claimed, fetched } = item
  const known = tx.setup.peers.get(peer)
  if (state !== 'queued' || claimed || fetched || !known || known.gateway || hasDeliveryLink(known)) return true
  return (await tx.consumers(peer)).some(({ sent }) => mayHaveBeenSent(sent, item, topic))
}
