// What became of one envelope, or of a call's request and its reply.

import { isoTime, isoTimeIfAny } from '../../base/time.js'
import { HASH } from '../../chain/schema.js'
import type { Setup } from '../../config/setup.js'
import { replyIdOf } from '../../envelope/call.js'
import { readTrail } from '../../envelope/decode.js'
import { type CallOutcome, outcomeOfFailure } from '../../evidence/call-outcome.js'
import type { Entry, EntryOf, Withheld } from '../../evidence/entry.js'
import type { Confirmation } from '../../evidence/erasure.js'
import { FORMAT_VERSION, type Proof } from '../../evidence/export.js'
import type { Policy } from '../../sovereignty/policy.js'
import { entryAt } from '../../store/entries.js'
import {
  type BarredRecord,
  type DecisionRecord,
  type EnvelopeRecord,
  type Erasure,
  type FeedItem,
  type FeedState,
  isAccepted,
  isRequest,
  type Notice,
  originOf,
  type RequestRecord,
} from '../../store/records.js'
import type { PeerState, ShardState } from '../../store/state.js'
import type { StoreReader } from '../../store/store.js'
import { type ErasureStatus, statusesOf, stillHolding } from '../erasure/status.js'
import type { ForgottenEnvelope } from '../recovery/forgotten-envelopes.js'
import { queuesWith } from './trace-queues.js'

/** The most refusals that are shown for one id. */
const REFUSALS_SHOWN = 20

export interface Destination {
  peer: string
  /** For one of the hub's work queues: its name, and how often the envelope has been leased there. */
  queue?: string
  attempts?: number
  state: FeedState
  code?: string
  at: string
  /** The chain as it was sent, with the receipt if there is one. Absent once the ledger has been pruned. */
  proof?: Proof
}

export interface Trace {
  /** A `forgotten` envelope was lost in a restore, and is known only from a partner or from its erasure. It has no `policy`. */
  status: 'accepted' | 'refused' | 'forgotten'
  message_id: string
  digest: string
  topic: string
  policy?: Policy
  /** The peers that it came from. */
  from: string[]
  code?: string
  at?: string
  erased_at?: string
  /** The chain as it first arrived. */
  proof?: Proof
  destinations: Destination[]
  withheld: Withheld[]
  /** If it was erased on request: the requester, the status at each later holder, and their signed confirmations. */
  erasure?: {
    by: string
    at: string
    /** It was repeated at that time, after a restore. */
    again?: true
    holders: ErasureStatus[]
    confirmations: Confirmation[]
    /** The holders before this gateway, which the erasure does not reach. */
    still_held_by?: string[]
  }
  /** The derivatives that this gateway has admitted. An erasure does not reach them. */
  derivatives?: Omit<Derivative, 'parent'>[]
  /** For a request that was admitted. */
  call?: CallOutcome & { deadline: string; reply_digest?: string }
  /** For a reply that was admitted: the digest of its request. */
  reply_to?: string
}

export interface Derivative {
  parent: string
  message_id: string
  digest: string
  topic: string
  erased_at?: string
}

/** With `isProven`, each proof includes the entry's inclusion proof under a checkpoint. */
export type TraceQuery = ({ messageId: string } | { digest: string }) & { isProven?: boolean }

type Decision = EntryOf<'admitted' | 'restamped'>

export interface Tracing {
  store: StoreReader
  state: ShardState
  peers: ReadonlyMap<string, PeerState>
  setup: Setup
  now: number
  inclusionOf?(entry: Entry): Promise<Proof['inclusion']>
}

/** A digest finds only that envelope, because peers query by digest. The id of a request or a reply finds both. */
export async function trace(tracing: Tracing, query: TraceQuery): Promise<Trace[]> {
  const { store, state } = tracing
  const records = await ('digest' in query ? store.find({ digests: [query.digest] }) : withCall(store, query.messageId))
  const traces: Trace[] = []
  for (const record of records) if (record.status === 'accepted') traces.push(await traceAdmitted(tracing, record))
  for (const record of records)
    if (record.status === 'barred' && record.erasure?.unsure) traces.push(await traceForgotten(store, record))
  for (const { id } of records
    .filter(({ status }) => status === 'refused')
    .reverse()
    .slice(0, REFUSALS_SHOWN)) {
    const entry = await entryAt(store, state, id)
    if (entry?.type === 'refused') traces.push(await traceRefused(tracing, entry))
  }
  return traces
}

/** The trace of a forgotten envelope that is known only from a partner's report. */
export function traceListed({ digest, message_id, topic, origin }: ForgottenEnvelope): Trace {
  return { status: 'forgotten', message_id, digest, topic, from: [origin], destinations: [], withheld: [] }
}

export async function derivativesOf(store: StoreReader, parents: string[]): Promise<Derivative[]> {
  return (await store.find({ parents }))
    .filter(isAccepted)
    .map(({ parent = '', messageId, digest, topic, erasedAt }) => ({
      parent,
      message_id: messageId,
      digest,
      topic,
      erased_at: isoTimeIfAny(erasedAt),
    }))
}

