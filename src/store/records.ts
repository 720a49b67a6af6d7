// The plain data that a store keeps about envelopes: their records, their items in each peer's feed, and the consumers
// of those feeds. Callers must not change what a store returns.

import type { ByteRange } from '../base/bytes.js'
import type { CallRole } from '../envelope/call.js'
import type { Format } from '../envelope/message.js'
import type { CallFailure } from '../evidence/call-failure.js'
import type { Withheld } from '../evidence/entry.js'
import type { Confirmation, ErasureRequest } from '../evidence/erasure.js'
import type { Operator } from '../evidence/operator.js'
import type { SubjectRequest } from '../evidence/subject-request.js'
import { NEVER, type Policy } from '../sovereignty/policy.js'
import type { AllowedBy } from '../terms/route-rules.js'
import type { Progress, WorkItem } from './work.js'

/** How long after its expiry an envelope is still recognised as a repeat. */
export const REPEAT_WINDOW_MS = 7 * 86_400_000

/** How long an envelope without a ttl may stay parked. */
export const PARKED_BOUND_MS = 30 * 86_400_000

/** The lifetime that is assumed for an erased envelope whose expiry is not known. */
export const UNKNOWN_LIFE_MS = 30 * 86_400_000

/** One path by which an envelope arrived. */
export interface Arrival {
  from: string
  /** The identities of its stamps, joined by spaces. */
  path: string
  /** Its ledger entry. */
  entry: number
  withheld: Withheld[]
}

interface Decided {
  /** The number of the ledger entry that first decided on the envelope. */
  id: number
  messageId: string
  digest: string
  /** Present if the envelope has been erased on request. */
  erasure?: Erasure
  about?: About
}

/** Whom an envelope is about. It is set when the record is made, and outlasts the content. */
export interface About {
  /** The keyed hashes of its data subjects. */
  subjects: string[]
  publishedAt: number
  /** The purpose in its sender's label, which a reply may take from its request. */
  purpose?: string
}

/** Counts the envelopes about one person that a peer has had on one topic. `first` and `last` are times. */
export interface Exchange extends Omit<About, 'subjects'> {
  peer: string
  role: 'sender' | 'recipient' | 'possible-recipient'
  topic: string
  first: number
  last: number
  count: number
}

export interface Erasure {
  /** Who asked: the publisher, the previous gateway in the chain, or this gateway on behalf of its operator. */
  by: string
  operator?: Operator
  at: number
  /** The gateways and hubs that the erasure is passed on to. */
  gateways: string[]
  hubs: string[]
  /** The latest confirmation from each gateway further down the chain. */
  confirmations: Confirmation[]
  untold?: Untold[]
  /** The first signed request of each partner that has asked. */
  requests?: ErasureRequest[]
  /** Present if the erasure is that of a data subject, or is part of one. */
  subjectRequest?: SubjectRequest
  /** The store has been restored, so the envelope may also have gone to a subscription that the store has forgotten. */
  unsure?: true
  /** This repeats an erasure that a restore had undone, so `at` is not the time of the first request. */
  again?: true
}

/** A consumer that has not acknowledged the erasure notice. A hub counts as told once it has no such consumer. */
export interface Untold {
  hub: string
  /**
   * The subscription's name. If absent, the consumer is the hub's link or, without a link, the first socket to answer.
   */
  name?: string
  /** The reason why the consumer cannot acknowledge the notice, if there is one. */
  code?: string
}

/** A part of a feed that sockets with these topic patterns were sent. It excludes `from` and includes `to`. */
export interface SentRange {
  topics?: string[]
  from: number
  /** Absent while a socket is open. `openAt` then names the host that has the socket. */
  to?: number
  openAt?: string
  /** The range also covers envelopes that were not sent, as when several ranges have been merged into it. */
  isWidened?: boolean
}

/** What one of a peer's subscriptions or work queues has been sent, and what it has acknowledged. */
export interface Consumer {
  name: string
  /** The position that it has acknowledged. Only a named subscription has one. */
  offset?: number
  /** Whether its latest socket said that it answers erasure notices. */
  answersNotices?: boolean
  /** Empty for a partner that pulls, because a partner is told of every erasure in its feed. */
  sent: SentRange[]
  /** Only a work queue has this. */
  progress?: Progress
}

