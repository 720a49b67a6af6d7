// What a store keeps of each envelope. Everything here is plain data, and what a store hands out must not be changed.

import type { CallRole } from '../envelope/call.js'
import type { Format } from '../envelope/message.js'
import type { CallFailure } from '../evidence/call-failure.js'
import type { Withheld } from '../evidence/entry.js'
import type { Confirmation, ErasureRequest } from '../evidence/erasure.js'
import { NEVER, type Policy } from '../sovereignty/policy.js'

/** How long after its expiry an envelope is still recognised as a repeat. */
export const REPEAT_WINDOW_MS = 7 * 86_400_000

/** How long an envelope without a ttl may stay parked. */
export const PARKED_BOUND_MS = 30 * 86_400_000

/** How long an erased envelope is taken to live, where its expiry is not known. */
export const UNKNOWN_LIFE_MS = 30 * 86_400_000

/** One way by which an envelope came. */
export interface Arrival {
  from: string
  /** The identities of its stamps, joined by spaces. */
  path: string
  /** Its ledger entry. */
  entry: number
  withheld: Withheld[]
}

interface Decided {
  /** The ledger entry that first decided on it. */
  id: number
  messageId: string
  digest: string
  /** If it has been erased on request. */
  erasure?: Erasure
}

export interface Erasure {
  /** The publisher, the gateway before us, or this gateway for its operator. */
  by: string
  at: number
  /** Those that it is passed on to. */
  gateways: string[]
  hubs: string[]
  /** The latest of each gateway further down the chain. */
  confirmations: Confirmation[]
  untold?: Untold[]
  /** The first signed request of each partner that has asked. */
  requests?: ErasureRequest[]
  /** The store has been restored, so a subscription that it does not know of may have had the envelope too. */
  unsure?: true
  /** It repeats an erasure that a restore had undone, so `at` is not when it was first asked for. */
  again?: true
}

/** A part of a hub that has not acknowledged the notice. A hub has been told once it has none. */
export interface Untold {
  hub: string
  /** A subscription. Without one it is the hub's link, or if there is none, whichever socket answers first. */
  name?: string
  /** Why it cannot, if it cannot. */
  code?: string
}

/** What binds an envelope's derivatives. */
export interface InheritedPolicy extends Policy {
  sealed?: true
}

/** An envelope that was to be erased, and that the store does not have. It is refused if it comes. */
export interface BarredRecord extends Decided {
  status: 'barred'
  topic: string
  policy?: undefined
  /** A partner's, which has overtaken it. */
  request?: ErasureRequest
  /** Otherwise the store has lost the envelope's record. With `isUnverified`, `origin` is only the asker's word. */
  lost?: { origin?: string; expiresAt: number; isUnverified?: true }
}

/** An authentic envelope that was refused. It can be traced, and it binds its derivatives. */
export interface RefusalRecord extends Decided {
  status: 'refused'
  policy: InheritedPolicy
}

export interface EnvelopeRecord extends Decided {
  status: 'accepted'
  policy: InheritedPolicy
  /** The digest of the envelope that it is derived from. */
  parent?: string
  /** Whose stamp 0 it has, and who signed that. */
  origin: string
  signer: string
  format: Format
  topic: string
  /** For a task, whom it is routed by, for as long as its content is held. */
  addressee?: string
  /** For a sealed envelope, and for as long. */
  readers?: string[]
  arrivals: [Arrival, ...Arrival[]]
  /** The bytes of content held, which count against the sender of the first arrival. 0 once it is erased. */
  size: number
  /** How many of its feed items are in each of these states. */
  queued: number
  parked: number
  /** Whether any destination has taken it. */
  delivered?: boolean
  /** Since when nobody has been waiting for it. Retention runs from here. */
  doneAt?: number
  /** For an envelope without a ttl: when its parked items are given up. */
  parkedUntil?: number
  erasedAt?: number
  /** It came after a restore, and is old enough to have been admitted and delivered in the history that was lost. */
  mayBeResent?: true
  call?: RequestRecord['call'] | { role: 'reply'; request: number; asker: string; origin: string }
}

export interface RequestRecord extends EnvelopeRecord {
  call: {
    role: 'request'
    /** Its one feed item. */
    to: string
    position: number
    /** Its reply's position in the feed of whoever it came from. */
    reply?: number
    failure?: CallFailure
  }
}

export type DecisionRecord = EnvelopeRecord | RefusalRecord | BarredRecord

/** One whose erasure can be passed on. */
export type ErasableRecord = EnvelopeRecord | BarredRecord