async function withCall(store: StoreReader, messageId: string): Promise<DecisionRecord[]> {
  const records = await store.find({ messageIds: [messageId] })
  const digest = messageId.slice(-64)
  if (messageId === replyIdOf(digest) && HASH.test(digest))
    return [...(await store.find({ digests: [digest] })).filter(isRequest), ...records]
  const messageIds = records.filter(isRequest).map((request) => replyIdOf(request.digest))
  return messageIds.length > 0 ? [...records, ...(await store.find({ messageIds }))] : records
}

async function callOf(store: StoreReader, request: RequestRecord, now: number): Promise<Trace['call']> {
  const { call, policy, arrivals } = request
  const [item] = call.reply === undefined ? [] : await store.items(arrivals[0].from, [call.reply])
  const [reply] = item ? await store.records([item.envelope]) : []
  const known = { deadline: isoTime(policy.expires_at), reply_digest: reply?.digest }
  if (call.failure) return { ...outcomeOfFailure(call.failure), ...known }
  if (item?.state === 'queued') return { state: 'waiting', ...known }
  if (call.reply !== undefined)
    return { state: !item || item.state === 'delivered' ? 'answered' : 'uncollected', ...known }
  return { state: now >= policy.expires_at ? 'timed-out' : 'waiting', ...known }
}

async function traceAdmitted(tracing: Tracing, record: EnvelopeRecord): Promise<Trace> {
  const { store, state, now } = tracing
  const { messageId, digest, topic, policy, arrivals, erasedAt, erasure } = record
  const entry = (await entryAt(store, state, record.id)) as Decision | undefined
  const items = (await store.itemsOf([record.id])).filter(({ state }) => state !== 'moved')
  const notices = erasure ? await store.itemsOf([record.id], 'notice') : []
  const rankOf = (item: FeedItem): number => entry?.releases.findIndex(({ to }) => to === item.peer) ?? 0
  items.sort((a, b) => a.entry - b.entry || rankOf(a) - rankOf(b))
  return {
    status: 'accepted',
    message_id: messageId,
    digest,
    topic,
    policy,
    from: arrivals.map(({ from }) => from),
    at: entry?.at,
    erased_at: isoTimeIfAny(erasedAt),
    proof: entry && (await proofOf(tracing, entry)),
    destinations: [
      ...(await Promise.all(items.map((item) => destinationOf(tracing, item)))),
      ...(await queuesWith(tracing, record, items)),
    ],
    withheld: arrivals.flatMap(({ withheld }) => withheld),
    erasure: erasure && { ...erasureOf(erasure, notices), still_held_by: stillHolding(tracing.setup, record, erasure) },
    call: isRequest(record) ? await callOf(store, record, now) : undefined,
    reply_to: record.call?.role === 'reply' ? messageId.slice(-64) : undefined,
  }
}

async function traceForgotten(store: StoreReader, record: BarredRecord): Promise<Trace> {
  const { id, messageId, digest, topic, erasure } = record
  const [from, notices] = [originOf(record), await store.itemsOf([id], 'notice')]
  const known = { message_id: messageId, digest, topic, from: from ? [from] : [], destinations: [], withheld: [] }
  return { status: 'forgotten', ...known, erasure: erasure && erasureOf(erasure, notices) }
}

function erasureOf(erasure: Erasure, notices: Notice[]): NonNullable<Trace['erasure']> {
  const { by, at, again, confirmations } = erasure
  return { by, at: isoTime(at), again, holders: statusesOf(erasure, notices), confirmations }
}

async function destinationOf(tracing: Tracing, item: FeedItem): Promise<Destination> {
  const { store, state: shard } = tracing
  const { peer, state, code } = item
  const entry = (await entryAt(store, shard, item.entry)) as Decision | undefined
  const evidence = state === 'delivered' ? await entryAt(store, shard, item.evidence ?? 0) : undefined
  const proof = entry && {
    ...(await proofOf(tracing, entry)),
    signed_by: [...entry.signed_by, entry.releases.find(({ to }) => to === peer)?.stamp],
    receipt: evidence?.type === 'receipt' ? evidence.receipt : undefined,
  }
  return { peer, state, code, at: isoTime(item.settledAt ?? item.queuedAt), proof }
}

async function traceRefused(tracing: Tracing, entry: EntryOf<'refused'>): Promise<Trace> {
  const proof = await proofOf(tracing, entry)
  const { messageId, digest, topic, policy } = readTrail(proof, proof.signed_by)
  const { from, code, at, withheld = [] } = entry
  return {
    status: 'refused',
    message_id: messageId,
    digest,
    topic,
    policy,
    from: [from],
    code,
    at,
    proof,
    destinations: [],
    withheld,
  }
}

async function proofOf({ inclusionOf }: Tracing, entry: Decision | EntryOf<'refused'>): Promise<Proof> {
  const { format, digest, header, signed_by } = entry as Decision
  return {
    type: 'proof',
    version: FORMAT_VERSION,
    format,
    digest,
    header,
    signed_by,
    inclusion: await inclusionOf?.(entry),
  }
}
