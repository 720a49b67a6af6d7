// What an operator can do with a peer's feed: send envelopes again, or discard them.

import { hasDeliveryLink } from '../../config/setup.js'
import type { Operator } from '../../evidence/operator.js'
import type { EnvelopeRecord, FeedItem, FeedState } from '../../store/records.js'
import { isSetAside, shownState } from '../../store/records.js'
import type { PeerState } from '../../store/state.js'
import { appendItem, changeItem, isRecovering, orderingKeysOf, RECOVERING } from '../commit/items.js'
import type { Transaction } from '../commit/transaction.js'
import type { Writer } from '../commit/writer.js'
import { ITEMS_PER_STEP } from '../runtime.js'
import { digestsOf, type Parked, writeParked } from './settle.js'

/** Selects the envelopes that are parked for one peer under one code. */
export interface Cause {
  peer: string
  code: string
  /** Whether a link retries them automatically. */
  retries: boolean
}

export interface Redrive {
  /** Absent if the gateway redrives by itself. */
  operator?: Operator
  peer?: string
  digest?: string
  /** Also replays what was delivered, from this time on. */
  since?: number
  cause?: Cause
}

export interface Discard {
  operator: Operator
  peer: string
  digest?: string
  /** Default: both. */
  state?: 'queued' | 'parked'
  cause?: Cause
  /** Spares items queued or parked after this ledger entry, because the operator who confirmed had not seen them. */
  asOf?: number
}

type Records = Map<number, EnvelopeRecord>

/** What happens to each of the items that go to the end of a feed. By default they are all sent again. */
interface Moves {
  /** These change their place and keep their state. They are sent again only if they are also in `replayed`. */
  along?: Set<FeedItem>
  replayed?: Set<FeedItem>
  /** In their new place, these are parked as `recovering`. */
  waiting?: Set<FeedItem>
}

type BatchPlanner = (peer: Readonly<PeerState>, all: FeedItem[], records: Records) => Moves & { items: FeedItem[] }

/** How many redrives and discards of one envelope its trace can show. */
const OPERATIONS_KEPT = 8

const MOVED: Partial<FeedItem> = { state: 'moved', retry: undefined, stamp: undefined, chain: undefined }

/**
 * Returns how many envelopes will be sent again. Items that a link is already retrying are counted but keep their
 * positions, so the calling code must trigger their retry.
 */
export async function redrive(writer: Writer, peer: string, which: Redrive): Promise<number> {
  const { digest, since, cause, operator } = which
  const { tail: end, recovering, queues } = writer.peer(peer)
  let count = 0
  const sendAgain = (tx: Transaction, items: FeedItem[], records: Records, moves: Moves = {}): void => {
    const known = tx.setup.peer(peer)
    const isRetried = known.gateway || hasDeliveryLink(known)
    const moving = items.filter(({ retry }) => !(retry && isRetried))
    const seq = moveAllToEnd(tx, peer, moving, records, { ...moves, operator })
    // Items that keep their positions stay parked, so the entry that names the operator does not list them.
    const chosen = items.filter((item) => isResent(item, moves))
    if (operator && chosen.length > 0)
      noteOperated(tx, chosen, records, seq ?? tx.append('redriven', { to: peer, digests: [], operator }).seq)
    count += chosen.length
  }
  const isResendable = (item: FeedItem, record?: EnvelopeRecord): boolean =>
    record !== undefined &&
    item.position <= end &&
    item.stamp !== undefined &&
    !isSetAside(item) &&
    // The caller has already been told the outcome, and a request must not run twice.
    !item.call &&
    (!cause || hasCause(item, cause)) &&
    (digest ?? record.digest) === record.digest
  const isReplayed = (item: FeedItem, record?: EnvelopeRecord): boolean =>
    since !== undefined && isResendable(item, record) && !item.replay && item.queuedAt >= since
  if (recovering) {
    const plan = orderKeeper((item, record) =>
      item.state === 'delivered' ? isReplayed(item, record) : item.state === 'parked' && isResendable(item, record),
    )
    const state = since !== undefined || queues?.length ? 'any' : 'parked'
    await changeInBatches(writer, peer, state, Boolean, (tx, all, records) => {
      const { items, ...moves } = plan(tx.peer(peer), all, records)
      sendAgain(tx, items, records, moves)
    })
  } else {
    if (since !== undefined) await changeInBatches(writer, peer, 'delivered', isReplayed, sendAgain)
    await changeInBatches(writer, peer, 'parked', isResendable, sendAgain)
  }
  if (digest === undefined && (cause?.code ?? RECOVERING) === RECOVERING)
    await writer.submit((tx) => stopWaiting(tx, peer, count > 0, operator))
  return count
}