/**
 * The consumer that inherits the ranges of deleted subscriptions, and the ranges that release 0.2.0 stored without a
 * name. It cannot clash with a subscription's name, which has no control characters.
 */
export const DELETED = '\x7f'

/** The policy that applies to every envelope derived from this one. */
export interface InheritedPolicy extends Policy {
  sealed?: true
}

/** An envelope that must be erased but is not in the store. The gateway refuses the envelope if it arrives later. */
export interface BarredRecord extends Decided {
  status: 'barred'
  topic: string
  policy?: undefined
  /** A partner's erasure request that arrived before the envelope. */
  request?: ErasureRequest
  /**
   * Present instead of `request` if the store has lost the envelope's record. With `isUnverified`, `origin` is only
   * what the requester claimed.
   */
  lost?: { origin?: string; expiresAt: number; isUnverified?: true }
  subject?: SubjectRecord['subject']
}

/** A request to erase a data subject. Its digest is the request id, and it bars every envelope that it covers. */
export interface SubjectRecord extends BarredRecord {
  subject: {
    hash: string
    until: number
    /** The id and the salt, under the store key. */
    encrypted: string
    /** The data that each peer has had, for the peers that have not yet answered in full. */
    exchanges: Exchange[]
    /** Present until the covered envelopes are erased: the last record that was looked at, and further peers to tell. */
    sweptTo?: number
    alsoTo?: string[]
  }
}

/** An authentic envelope that was refused. It can be traced, and its policy applies to envelopes derived from it. */
interface RefusalRecord extends Decided {
  status: 'refused'
  policy: InheritedPolicy
  /** Present with `about`. */
  from?: string
  topic?: string
}

export interface EnvelopeRecord extends Decided {
  status: 'accepted'
  policy: InheritedPolicy
  /** The digest of the envelope that it is derived from. */
  parent?: string
  /** `origin` is the identity on stamp 0, and `signer` is the identity that signed that stamp. */
  origin: string
  signer: string
  format: Format
  topic: string
  /** The addressee that a task is routed by. It is erased with the content. */
  addressee?: string
  /** The readers of a sealed envelope. They are erased with the content. */
  readers?: string[]
  /** Whether it has a partition key. The key itself is content, and is not copied. */
  isKeyed?: true
  arrivals: [Arrival, ...Arrival[]]
  /** The size of the stored content, or 0 after erasure. It counts against the sender of the first arrival. */
  size: number
  /** For a file: its folder in the bucket, and its size. That size counts against the same sender while there is content. */
  file?: { id: string; size: number }
  /** How many of its items are in each of these states, in feeds and in work queues. */
  queued: number
  parked: number
  /** How many of those items are in work queues, and whether the ledger says that work queues keep the content. */
  inQueues?: number
  isKept?: true
  /** Whether it has been delivered to any destination. */
  delivered?: boolean
  /** When the last destination stopped waiting for it. Retention starts at this time. */
  doneAt?: number
  /** For an envelope without a ttl: when the gateway gives up on its parked items. */
  parkedUntil?: number
  erasedAt?: number
  /** The latest ledger entries by which operators redrove or discarded it. */
  operated?: number[]
  /** It arrived after a restore, and is old enough to have been admitted and delivered in the history that was lost. */
  mayBeResent?: true
  call?:
    | RequestRecord['call']
    | { role: 'reply'; request: number; asker: string; origin: string; allowedBy?: AllowedBy }
}

export interface RequestRecord extends EnvelopeRecord {
  call: {
    role: 'request'
    /** The peer and the position of the request's only feed item. */
    to: string
    position: number
    allowedBy?: AllowedBy
    /** Present if the caller and every gateway before this one take a reply of several pieces. */
    mayStream?: { timeoutMs: number; endsAt: number }
    /** When the caller last sent the same request again. */
    repeatedAt?: number
    /** The position of the reply, or of the piece that came first, in the feed of the peer that sent the request. */
    reply?: number
    /** For a streamed reply: the origin and the signer that all its pieces must have. */
    answerer?: string
    /** For a streamed reply that is over. */
    streamed?: Pick<Stream, 'pieces' | 'bytes' | 'position'>
    failure?: CallFailure
  }
}

