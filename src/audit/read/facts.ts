// What the records say about each envelope, as plain data that can wait on disk until all of it has been read.
import { type Hop, MAX_STAMPS } from '../../chain/chain.js'
import type { Key } from '../../chain/trust.js'
import type { Trail } from '../../envelope/message.js'
import type { EntryOf } from '../../evidence/entry.js'
import type { Confirmation } from '../../evidence/erasure.js'
import type { ReceiptEntry } from '../../evidence/receipt.js'
import type { Place } from '../../sovereignty/places.js'
import type { Policy } from '../../sovereignty/policy.js'
import type { Subject } from '../finding.js'
import type { Position } from '../spill.js'

/** Who says so, where, and when by their own clock. What was given as a file has `seq` 0. */
export interface Recorded extends Position {
  gateway: string
  seq: number
  at: number
  /** It is from an export's opening, which tells of something outside the export's entries. */
  isCarried?: boolean
}

export interface Header {
  messageId: string
  topic: string
  policy: Policy
  publishedAt?: number
  /** The whole header of a Myelin envelope, which its digest does not let anyone check. */
  myelin?: string
}

/** A stamp, placed by its key if it states no location. */
export interface Stamp extends Omit<Hop, 'keyId'> {
  /** The id of its key, if that is revoked and no later stamp of its chain is a witness. */
  revokedKey?: string
}

export interface Release {
  to: string
  /** Where the stamp, or else the terms, place the recipient, unless its card has never had it there. */
  location?: Place
  stamp: Stamp
  fault?: string
}

/** A gateway had the envelope in hand, or its last holder did, if it is `saved` as a file or a proof. */
export interface Arrival extends Recorded {
  type: 'admitted' | 'repeat' | 'restamped' | 'refused' | 'saved'
  digest: string
  header: Header
  from: string
  /** Where the gateway was. */
  place?: Place
  /** The chain that it came with. */
  stamps: Stamp[]
  releases: Release[]
  withheld: { peer: string; code: string; location?: Place }[]
  authentic: boolean
  /** Why the gateway refused it. */
  code?: string
  /** What the audit found wrong with the record. */
  fault?: string
  /** It was admitted for nobody, though the terms route it somewhere. */
  stranded?: boolean
  /** What its ledger says, or what a saved envelope shows. A proof shows neither. */
  sealed?: boolean
}

/** One entry of a receipt that `gateway` keeps. */
export interface Answer extends Recorded {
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
  /** Where the terms placed the peer by then. */
  location?: Place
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

/** When, and with which key, a statement that has been verified was signed. */
export interface Signing {
  keyId: string
  at: number
}

/** A gateway was asked `by` someone to erase it. */
export interface Ask extends Recorded {
  type: 'erasure-asked'
  digest: string
  origin?: string
  by: string
  passedTo: string[]
  /** Its request applies only to an envelope that has also passed through these gateways. */
  through?: string[]
  /** It repeats a request from lost history. */
  again?: boolean
  /** The gateway had no record of the envelope, and so could not check the asker's right. */
  forgotten?: boolean
  /** Whether the terms show that the envelope was published at this gateway, or that it was not. */
  isAtOrigin?: boolean
  /** Whether the terms of that day call the asker a gateway. */
  isByGateway: boolean
  hasRequest: boolean
  signing?: Signing
}

/** A confirmation `by` some gateway, which `gateway` had `from` a partner. */
export interface HeldConfirmation extends Recorded, Pick<Confirmation, 'digest' | 'by' | 'onward'> {
  type: 'erasure-confirmed'
  from: string
  erasedAt: number
  signing: Signing
}

/** A gateway's own word on how a peer took the news of an erasure. */
export interface Telling extends Recorded {
  type: 'erasure-told' | 'erasure-unconfirmed'
  digest: string
  origin?: string
  to: string
  code?: string
}

export type RequestFact = Ask | HeldConfirmation | Telling

export type Fact = Arrival | Answer | Settlement | CarriedDelivery | Erasure | Derivation | RequestFact

/** A receipt as a whole, filed under the ledger head that it names. */
export interface HeldReceipt extends Recorded {
  head: string
  issuer: string
  keyId: string
  issuedAt: number
  /** Whether it accepts anything, so that its issuer wrote an entry at that time. */
  accepts: boolean
}

/** Refusals of what was not authentic, whose entries name no envelope. */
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
  return { messageId, topic, policy, publishedAt, myelin: format === 'myelin' ? headerText : undefined }
}

/** `keys` are those that the verifier found, by stamp. */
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