/**
 * Plans a redrive while items are parked as `recovering`, so that nothing overtakes them. Call the result for each batch,
 * in feed order.
 */
function orderKeeper(isChosen: (item: FeedItem, record: EnvelopeRecord) => boolean): BatchPlanner {
  const [releasedTopics, waitingKeys] = [new Set<string>(), new Set<string>()]
  return (peer, all, records) => {
    const [along, replayed, waiting] = [new Set<FeedItem>(), new Set<FeedItem>(), new Set<FeedItem>()]
    const items = all.filter((item) => {
      const record = records.get(item.envelope)
      if (!record) return false
      const [keys, chosen] = [orderingKeysOf(item.sender, record), isChosen(item, record)]
      if (isRecovering(item) && chosen) releasedTopics.add(keys[0])
      else if (isRecovering(item)) {
        releasedTopics.delete(keys[0])
        for (const key of keys) waitingKeys.add(key)
      } else if (releasedTopics.has(keys[0]) && mayMoveAlong(peer, item)) {
        if (!chosen || item.state === 'delivered') along.add(item)
        if (chosen) replayed.add(item)
      }
      if (chosen && !isRecovering(item) && keys.some((key) => waitingKeys.has(key))) waiting.add(item)
      return chosen || along.has(item)
    })
    return { items, along, replayed, waiting }
  }
}

/**
 * Whether the item must move when an earlier one of its topic is released after a restore. A work queue acknowledges and
 * parks in any order, and a subscriber that is behind would otherwise read this item first.
 */
export function mayMoveAlong({ queues, restoredThrough = 0 }: Readonly<PeerState>, item: FeedItem): boolean {
  const { state, retry, call, moved, position } = item
  const isSettled = state === 'delivered' || (state === 'parked' && !retry && !isRecovering(item))
  return Boolean(queues?.length) && isSettled && !call && !(moved && position > restoredThrough)
}

/** Ends the wait that follows a restore, during which the peer cannot read its delivered envelopes again. */
function stopWaiting(tx: Transaction, to: string, hasLedgerEntry: boolean, operator?: Operator): void {
  const isWaiting = [...tx.setup.peers.keys()].some((id) => tx.peer(id).isAwaited)
  if (!isWaiting || tx.peer(to).restoredThrough === undefined) return
  tx.editPeer(to).restoredThrough = undefined
  if (!hasLedgerEntry) tx.append('redriven', { to, digests: [], operator })
}

/** Moves the queued items that `isChosen` selects, up to position `upTo`, to the end of their feed. */
export async function requeue(
  writer: Writer,
  peer: string,
  upTo: number,
  isChosen: (record: EnvelopeRecord) => boolean,
): Promise<void> {
  const isSelected = ({ position }: FeedItem, record?: EnvelopeRecord): boolean =>
    position <= upTo && record !== undefined && isChosen(record)
  await changeInBatches(writer, peer, 'queued', isSelected, (tx, ...chosen) => moveAllToEnd(tx, peer, ...chosen))
}

/** Returns how many envelopes the peer will now not get. */
export async function discard(
  writer: Writer,
  { peer, digest, state, cause, operator, asOf = Number.POSITIVE_INFINITY }: Discard,
): Promise<number> {
  const isSelected = (item: FeedItem, record?: EnvelopeRecord): boolean =>
    (state === undefined || state === shownState(item)) &&
    (digest === undefined || digest === record?.digest) &&
    (!cause || hasCause(item, cause)) &&
    (item.evidence ?? item.entry) <= asOf
  const drop = (tx: Transaction, items: FeedItem[], records: Records): void => {
    const { seq: evidence } = tx.append('discarded', { to: peer, digests: digestsOf(items, records), operator })
    noteOperated(tx, items, records, evidence)
    const change = { state: 'discarded' as const, retry: undefined, settledAt: tx.now, evidence }
    for (const item of items)
      changeItem(tx, records.get(item.envelope), item, isSetAside(item) ? { ...change, code: undefined } : change)
    tx.editPeer(peer).discarded += items.length
  }
  let count = 0
  // Items that are set aside for a file count as queued, and are stored as parked.
  for (const each of state === 'parked' ? [state] : (['queued', 'parked'] as const))
    count += await changeInBatches(writer, peer, each, isSelected, drop)
  return count
}

