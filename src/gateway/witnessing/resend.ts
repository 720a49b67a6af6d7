// Finds envelopes that a partner has signed for and then lost, and queues them again at their old positions.
//
// A probe asks about the last few envelopes. If one is missing, a search goes backwards through the feed, a page at a
// time. The search is urgent until a page has nothing missing, and new envelopes wait while it is urgent. It then
// covers the rest of the feed, because an envelope that was parked, or that is in another of the partner's shards, may
// have been delivered out of order.

import { groupBy } from '../../base/collections.js'
import { SKEW_MS } from '../../base/time.js'
import type { Setup } from '../../config/setup.js'
import { FORMATS } from '../../envelope/formats.js'
import {
  BEHIND_FILE,
  type DecisionRecord,
  type EnvelopeRecord,
  type FeedItem,
  isAccepted,
  REPEAT_WINDOW_MS,
} from '../../store/records.js'
import type { PeerState } from '../../store/state.js'
import { envelopesOf, type StoreReader } from '../../store/store.js'
import { storedRouting } from '../../terms/routing.js'
import { destinations, releaseBarrier } from '../../terms/terms.js'
import { changeItem } from '../commit/items.js'
import type { Transaction } from '../commit/transaction.js'
import { reviseConsumer } from '../consumers/consumers.js'
import { requireFeed } from '../delivery/feed.js'
import { digestsOf } from '../delivery/settle.js'
import { freedTopics } from '../delivery/transfers.js'
import { askAgain } from '../erasure/notices.js'
import { type Gives, QUESTION_LENGTH, type Takes } from '../partner/api.js'
import { ifRecent } from '../time.js'

const PROBE_LENGTH = 32
/** One question skips at most this many pages that have nothing to ask about. */
const EMPTY_PAGES = 20

const QUEUED = { state: 'queued' } as const
const SET_ASIDE = { state: 'parked', code: BEHIND_FILE, retry: true } as const

type Question = Gives<'question'>
export type Lacking = Omit<Takes<'answer'>, 'shard'>

interface Resent {
  resent: number
  lost: number
}

/**
 * Returns a probe if `isProbe` is set and no urgent search is running. Otherwise returns the next page of the search,
 * if any.
 */
export async function questionFor(
  store: StoreReader,
  peer: string,
  { signedFor = 0, search }: PeerState,
  isProbe: boolean,
  now: number,
): Promise<Question> {
  const between = async (after: number, before: number): Promise<Question['envelopes']> => {
    await requireFeed(store, peer, before - 1)
    const read = await store.items(peer, { after, most: before - after - 1 })
    const items = read.filter((item) => item.position < before && isSignedFor(item))
    const records = await envelopesOf(store, items)
    return items.flatMap(({ position, envelope }) => {
      const record = records.get(envelope)
      return record && isRemembered(record, now) ? [{ position, digest: record.digest, topic: record.topic }] : []
    })
  }

  if (isProbe && signedFor > 0 && !search?.urgent)
    return { envelopes: await between(Math.max(signedFor - PROBE_LENGTH, 0), signedFor + 1) }
  if (!search) return { envelopes: [] }
  let [after, envelopes] = [search.before - 1, [] as Question['envelopes']]
  for (let pages = 0; envelopes.length === 0 && after > 0 && pages < EMPTY_PAGES; pages++) {
    const before = after + 1
    after = Math.max(after - QUESTION_LENGTH, 0)
    envelopes = await between(after, before)
  }
  return { envelopes, page: { before: search.before, urgent: search.urgent, after, empty: envelopes.length === 0 } }
}

/** Starts a search at the last envelope that the partner signed for, unless an urgent search has begun there. */
export function beginSearch(tx: Transaction, peer: string, urgent: boolean): void {
  const { signedFor, search } = tx.peer(peer)
  if (!signedFor || (search?.urgent && search.beganAt === signedFor)) return
  tx.editPeer(peer).search = { before: signedFor + 1, urgent: urgent || search?.urgent === true, beganAt: signedFor }
}

/** For a partner that has lost history: repeats our erasure requests, and searches for the envelopes that it lacks. */
export async function heal(tx: Transaction, peer: string): Promise<void> {
  await askAgain(tx, peer)
  beginSearch(tx, peer, true)
}

export async function takeLacking(tx: Transaction, peer: string, { page, positions }: Lacking): Promise<Resent> {
  if (!page && positions.length > 0) await heal(tx, peer)
  // Both gateways may be driving the search. A second answer to the same page is ignored.
  if (!page || page.before !== tx.peer(peer).search?.before || page.after >= page.before) return { resent: 0, lost: 0 }
  const counts = await queueAgain(tx, peer, positions)
  const urgent = page.urgent && (page.empty || positions.length > 0)
  tx.editPeer(peer).search = page.after > 0 ? { ...tx.peer(peer).search, before: page.after + 1, urgent } : undefined
  return counts
}

