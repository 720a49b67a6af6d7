// Collects the facts from outside an export's entries that its opening carries, so an audit of one period misses
// nothing.
import { GRACE_MS } from '../../audit/period.js'
import { groupBy } from '../../base/collections.js'
import { isoTime } from '../../base/time.js'
import type { EntryOf } from '../../evidence/entry.js'
import { MAX_LATER_RESTORES, type OpenErasure, type Opening, type OpenWork } from '../../evidence/export.js'
import { entryAt } from '../../store/entries.js'
import {
  type DecisionRecord,
  type ErasableRecord,
  type Erasure,
  erasureOf,
  type FeedItem,
  isAccepted,
  isErasable,
  type Notice,
  originOf,
} from '../../store/records.js'
import type { ShardState } from '../../store/state.js'
import type { StoreReader } from '../../store/store.js'
import { isWaiting } from '../commit/items.js'
import { ITEMS_PER_STEP } from '../runtime.js'
import type { WitnessPart } from '../witnessing/status.js'

/** Each list stops at about this many characters, so that the opening stays a line that any checker reads. */
const LIST_LENGTH = 262_144

/** An export's entries, and its period in milliseconds, with the retention that is in force. */
export interface Span {
  first_seq: number
  last_seq: number
  since: number
  until: number
  retentionMs: number
}

type Carried = Pick<Opening, 'open' | 'restored_later' | 'refused_by'>

/** Omits members that would be empty, so that such an export keeps version 2. `nextTurn` lets other work run. */
export async function carriedMembers(
  store: StoreReader,
  state: ShardState,
  span: Span,
  nextTurn: () => Promise<void>,
): Promise<Carried> {
  const isWhole = span.first_seq === 1 && span.last_seq === state.head.seq
  const open = isWhole ? undefined : await openWork(store, span, nextTurn)
  const [restores, witnesses] = [await laterRestores(store, state, span), await refusingWitnesses(store)]
  return {
    ...(open && (span.first_seq > 1 || open.erasures.length > 0) && { open }),
    ...(restores.length > 0 && { restored_later: restores }),
    ...(witnesses.length > 0 && { refused_by: witnesses }),
  }
}

/** Reads the records instead of the ledger, because the record of anything unfinished survives a prune. */
async function openWork(store: StoreReader, span: Span, nextTurn: () => Promise<void>): Promise<OpenWork> {
  const open: OpenWork = { deliveries: [], erasures: [], unlisted: { deliveries: 0, erasures: 0 }, overdue: 0 }
  const room = { deliveries: LIST_LENGTH, erasures: LIST_LENGTH }
  const fits = (list: keyof typeof room, item: object): boolean => {
    room[list] -= JSON.stringify(item).length
    return room[list] >= 0
  }
  for (let after = 0; after < span.last_seq; await nextTurn()) {
    const page = await store.records({ after, most: ITEMS_PER_STEP })
    const records = page
      .filter(isErasable)
      .filter((record) => record.id <= span.last_seq && (record.erasure || mayHaveWaited(record, span)))
    open.overdue += page.filter((record) => wasOverdue(record, span)).length
    const items = groupBy(await store.itemsOf(records.map(({ id }) => id)), ({ envelope }) => envelope)
    const erased = records.flatMap(({ id, erasure }) => (erasure ? id : []))
    const notices = groupBy(await store.itemsOf(erased, 'notice'), ({ envelope }) => envelope)
    for (const record of records) {
      const to = mayHaveWaited(record, span) ? waitingAtStart(items.get(record.id) ?? [], span) : []
      const call = isAccepted(record) && record.call ? (true as const) : undefined
      const delivery = { digest: record.digest, origin: originOf(record), to, call }
      if (to.length > 0 && fits('deliveries', delivery)) open.deliveries.push(delivery)
      else if (to.length > 0) open.unlisted.deliveries++

      const erasure = record.erasure && openErasure(record, record.erasure, notices.get(record.id) ?? [], span)
      if (erasure && fits('erasures', erasure)) open.erasures.push(erasure)
      else if (erasure && Date.parse(erasure.at) < span.since) open.unlisted.erasures++
    }
    after = page.at(-1)?.id ?? span.last_seq
  }
  return open
}

function mayHaveWaited(record: DecisionRecord, { first_seq, since }: Span): boolean {
  return isAccepted(record) && record.id < first_seq && (record.doneAt ?? since) >= since
}

function wasOverdue(record: DecisionRecord, { first_seq, since, until, retentionMs }: Span): boolean {
  if (!isAccepted(record) || record.id >= first_seq) return false
  const heldUntil = Math.min(record.size > 0 ? until : (record.erasedAt ?? 0), until)
  return heldUntil >= since && heldUntil > erasureOf(record, retentionMs) + GRACE_MS
}

function waitingAtStart(items: FeedItem[], { first_seq, since }: Span): string[] {
  const wasWaiting = (item: FeedItem): boolean => {
    const { state, evidence, settledAt = 0 } = item
    if (state === 'delivered' && evidence !== undefined) return evidence >= first_seq
    return isWaiting(item) || (state !== 'moved' && state !== 'lost' && settledAt >= since)
  }
  const waiting = items.filter((item) => !item.replay && wasWaiting(item))
  return [...new Set(waiting.map(({ peer }) => peer))]
}

/** An erasure is carried if a peer had yet to answer when the period began, or when it ended. */
function openErasure(record: ErasableRecord, erasure: Erasure, notices: Notice[], span: Span): OpenErasure | undefined {
  const { by, at, gateways, confirmations, subjectRequest: subject_request } = erasure
  const edge = at < span.since ? span.since : span.until
  const awaited = notices.flatMap(({ peer: to, state, code, settledAt = 0 }) =>
    state !== 'delivered' || settledAt >= edge ? { to, code } : [],
  )
  // Only gateways count. A hub that has gone for good would be in every export, and changes no answer of an audit.
  const isOpen = awaited.some(({ to }) => gateways.includes(to))
  if (at >= span.until || !isOpen) return undefined
  return {
    digest: record.digest,
    origin: originOf(record),
    by,
    at: isoTime(at),
    subject_request,
    awaited,
    confirmations,
  }
}

/** Each `restored` entry begins a tree, so the trees say where they are. */
async function laterRestores(
  store: StoreReader,
  state: ShardState,
  { last_seq, until }: Span,
): Promise<EntryOf<'restored'>[]> {
  const later = state.trees.filter(({ first }) => first > last_seq)
  const entries = await Promise.all(later.map(({ first }) => entryAt(store, state, first)))
  return entries
    .flatMap((entry) => (entry?.type === 'restored' && Date.parse(entry.backup_at) < until ? entry : []))
    .slice(0, MAX_LATER_RESTORES)
}

async function refusingWitnesses(store: StoreReader): Promise<string[]> {
  const { troubles = [] } = (await store.note<Pick<WitnessPart, 'troubles'>>('witnessed')) ?? {}
  return troubles.filter(({ disputesHistory }) => disputesHistory).map(({ by }) => by)
}