/** Lets the traces of these envelopes find the entry `seq`, which names an operator. */
export function noteOperated(tx: Transaction, items: { envelope: number }[], records: Records, seq: number): void {
  for (const id of new Set(items.map(({ envelope }) => envelope))) {
    const record = records.get(id)
    const edited = record && tx.edit(record)
    if (edited) edited.operated = [...(edited.operated ?? []), seq].slice(-OPERATIONS_KEPT)
  }
}

/** Returns the number of the `redriven` entry, if any item is sent again. */
export function moveAllToEnd(
  tx: Transaction,
  to: string,
  items: FeedItem[],
  records: Records,
  { operator, ...moves }: Moves & { operator?: Operator } = {},
): number | undefined {
  const resent = items.filter((item) => isResent(item, moves))
  const digests = digestsOf(resent, records)
  const seq = digests.length > 0 ? tx.append('redriven', { to, digests, operator }).seq : undefined
  const waiting: Parked[] = []
  for (const item of items) {
    const record = records.get(item.envelope) as EnvelopeRecord
    if (moves.along?.has(item)) moveAlong(tx, record, item)
    if (!isResent(item, moves)) continue
    const added = moveToEnd(tx, record, item, seq)
    if (moves.waiting?.has(item)) waiting.push({ item: added, record, code: RECOVERING, isNews: true })
  }
  writeParked(tx, to, 'parked', waiting, false)
  return seq
}

function isResent(item: FeedItem, { along, replayed }: Moves): boolean {
  return !along?.has(item) || Boolean(replayed?.has(item))
}

/**
 * Queues the item at the end of its feed, where a socket that has read past it will reach it again. A queued or parked
 * item is moved. A delivered item is copied, so that a subscriber who is behind still reads the original in order.
 */
function moveToEnd(tx: Transaction, record: EnvelopeRecord, item: FeedItem, evidence?: number): FeedItem {
  const replay = item.replay || item.state === 'delivered' || undefined
  const added = appendItem(tx, record, {
    ...item,
    tag: newTag(),
    replay,
    code: undefined,
    retry: undefined,
    wasLost: undefined,
    moved: isRecovering(item) ? 'released' : undefined,
    failures: undefined,
    settledAt: undefined,
    // The `redriven` entry, so that a discard which was confirmed before it spares the item.
    evidence,
  })
  if (item.state !== 'delivered') changeItem(tx, record, item, MOVED)
  return added
}

/**
 * Moves a delivered or parked item, which keeps its state. The code on the old item tells the work queues that this is
 * not a redrive.
 */
function moveAlong(tx: Transaction, record: EnvelopeRecord, item: FeedItem): void {
  changeItem(tx, record, appendItem(tx, record, { ...item, tag: newTag(), moved: 'along' }), { state: item.state })
  changeItem(tx, record, item, { ...MOVED, code: RECOVERING })
}

function newTag(): string {
  return crypto.randomUUID().replaceAll('-', '').slice(0, 10)
}

/** Applies `change` to the chosen items that are in `state`, one batch per commit. Returns how many were chosen. */
async function changeInBatches(
  writer: Writer,
  peer: string,
  state: FeedState | 'any',
  isChosen: (item: FeedItem, record?: EnvelopeRecord) => boolean,
  change: (tx: Transaction, items: FeedItem[], records: Records) => void,
): Promise<number> {
  const end = writer.peer(peer).tail
  let count = 0
  for (let after = 0; after < end; ) {
    after = await writer.submit(async (tx) => {
      const { items, last = end } = await tx.feed(peer, after, ITEMS_PER_STEP, state)
      const records = await tx.envelopes(items.map(({ envelope }) => envelope))
      const chosen = items.filter((item) => item.position <= end && isChosen(item, records.get(item.envelope)))
      if (chosen.length > 0) change(tx, chosen, records)
      count += chosen.length
      return last
    })
  }
  return count
}

/** Failed calls stay parked until they expire, but they are finished and so never match. */
export function hasCause(
  { state, code, retry = false, call }: Pick<FeedItem, 'state' | 'code' | 'retry' | 'call'>,
  cause: Cause,
): boolean {
  return state === 'parked' && !call && code === cause.code && retry === cause.retries
}