async function queueAgain(tx: Transaction, to: string, positions: number[]): Promise<Resent> {
  const signed = (await tx.itemsAt(to, [...new Set(positions)])).filter(isSignedFor)
  const records = await tx.envelopes(signed.map(({ envelope }) => envelope))
  const recordOf = ({ envelope }: FeedItem): EnvelopeRecord => records.get(envelope) as EnvelopeRecord
  const items = signed.filter((item) => records.has(item.envelope) && isRemembered(recordOf(item), tx.now))
  if (items.length === 0) return { resent: 0, lost: 0 }

  const { seq: evidence } = tx.append('lost', { to, digests: digestsOf(items, records) })
  const held = new Set(items.filter((item) => item.stamp && recordOf(item).policy.expires_at > tx.now))
  // A link sends the envelopes that waited for a file before any that are queued. A lost envelope of their topic is
  // older, so it must be set aside with them to keep its place.
  const freed = new Set(freedTopics(tx.peer(to)))
  for (const item of items) {
    const place = freed.has(recordOf(item).topic) ? SET_ASIDE : QUEUED
    const again = { ...place, settledAt: undefined, evidence: undefined }
    changeItem(tx, recordOf(item), item, held.has(item) ? again : { state: 'lost', settledAt: tx.now, evidence })
  }
  if (held.size > 0) {
    tx.append('redriven', { to, digests: digestsOf([...held], records) })
    // A partner that pulls subscribes under its own identity.
    const before = Math.min(...[...held].map(({ position }) => position)) - 1
    await reviseConsumer(tx, to, to, (consumer) =>
      (consumer.offset ?? 0) > before ? { ...consumer, offset: before } : consumer,
    )
  }
  // An envelope that the current terms forbid is queued too. It is then withheld, and an operator can still release it.
  const contents = await tx.contents(routedByContent(records.values()))
  const mayResend = (item: FeedItem): boolean => {
    const routing = storedRouting(recordOf(item), item.sender, tx.setup, contents.get(item.envelope)?.body)
    return held.has(item) && !releaseBarrier(tx.setup.terms, routing, to, tx.now)
  }
  const counted = items.filter(({ replay }) => !replay)
  const resent = counted.filter(mayResend).length
  const [lost, [before]] = [counted.length - resent, ifRecent(tx.peer(to).lacked, tx.now)]
  tx.editPeer(to).lacked = {
    at: tx.now,
    resent: resent + (before?.resent ?? 0),
    lost: lost + (before?.lost ?? 0),
  }
  return { resent, lost }
}

/** The digests among these that the partner need not send again. */
export async function notNeeded(
  store: StoreReader,
  setup: Setup,
  from: string,
  digests: string[],
  now: number,
): Promise<string[]> {
  const records = (await store.find({ digests })).filter(({ status }) => status !== 'refused')
  // An envelope that has arrived only from other peers is still needed if this partner's routes lead somewhere new.
  const indirect = records
    .filter(isAccepted)
    .filter(({ arrivals, erasure }) => !erasure && !arrivals.some((each) => each.from === from))
  const items = groupBy(await store.itemsOf(indirect.map(({ id }) => id)), ({ envelope }) => envelope)
  const [{ terms }, contents] = [setup, await store.contents(routedByContent(indirect))]
  const needed = new Set<DecisionRecord>(
    indirect.filter((record) => {
      const routing = storedRouting(record, from, setup, contents.get(record.id)?.body)
      const isServed = (to: string): boolean => items.get(record.id)?.some(({ peer }) => peer === to) ?? false
      return destinations(terms, routing).some((to) => !isServed(to) && !releaseBarrier(terms, routing, to, now))
    }),
  )
  return records.flatMap((record) => (needed.has(record) ? [] : record.digest))
}

/** The ids of the envelopes whose content may name an addressee. */
function routedByContent(records: Iterable<EnvelopeRecord>): number[] {
  return [...records].flatMap(({ id, format }) => (FORMATS[format].addresseeIn ? id : []))
}

/** Calls are left out: the call has ended, and its request must not run twice. */
function isSignedFor({ state, call }: FeedItem): boolean {
  return state === 'delivered' && !call
}

/**
 * Whether a partner that has lost nothing must still have a record of this envelope. An erased envelope never counts.
 */
function isRemembered({ policy, erasure }: EnvelopeRecord, now: number): boolean {
  return !erasure && policy.expires_at > now - REPEAT_WINDOW_MS + 2 * SKEW_MS
}
