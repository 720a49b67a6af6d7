// A connector is one way to reach a peer. It defines its settings, how to send and receive, and a probe for `check`.

import type { Clock } from '../../base/clock.js'
import type { SignedDocument, Swap } from '../../chain/document.js'
import type { CallProgress } from '../../client/answer.js'
import type { Network } from '../../client/network.js'
import type { BatchAnswer } from '../../client/protocol.js'
import type { LinkKind } from '../../config/schema.js'
import type { Peer, Setup } from '../../config/setup.js'
import type { FailureNotice } from '../../evidence/call-failure.js'
import type { ErasureAnswer, HubNotice } from '../../evidence/erasure.js'
import type { RequestRecord } from '../../store/records.js'
import type { Submission } from '../admission/inspect.js'
import type { CallTransport } from '../calls/call-sender.js'
import type { EnvelopeSink } from '../delivery/transport.js'
import type { FileTransport } from '../files/file-sender.js'
import type { IncomingParts } from '../files/incoming.js'
import type { Payload } from '../files/payload.js'
import type { PeerHealth } from '../health.js'
import type { Log } from '../log.js'
import type { OwnApi, PartnerApi } from '../partner/api.js'

/** Reads a file that a setting names. */
export type ReadFile = (path: string) => string

export interface Connector<Settings = unknown, Plan = unknown> extends LinkKind<Settings> {
  /** Returns everything that a link depends on, as plain data, or throws. A link is replaced when its plan changes. */
  plan(peer: Peer & Settings, setup: Setup, readFile: ReadFile): Plan
  /** A link must catch its own failures, report each to `health`, and retry. */
  open(plan: Plan, context: LinkContext): Link
  /**
   * For `stampgate check`: tests the link without delivering anything. Returns what it found, or throws the failure.
   */
  probe(plan: Plan, context: CallContext): Promise<string>
}

export interface Link {
  /** Called once for each shard, if the connector delivers envelopes. */
  sink?(shard: number): EnvelopeSink
  /** Called once for each shard, if the connector carries calls. */
  transport?(shard: ShardIngress): CallTransport
  /** Called once for each shard, if the link sends files to a partner. */
  files?(shard: number): FileTransport
  /** Sends notices of erasures to a hub. Answers are in the order of the notices. Throws if the hub is unreachable. */
  notify?(notices: HubNotice[], signal: AbortSignal): Promise<ErasureAnswer[]>
  /** The features that a partner's gateway claims now. */
  features?(signal: AbortSignal): Promise<string[]>
  /** Greets a partner's gateway now, outside the schedule, to learn its time. */
  greet?(signal: AbortSignal): Promise<unknown>
  /** Present if the peer is a partner's gateway. */
  partner?: PartnerApi
  stop?(): Promise<unknown>
}

/** What a link needs to make an HTTP request to a peer. */
export interface CallContext {
  peer: string
  setup(): Setup
  clock: Clock
  network: Network
  /** The signed documents that this gateway holds. */
  documents: {
    tag(): string | undefined
    offer(have: Swap['have']): Promise<Swap>
    take(documents: SignedDocument[], from: string): Promise<void>
  }
}

export interface LinkContext extends CallContext {
  log: Log
  health: PeerHealth
  memoryBudget(): number
  nextTurn(): Promise<void>
  /** Settles once the link that this one replaces has stopped. */
  predecessor: Promise<unknown>
  /** Present only in the process that runs shard 0, so that the gateway receives each peer's envelopes once. */
  ingress?: Ingress
  /** Reports that the peer is reachable again, so that senders cut their backoff short. */
  hurry(): void
  /** Reports that a partner has answered a greeting. `run` changes whenever the partner restarts. */
  greeted(run: string, features?: string[]): void
  /** The token of our own store. Only the process that runs shard 0 knows it. */
  storeToken(): string | undefined
  ownApi(): OwnApi
  /** What this gateway can do. */
  features: string[]
  /** The payload of an envelope that was released to the peer, and the peer's upload that has this ticket. */
  payload(digest: string, topic: string): Promise<Payload>
  upload(ticket: string): IncomingParts
  /** Aborts when the gateway stops. */
  signal: AbortSignal
}

/** How a link to a service submits the replies to one shard's calls. */
export interface ShardIngress extends Pick<Ingress, 'admit'> {
  index: number
  /** Reports that these call requests will get no whole reply. */
  fail(notices: FailureNotice[]): Promise<void>
  /** Waits until the caller has read more than `known` pieces of the reply, or the call has ended. */
  awaitRead(request: RequestRecord, known: number): Promise<CallProgress>
}

/** How a link submits what it receives from a hub. */
export interface Ingress {
  /** Resolves once the envelopes are committed or refused. */
  admit(submissions: Submission[]): Promise<BatchAnswer>
  /** The link's own state, as `keep` last stored it. */
  note<T>(): Promise<T | undefined>
  /** The hub's own ids for these aliases. */
  aliases(aliases: string[]): Promise<Map<string, string>>
  /**
   * Stores these in one commit. `dropped` counts messages that were lost before admission, and `isInexact` says that
   * this count may be wrong.
   */
  keep(what: {
    note?: unknown
    aliases?: [alias: string, id: string][]
    dropped?: number
    isInexact?: boolean
  }): Promise<void>
}
