// The two ways to act on a request to erase: erase an envelope that the store has, or bar one that it does not have.

import { hasOutlet } from '../../config/setup.js'
import type { EntryOf } from '../../evidence/entry.js'
import {
  type BarredRecord,
  type EnvelopeRecord,
  type Erasure,
  type FeedItem,
  isRelease,
  originOf,
} from '../../store/records.js'
import type { Draft } from '../commit/transaction.js'
import { mayHaveTaken, takersOf } from '../consumers/consumers.js'
import { atMost, wasSent } from '../consumers/ranges.js'
import { eraseContent } from './content.js'
import { mayHaveLostDeliveries, possibleRecipients, subscriptionsOn } from './forgotten.js'
import { addNotice, erasureIn } from './notices.js'
import { stillHolding } from './status.js'

/** Who asks for an erasure, as the ledger records it. */
export type Asker = Pick<EntryOf<'erasure-asked'>, 'by' | 'request' | 'again' | 'relearned_from'>

/** What an erasure did here. */
export interface Erased {
  digest: string
  /** Whether it had been erased on request before. */
  already: boolean
  /** The peers that were still waiting for it, and those that it is passed on to. */
  cancelled: string[]
  passed_to: string[]
  /** The holders before this gateway. An erasure travels only forwards, so they keep their copies. */
  still_held_by?: string[]
  /** The store has no record of the envelope, and may have lost one in a restore. */
  forgotten?: true
}

/** `alsoTo` are peers that are known to have had it, whatever the store says. */
export async function erase(
  draft: Draft,
  record: EnvelopeRecord,
  asker: Asker,
  alsoTo: string[] = [],
): Promise<Erased> {
  const { digest, origin, topic, erasure: before } = record
  if (before) {
    keepRequest(draft, record, asker)
    const passed_to = [...before.gateways, ...before.hubs]
    return {
      digest,
      already: true,
      cancelled: [],
      passed_to,
      still_held_by: stillHolding(draft.setup, record, erasureIn(draft, record)),
    }
  }
  const items = (await draft.itemsOf([record.id])).filter(isRelease)
  const unsure = mayHaveLostDeliveries(draft, record)
  const recipients = items.filter((item) => unsure || mayHave(draft, item, record)).map(({ peer }) => peer)
  const earlier = record.mayBeResent ? await possibleRecipients(draft, passageOf(record)) : []
  const passed_to = [...new Set([...recipients, ...earlier, ...alsoTo])]

  draft.append('erasure-asked', { digest, origin, ...asker, passed_to })
  const holdsContent = record.size > 0
  const cancelled = holdsContent ? eraseContent(draft, record, items, 'discarded') : []
  if (holdsContent)
    draft.append('erased', { envelopes: [{ digest, origin, reason: 'request', undelivered: cancelled }] })
  draft.edit(record).erasure = erasureBy(asker, draft.now, unsure)
  for (const peer of passed_to) {
    const own = items.filter((item) => item.peer === peer)
    const takers = unsure
      ? await subscriptionsOn(draft, peer, topic)
      : (await takersOf(draft, peer)).filter((taker) => own.some((item) => mayHaveTaken(taker, item, topic)))
    addNotice(draft, record, peer, takers)
  }
  return {
    digest,
    already: false,
    cancelled,
    passed_to,
    still_held_by: stillHolding(draft.setup, record, erasureIn(draft, record)),
  }
}

/**
 * Refuses the envelope from now on. With `forgottenTo`, the store may have had it and lost the record, so the erasure is
 * passed on to those peers.
 */
export async function bar(
  draft: Draft,
  envelope: Omit<BarredRecord, 'status' | 'id'>,
  asker: Asker,
  forgottenTo?: string[],
): Promise<BarredRecord> {
  const { digest, topic } = envelope
  const { seq: id } = draft.append('erasure-asked', {
    digest,
    origin: originOf(envelope),
    ...asker,
    forgotten: forgottenTo && true,
    passed_to: forgottenTo ?? [],
  })
  const erasure = erasureBy(asker, draft.now, forgottenTo !== undefined)
  const record: BarredRecord = { status: 'barred', id, ...envelope, erasure }
  draft.addRecord(record)
  draft.shard.hasBars = true
  for (const peer of forgottenTo ?? []) addNotice(draft, record, peer, await subscriptionsOn(draft, peer, topic))
  return record
}

function erasureBy({ by, request, again }: Asker, at: number, unsure: boolean): Erasure {
  return {
    by,
    at,
    gateways: [],
    hubs: [],
    confirmations: [],
    requests: request && [request],
    unsure: unsure || undefined,
    again,
  }
}

/** A partner that loses its store is shown its own request, so each partner's first one is kept. */
function keepRequest(draft: Draft, record: EnvelopeRecord, { request }: Asker): void {
  const erasure = erasureIn(draft, record)
  const { requests = [] } = erasure
  if (request && !requests.some(({ by }) => by === request.by))
    draft.edit(record).erasure = { ...erasure, requests: [...requests, request] }
}

function passageOf({ arrivals, origin, topic }: EnvelopeRecord): Parameters<typeof possibleRecipients>[1] {
  return { from: arrivals.map(({ from }) => from), holders: arrivals[0].path.split(' '), origin, topic }
}

/** Send status is tracked only while the envelope is queued for a subscriber. One that takes it late is told then. */
function mayHave(draft: Draft, { peer, state, position, claimed }: FeedItem, { topic }: EnvelopeRecord): boolean {
  const known = draft.setup.peers.get(peer)
  if (state !== 'queued' || claimed || !known || known.gateway || hasOutlet(known)) return true
  return wasSent([...draft.peer(peer).sent, ...atMost(draft.peer(peer), () => true)], position, topic)
}