/** All that goes at erasure. */
export interface Content {
  /** The envelope as JSON, without its stamps. */
  body: string
  /** The stamps that it came with, joined by commas. */
  chain: string
  /** The hash of an unsigned envelope as it was sent. It has no salt, so it must not outlive the body. */
  fingerprint?: string
}

/**
 * A `moved` item was sent again from the end of the feed, where a later one carries on for it. A `lost` one was
 * delivered to a partner that no longer has it, and could not be sent again.
 */
export type FeedState = 'queued' | 'delivered' | 'parked' | 'expired' | 'discarded' | 'moved' | 'lost'

/** One envelope in one peer's feed. Positions count from 1. */
export interface FeedItem {
  peer: string
  position: number
  /** Makes a cursor name this item, and not just its place. */
  tag: string
  envelope: number
  sender: string
  /** The ledger entries of its release, and of its outcome. */
  entry: number
  evidence?: number
  state: FeedState
  queuedAt: number
  settledAt?: number
  /** Why it is parked, and whether it is tried again unasked. */
  code?: string
  retry?: boolean
  /** Whether it repeats an item that was delivered. */
  replay?: boolean
  /** Of our stamp for this peer. `stamp` is when and where it was made, and is gone once the item cannot be sent. */
  keyId: string
  toLocation: string
  signature: string
  stamp?: { at: number; location: string }
  /** The stamps before ours, where they are not those of the content. */
  chain?: string
  /** A call's item is sent out of turn, and passed over by whoever reads the feed in order. */
  call?: CallRole
  /** A request may have been sent: to a hub, which must never get it again, or to the partner's store with this token. */
  claimed?: true | string
}

/**
 * A copy with every member in one fixed order. V8 gives each result of a spread a hidden class of its own, and making
 * and collecting those took a tenth of a relay's time.
 */
export function copyItem(item: FeedItem): FeedItem {
  const { peer, position, tag, envelope, sender, entry, evidence, state, queuedAt, settledAt, code, retry } = item
  const { replay, keyId, toLocation, signature, stamp, chain, call, claimed } = item
  // biome-ignore format: a list of names
  return {
    peer, position, tag, envelope, sender, entry, evidence, state, queuedAt, settledAt, code, retry,
    replay, keyId, toLocation, signature, stamp, chain, call, claimed,
  } satisfies Record<keyof FeedItem, unknown>
}

export function copyRecord(record: EnvelopeRecord): EnvelopeRecord {
  const { status, id, messageId, digest, policy, origin, signer, format, topic, addressee, arrivals } = record
  const { size, queued, parked, delivered, doneAt, parkedUntil, erasedAt, call, parent, readers, erasure } = record
  const { mayBeResent } = record
  // biome-ignore format: a list of names
  return {
    status, id, messageId, digest, policy, origin, signer, format, topic, addressee, arrivals,
    size, queued, parked, delivered, doneAt, parkedUntil, erasedAt, call, parent, readers, erasure, mayBeResent,
  } satisfies Record<keyof EnvelopeRecord, unknown>
}

/** When an envelope's content must go, retention aside. One that was only ever discarded has nobody to be kept for. */
export function deadlineOf({ policy, queued, parked, delivered, doneAt, parkedUntil }: EnvelopeRecord): number {
  const givenUp = queued > 0 ? undefined : parked > 0 ? parkedUntil : delivered ? undefined : doneAt
  return Math.min(policy.expires_at, givenUp ?? NEVER)
}

export function erasureOf(record: EnvelopeRecord, retentionMs: number): number {
  return Math.min(deadlineOf(record), (record.doneAt ?? Number.POSITIVE_INFINITY) + retentionMs)
}

const NOTICES = ' notices'

/** The name of the feed that holds a peer's notices of erasure. No identity has a space. */
export function noticeFeedOf(peer: string): string {
  return peer + NOTICES
}

/** Undefined for an item that is a release. */
export function peerOfNotice({ peer }: FeedItem): string | undefined {
  return peer.endsWith(NOTICES) ? peer.slice(0, -NOTICES.length) : undefined
}

export function isRelease(item: FeedItem): boolean {
  return peerOfNotice(item) === undefined
}

/** Unknown for an envelope that the store does not have, unless whoever asked to erase it named its origin. */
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

export function isRequest(record: DecisionRecord): record is RequestRecord {
  return record.status === 'accepted' && record.call?.role === 'request'
}

export function holdsContent(record: DecisionRecord): record is EnvelopeRecord {
  return record.status === 'accepted' && record.size > 0
}
