// What the records say about each envelope. Facts are plain data, so they can stay on disk until all input is read.

import { type Hop, MAX_STAMPS } from '../../chain/chain.js'
import type { Key } from '../../chain/trust.js'
import { type CallRole, callRoleOf } from '../../envelope/call.js'
import { FORMATS } from '../../envelope/formats.js'
import type { Trail } from '../../envelope/message.js'
import type { EntryOf } from '../../evidence/entry.js'
import type { Confirmation } from '../../evidence/erasure.js'
import type { Operator } from '../../evidence/operator.js'
import type { ReceiptEntry } from '../../evidence/receipt.js'
import type { Place } from '../../sovereignty/places.js'
import type { Policy } from '../../sovereignty/policy.js'
import type { Subject } from '../finding.js'
import type { Position } from '../spill.js'

/** Which gateway recorded a fact, where, and when by its own clock. A saved envelope or proof has `seq` 0. */
export interface Recorded extends Position {
  gateway: string
  seq: number
  at: number
  /** The fact is from an export's opening line, which lists work recorded outside the export's entries. */
  isCarried?: boolean
}

export interface Header {
  messageId: string
  topic: string
  policy: Policy
  publishedAt?: number
  callRole?: CallRole
  /** The whole header, if it cannot be checked against the digest. It is then only its gateway's claim. */
  claimed?: string
}

/** A stamp. If it states no location, `location` is that of its key. */
export interface Stamp extends Omit<Hop, 'keyId'> {
  /** The id of the stamp's key, if that key is revoked and no later stamp in the chain witnesses this stamp. */
  revokedKey?: string
}

export interface Release {
  to: string
  /**
   * The recipient's location by the stamp, or else by the terms. If its card never had it there, the card's location.
   */
  location?: Place
  stamp: Stamp
  fault?: string
}

/**
 * A gateway received the envelope. With the type `saved`, it is from a file or a proof, and `gateway` stamped it last.
 */
export interface Arrival extends Recorded {
  type: 'admitted' | 'repeat' | 'restamped' | 'refused' | 'saved'
  digest: string
  header: Header
  from: string
  /** Where the gateway was. */
  place?: Place
  /** The stamps that the envelope arrived with. */
  stamps: Stamp[]
  releases: Release[]
  withheld: { peer: string; code: string; location?: Place }[]
  authentic: boolean
  /** The purpose that the gateway's label gives it. */
  purpose?: string
  /** Why the gateway refused it. */
  code?: string
  /** What the audit found wrong with the record. */
  fault?: string
  /** The gateway admitted it and wrongly released it to nobody. See `isStranded`. */
  stranded?: boolean
  /** Whether it was sealed, according to the ledger or the saved envelope. A proof does not say. */
  sealed?: boolean
}

/** One entry of a receipt that `gateway` keeps. */
export interface ReceiptAnswer extends Recorded {
  type: 'answer'
  digest: string
  issuer: string
  keyId: string
  location: Place
  issuedAt: number
  status: ReceiptEntry['status']
  code?: string
  signature?: string
}

/** What a gateway says became of its release to one peer. */
export interface Settlement extends Recorded {
  type: 'delivered' | 'parked' | 'withheld' | 'redriven' | 'discarded' | 'lost'
  digest: string
  to: string
  code?: string
  operator?: Operator
  /** Where the terms placed the peer by then. */
  location?: Place
}

/** A hub asked for the envelope or its payload by digest. */
export interface Fetch extends Recorded {
  type: 'fetched'
  digest: string
  to: string
}

/** From now on only work queues need the content. With `hasEnded`, that is no longer so. */
export interface KeptForQueues extends Recorded {
  type: 'kept'
  digest: string
  hasEnded: boolean
}

/** A release that was still queued or parked when an export began. */
export interface CarriedDelivery extends Recorded {
  type: 'carried'
  /** It is a call's request or reply. */
  call?: boolean
  digest: string
  origin?: string
  to: string
}

