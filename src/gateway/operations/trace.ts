// What became of one envelope, or of a call's request and its reply.

import { isoTime, isoTimeIfAny } from '../../base/time.js'
import type { Setup } from '../../config/setup.js'
import { readTrail } from '../../envelope/decode.js'
import { isLaterPiece, pieceOf, replyIdOf } from '../../envelope/pieces.js'
import { type CallOutcome, outcomeOfFailure } from '../../evidence/call-outcome.js'
import type { Entry, EntryOf, Withheld } from '../../evidence/entry.js'
import type { Confirmation } from '../../evidence/erasure.js'
import { FORMAT_VERSION, type Proof } from '../../evidence/export.js'
import type { Operator } from '../../evidence/operator.js'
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
  shownState,
} from '../../store/records.js'
import type { PeerState, ShardState } from '../../store/state.js'
import type { StoreReader } from '../../store/store.js'
import type { AllowedBy, RefusedBy } from '../../terms/route-rules.js'
import { askerOf } from '../commit/call-state.js'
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
  /** It is parked, and a link tries it again by itself. */
  retries?: true
  at: string
  /** For a file and a hub: how much of the payload the hub has been sent. */
  fetched?: 'none' | 'part' | 'all'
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
  /** The latest redrives and discards by operators, oldest first, while the ledger has their entries. */
  actions?: OperatorAction[]
  /** If it was erased on request: the requester, the status at each later holder, and their signed confirmations. */
  erasure?: {
    by: string
    operator?: Operator
    at: string
    /** It was repeated at that time, after a restore. */
    again?: true
    /** The id of the request to erase a data subject that covered it. */
    request_id?: string
    holders: ErasureStatus[]
    confirmations: Confirmation[]
    /** The holders before this gateway, which the erasure does not reach. */
    still_held_by?: string[]
  }
  /** The derivatives that this gateway has admitted. An erasure does not reach them. */
  derivatives?: Omit<Derivative, 'parent'>[]
  /** For a request that was admitted. */
  call?: CallOutcome & { deadline: string; reply_digest?: string; allowed_by?: AllowedBy }
  /** For a request that a route's rules refused. */
  refused_by?: RefusedBy
  /** For a reply that was admitted: the digest of its request. */
  reply_to?: string
}

export interface OperatorAction {
  type: 'redriven' | 'discarded'
  peer: string
  at: string
  operator: Operator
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

/** The message id of a request or a reply finds both. A digest finds only its own envelope, because peers query by digest. */
export async function trace(tracing: Tracing, query: TraceQuery): Promise<Trace[]> {
  const { store, state } = tracing
  const records = await ('digest' in query ? store.find({ digests: [query.digest] }) : withCall(store, query.messageId))
  const traces: Trace[] = []
  for (const record of records) if (record.status === 'accepted') traces.push(await traceAdmitted(tracing, record))
  for (const record of records)
    if (record.status === 'barred' && !record.subject && record.erasure?.unsure)
      traces.push(await traceForgotten(store, record, tracing.setup.id))
  const refused = records.filter(({ status }) => status === 'refused').reverse()
  for (const { id } of refused.slice(0, REFUSALS_SHOWN)) {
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
    .filter(({ call, messageId }) => !call || !isLaterPiece(messageId))
    .map(({ parent = '', messageId, digest, topic, erasedAt }) => ({
      parent,
      message_id: messageId,
      digest,
      topic,
      erased_at: isoTimeIfAny(erasedAt),
    }))
}

/** Of a streamed reply, only the first piece is shown, unless the query names another. */
async function withCall(store: StoreReader, messageId: string): Promise<DecisionRecord[]> {
  const records = await store.find({ messageIds: [messageId] })
  const piece = pieceOf(messageId)
  const requests = (piece ? await store.find({ digests: [piece.request] }) : records).filter(isRequest)
  if (piece && records.length > 0) return [...requests, ...records]
  const messageIds = requests.flatMap(({ digest }) =>
    [true, false].map((isLast) => replyIdOf(digest, { index: 0, isLast })),
  )
  return [...(piece ? requests : records), ...(messageIds.length > 0 ? await store.find({ messageIds }) : [])]
}

async function callOf({ store, peers, now }: Tracing, request: RequestRecord): Promise<Trace['call']> {
  const { call, policy, id } = request
  const asker = askerOf(request)
  const open = peers.get(asker)?.streams?.[id]
  const stream = open ?? call.streamed
  const [item] = call.reply === undefined ? [] : await store.items(asker, [stream?.position ?? call.reply])
  const [reply] = item && !stream ? await store.records([item.envelope]) : []
  const streamed = stream && { pieces: stream.pieces, bytes: stream.bytes }
  const deadline = (open && peers.get(asker)?.asking?.[id]) ?? policy.expires_at
  const known = { deadline: isoTime(deadline), reply_digest: reply?.digest, streamed, allowed_by: call.allowedBy }
  // The receipt for a whole reply may have come after its deadline.
  if (call.failure && (stream || item?.state !== 'delivered'))
    return { ...outcomeOfFailure(call.failure, streamed), ...known }
  if (open || item?.state === 'queued') return { state: 'waiting', ...known }
  if (call.reply !== undefined)
    return { state: !item || item.state === 'delivered' ? 'answered' : 'uncollected', ...known }
  return { state: now >= policy.expires_at ? 'timed-out' : 'waiting', ...known }
}

async function traceAdmitted(tracing: Tracing, record: EnvelopeRecord): Promise<Trace> {
  const { store, state } = tracing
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
      ...(await Promise.all(items.map((item) => destinationOf(tracing, item, record)))),
      ...(await queuesWith(tracing, record, items)),
    ],
    withheld: arrivals.flatMap(({ withheld }) => withheld),
    actions: record.operated && (await actionsIn(tracing, record.operated)),
    erasure: erasure && {
      ...erasureOf(erasure, notices, tracing.setup.id),
      still_held_by: stillHolding(tracing.setup, record, erasure),
    },
    call: isRequest(record) ? await callOf(tracing, record) : undefined,
    reply_to: record.call?.role === 'reply' ? record.parent : undefined,
  }
}