/** A streamed reply that is under way. Its pieces may arrive in any order. */
export interface Stream {
  /** The peer that it comes from. */
  to: string
  /** How many pieces have arrived without a gap, and the numbers of those that have arrived beyond a gap. */
  pieces: number
  ahead?: number[]
  /** The number of the last piece, once that has arrived. */
  last?: number
  bytes: number
  /** How many pieces the caller is known to have read. */
  read: number
  /** The position of the latest piece in the feed of the peer that sent the request. */
  position: number
}

export type DecisionRecord = EnvelopeRecord | RefusalRecord | BarredRecord

/** A record whose erasure can be passed on to other peers. */
export type ErasableRecord = EnvelopeRecord | BarredRecord

/** The parts of an envelope that erasure deletes. */
export interface Content {
  /** The envelope as JSON, without its stamps. */
  body: string
  /** The stamps that it came with, joined by commas. */
  chain: string
  /** The hash of an unsigned envelope as it was sent. It has no salt, so it must not outlive the body. */
  fingerprint?: string
  /** The key that a file's parts are encrypted under. */
  fileKey?: string
}

/**
 * `moved` means that the envelope was queued again, as a new item at the end of the feed. `lost` means that it was
 * delivered to a partner that no longer has it, and could not be sent again.
 */
export type FeedState = 'queued' | 'delivered' | 'parked' | 'expired' | 'discarded' | 'moved' | 'lost'

/**
 * The codes of items that are set aside while a file is transferred. No peer can refuse with these, because its codes have no
 * spaces.
 */
export const IN_TRANSFER = 'in transfer'
export const BEHIND_FILE = 'behind a file'

export function isSetAside({ code }: { code?: string }): boolean {
  return code === IN_TRANSFER || code === BEHIND_FILE
}

/** An item's state as users see it. */
export function shownState(item: FeedItem): FeedState {
  return item.state === 'parked' && isSetAside(item) ? 'queued' : item.state
}

/** One envelope in one peer's feed. Positions count from 1. */
export interface FeedItem {
  /** Envelopes are the default type of item, so they do not carry the member. */
  type?: undefined
  peer: string
  position: number
  /** Lets a cursor identify this very item, and not only its position. */
  tag: string
  envelope: number
  sender: string
  /** The ledger entries of its release, and of its outcome. */
  entry: number
  evidence?: number
  state: FeedState
  queuedAt: number
  settledAt?: number
  /** Why the item is parked, and whether it is retried automatically. */
  code?: string
  retry?: boolean
  /** How many attempts of the peer's link have failed. They are counted only if the link has a limit on them. */
  failures?: number
  /** Whether it repeats an item that was delivered. */
  replay?: boolean
  /**
   * The key of our stamp for this peer. `stamp` has its time and location, and is removed once the item cannot be sent.
   */
  keyId: string
  toLocation: string
  signature: string
  stamp?: { at: number; location: string }
  /** The stamps before ours, if they differ from the stamps stored with the content. */
  chain?: string
  /** A call's item is sent out of order. Consumers that read the feed in order skip it. */
  call?: CallRole
  /**
   * Set once a request may have been sent. `true` means to a hub, which must never get it twice. A string is the token
   * of the partner's store that it was sent to.
   */
  claimed?: true | string
  /** A partner has sent the envelope again after a restore, and the item may have to wait for another partner. */
  wasLost?: true
  /**
   * Why a recovery moved the item here: it was `released` from its wait, or it went `along` to stay behind such an item.
   * Either way it is earlier than the items of its topic that were left parked as `recovering`.
   */
  moved?: 'released' | 'along'
  /** Set once a hub has asked for the envelope by its digest: which bytes of the payload it has been sent. */
  fetched?: ByteRange[] | 'all'
}