export interface Erasure extends Recorded, Readonly<EntryOf<'erased'>['envelopes'][number]> {
  type: 'erased'
}

/** Filed under the parent's digest. */
export interface Derivation extends Position {
  type: 'derivative'
  digest: string
  child: Subject
}

/** When a verified statement was signed, and with which key. */
export interface SignatureInfo {
  keyId: string
  at: number
}

/** A gateway recorded that `by` asked it to erase the envelope. */
export interface Ask extends Recorded {
  type: 'erasure-asked'
  digest: string
  origin?: string
  by: string
  operator?: Operator
  passedTo: string[]
  /** The request applies only to an envelope that has also passed through these gateways. */
  through?: string[]
  /** The entry repeats a request whose first record was lost in a restore. */
  again?: boolean
  /** The gateway had no record of the envelope, so it could not check the requester's right to erase it. */
  forgotten?: boolean
  /** Whether the terms show that the envelope was published at this gateway, or that it was not. */
  isAtOrigin?: boolean
  /** Whether the terms then in force call the requester a gateway. */
  isByGateway: boolean
  hasRequest: boolean
  /** `request` is a request by `by` to erase a data subject, and `envelope` is one envelope that such a request covers. */
  forSubject?: 'request' | 'envelope'
  signing?: SignatureInfo
}

/** An erasure confirmation that `by` signed, and that `gateway` received from its partner `from`. */
export interface HeldConfirmation extends Recorded, Pick<Confirmation, 'digest' | 'by' | 'onward' | 'of_subject'> {
  type: 'erasure-confirmed'
  from: string
  erasedAt: number
  signing: SignatureInfo
}

/** A gateway's own record of how a peer responded to the notice of an erasure. */
export interface NoticeResult extends Recorded {
  type: 'erasure-told' | 'erasure-unconfirmed'
  digest: string
  origin?: string
  to: string
  code?: string
}

export type RequestFact = Ask | HeldConfirmation | NoticeResult

export type Fact =
  Arrival | ReceiptAnswer | Settlement | Fetch | KeptForQueues | CarriedDelivery | Erasure | Derivation | RequestFact

export interface OperatorAction extends Recorded {
  operator: Operator
  words: string
}

/** A receipt as a whole, filed under the ledger head that it names. */
export interface HeldReceipt extends Recorded {
  head: string
  issuer: string
  keyId: string
  issuedAt: number
  /** Whether the receipt accepts any envelope. If so, its issuer wrote an entry at that time. */
  accepts: boolean
}

/** Refusals of envelopes that could not be authenticated. Their entries name no envelope. */
export interface UnnamedRefusal extends Recorded {
  from: string
  place?: Place
  code: string
  count: number
}

export function isArrival(fact: Fact): fact is Arrival {
  return 'stamps' in fact
}

export function isRequestFact(fact: Fact): fact is RequestFact {
  return fact.type.startsWith('erasure-')
}

export function headerOf({ format, messageId, topic, policy, publishedAt, headerText }: Trail): Header {
  const claimed = FORMATS[format].signsContent ? headerText : undefined
  return { messageId, topic, policy, publishedAt, callRole: callRoleOf({ format, messageId }), claimed }
}

/** `keys` has the key that the verifier found for each stamp. */
export function stampsOf({ hops }: Trail, keys: (Key | undefined)[]): Stamp[] {
  return hops
    .slice(0, MAX_STAMPS + 1)
    .map(({ identity, stampedBy, at, location, to, toLocation, signature }, index) => ({
      identity,
      stampedBy,
      at,
      location: location ?? keys[index]?.location,
      to,
      toLocation,
      signature,
    }))
}

/** The envelope as it came, or as it left by one release. */
export function subjectOf({ digest, header, stamps }: Arrival, release?: Release): Subject {
  const { messageId, topic, policy } = header
  return { digest, messageId, topic, policy, hops: release ? [...stamps, release.stamp] : stamps }
}