async function actionsIn({ store, state }: Tracing, seqs: number[]): Promise<OperatorAction[]> {
  const entries = await Promise.all(seqs.map((seq) => entryAt(store, state, seq)))
  return entries.flatMap((entry) =>
    (entry?.type === 'redriven' || entry?.type === 'discarded') && entry.operator
      ? { type: entry.type, peer: entry.to, at: entry.at, operator: entry.operator }
      : [],
  )
}

async function traceForgotten(store: StoreReader, record: BarredRecord, self: string): Promise<Trace> {
  const { id, messageId, digest, topic, erasure } = record
  const [from, notices] = [originOf(record), await store.itemsOf([id], 'notice')]
  const known = { message_id: messageId, digest, topic, from: from ? [from] : [], destinations: [], withheld: [] }
  return { status: 'forgotten', ...known, erasure: erasure && erasureOf(erasure, notices, self) }
}

function erasureOf(erasure: Erasure, notices: Notice[], self: string): NonNullable<Trace['erasure']> {
  const { by, operator, at, again, confirmations } = erasure
  const request_id = erasure.subjectRequest?.digest
  return {
    by,
    operator,
    at: isoTime(at),
    again,
    request_id,
    holders: statusesOf(erasure, notices, self),
    confirmations,
  }
}

async function destinationOf(tracing: Tracing, item: FeedItem, { file }: EnvelopeRecord): Promise<Destination> {
  const { store, state: shard } = tracing
  const { peer, code } = item
  // A call that was given up is shown as parked, not expired, because its code says whether the peer may have had it.
  const state = item.call && code && item.state === 'expired' ? 'parked' : shownState(item)
  const isForHub = file && !tracing.setup.peers.get(peer)?.gateway
  const fetched = item.fetched === 'all' ? 'all' : item.fetched?.length ? 'part' : 'none'
  const entry = (await entryAt(store, shard, item.entry)) as Decision | undefined
  const evidence = state === 'delivered' ? await entryAt(store, shard, item.evidence ?? 0) : undefined
  const proof = entry && {
    ...(await proofOf(tracing, entry)),
    signed_by: [...entry.signed_by, entry.releases.find(({ to }) => to === peer)?.stamp],
    receipt: evidence?.type === 'receipt' ? evidence.receipt : undefined,
  }
  const at = isoTime(item.settledAt ?? item.queuedAt)
  return {
    peer,
    state,
    code,
    retries: (state === 'parked' && item.retry) || undefined,
    at,
    fetched: isForHub ? fetched : undefined,
    proof,
  }
}

async function traceRefused(tracing: Tracing, entry: EntryOf<'refused'>): Promise<Trace> {
  const proof = await proofOf(tracing, entry)
  const { messageId, digest, topic, policy } = readTrail(proof, proof.signed_by)
  const { from, code, at, withheld = [], refused_by } = entry
  return {
    status: 'refused',
    message_id: messageId,
    digest,
    topic,
    policy,
    from: [from],
    code,
    refused_by,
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