/** Tells one peer that an envelope has been erased. A peer's notices have their own positions, which count from 1. */
export interface Notice extends Pick<FeedItem, 'peer' | 'position' | 'envelope' | 'queuedAt' | 'settledAt' | 'code'> {
  type: 'notice'
  /** It is `queued` while it is retried, `parked` if the peer cannot confirm, and `delivered` once fully answered. */
  state: 'queued' | 'parked' | 'delivered'
}

/** The types of item in a peer's queue. */
export interface ItemsByType {
  envelope: FeedItem
  notice: Notice
  work: WorkItem
}

export const ITEM_TYPES = ['envelope', 'notice', 'work'] as const

export type ItemType = (typeof ITEM_TYPES)[number]
export type QueueItem = ItemsByType[ItemType]

/**
 * Copies an item with its members in one fixed order. With a spread, V8 gives each copy its own hidden class, and
 * creating and collecting those classes costs a tenth of a relay's time.
 */
export function copyItem(item: FeedItem): FeedItem {
  const { peer, position, tag, envelope, sender, entry, evidence, state, queuedAt, settledAt, code, retry } = item
  const { fetched, replay, keyId, toLocation, signature, stamp, chain, call, claimed, wasLost, failures, moved } = item
  // biome-ignore format: a list of names
  return {
    peer, position, tag, envelope, sender, entry, evidence, state, queuedAt, settledAt, code, retry,
    fetched, replay, keyId, toLocation, signature, stamp, chain, call, claimed, wasLost, failures, moved,
  } satisfies Record<Exclude<keyof FeedItem, 'type'>, unknown>
}

export function copyRecord(record: EnvelopeRecord): EnvelopeRecord {
  const { operated, status, id, messageId, digest, policy, origin, signer, format, topic, addressee, arrivals } = record
  const { size, queued, parked, delivered, doneAt, parkedUntil, erasedAt, call, parent, readers, erasure } = record
  const { file, mayBeResent, isKeyed, inQueues, isKept, about } = record
  // biome-ignore format: a list of names
  return {
    operated, status, id, messageId, digest, policy, origin, signer, format, topic, addressee, arrivals,
    size, queued, parked, delivered, doneAt, parkedUntil, erasedAt, call, parent, readers, erasure, mayBeResent,
    file, isKeyed, inQueues, isKept, about,
  } satisfies Record<keyof EnvelopeRecord, unknown>
}

/**
 * When an envelope's content must be erased, apart from retention. If all its items were discarded and none was
 * delivered, the content is due at once.
 */
export function deadlineOf({ policy, queued, parked, delivered, doneAt, parkedUntil }: EnvelopeRecord): number {
  const givenUp = queued > 0 ? undefined : parked > 0 ? parkedUntil : delivered ? undefined : doneAt
  return Math.min(policy.expires_at, givenUp ?? NEVER)
}

export function erasureOf(record: EnvelopeRecord, retentionMs: number): number {
  return Math.min(deadlineOf(record), (record.doneAt ?? Number.POSITIVE_INFINITY) + retentionMs)
}

/** An envelope's origin. If the store lacks the envelope, the origin is known only if the erasure request named it. */
export function originOf(record: EnvelopeRecord | Pick<BarredRecord, 'lost' | 'request'>): string | undefined {
  return 'origin' in record ? record.origin : (record.lost ?? record.request)?.origin
}

export function byId<Known extends DecisionRecord>(records: Known[]): Map<number, Known> {
  return new Map(records.map((record) => [record.id, record]))
}

export function isAccepted(record: DecisionRecord): record is EnvelopeRecord {
  return record.status === 'accepted'
}

export function isErasable(record: DecisionRecord): record is ErasableRecord {
  return record.status !== 'refused'
}

export function isSubjectRecord(record: DecisionRecord): record is SubjectRecord {
  return record.status === 'barred' && record.subject !== undefined
}

export function isRequest(record: DecisionRecord): record is RequestRecord {
  return record.status === 'accepted' && record.call?.role === 'request'
}

export function holdsContent(record: DecisionRecord): record is EnvelopeRecord {
  return record.status === 'accepted' && record.size > 0
}
