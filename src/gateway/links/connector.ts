// A connector is one way to reach a peer. It defines its settings, how to send and receive, and a probe for `check`.

import type { Clock } from '../../base/clock.js'
import type { Network } from '../../client/network.js'
import type { Result } from '../../client/protocol.js'
import type { LinkKind } from '../../config/schema.js'
import type { Peer, Setup } from '../../config/setup.js'
import type { FailureNotice } from '../../evidence/call-failure.js'
import type { ErasureAnswer, ErasureNotice, ErasureRequest } from '../../evidence/erasure.js'
import type { Receipt } from '../../evidence/receipt.js'
import type { Submission } from '../admission/inspect.js'
import type { PartnerStore } from '../calls/claims.js'
import type { Outgoing } from '../delivery/feed.js'
import type { Settlement } from '../delivery/settle.js'
import type { PendingErasure } from '../erasure/requests.js'
import type { PeerHealth } from '../health.js'
import type { Log } from '../log.js'
import type { PartnerLedgerApi } from '../witnessing/ledger-api.js'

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
  /** Sends notices of erasures to a hub. Answers are in the order of the notices. Throws if the hub is unreachable. */
  notify?(notices: ErasureNotice[], signal: AbortSignal): Promise<ErasureAnswer[]>
  /** Asks a partner's gateway to erase envelopes. Throws if the partner is unreachable. */
  askToErase?(erasures: PendingErasure[], signal: AbortSignal): Promise<ErasureAnswer[]>
  /** Greets a partner's gateway now, outside the schedule, to learn its time. */
  greet?(signal: AbortSignal): Promise<unknown>
  /** The partner's API for witnessing and recovery. */
  ledgerApi?: PartnerLedgerApi
  stop?(): Promise<unknown>
}

/** What a link needs to make an HTTP request to a peer. */
export interface CallContext {
  peer: string
  setup(): Setup
  clock: Clock
  network: Network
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
  /** This gateway's ledger API, as this peer may use it. */
  ownLedgerApi(): PartnerLedgerApi
  /** Aborts when the gateway stops. */
  signal: AbortSignal
}

/** How a link submits what it receives from its peer. */
export interface AdmissionApi {
  /** Resolves once the peer's envelopes are committed or refused. */
  admit(submissions: Submission[], forStore?: string): Promise<{ results: Result[]; receipts: Receipt[] }>
  /** Reports that these call requests, which were sent to the peer, will get no reply. */
  fail(notices: FailureNotice[]): Promise<void>
}

export interface ShardIngress extends AdmissionApi {
  index: number
}

/** Routes each submission to its shard. */
export interface Ingress extends AdmissionApi {
  /** Carries out the erasure requests that the peer is entitled to make, and returns an answer to each. */
  erase(requests: ErasureRequest[]): Promise<ErasureAnswer[]>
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

/**
 * The outcome of a batch. Envelopes that no settlement covers are sent again: after a backoff if there is a `failure`,
 * and otherwise at once.
 */
export interface Report {
  settlements: Settlement[]
  failure?: unknown
  /** Set if this envelope, and not an outage, may have caused the failure. */
  suspect?: Suspicion
  /** The batch never reached the peer, so the peer cannot commit the later batches that are in flight. */
  cutOff?: boolean
}

export function refusedAs(code: string, { position }: Outgoing): Report {
  return { settlements: [{ delivered: [], refused: [[position, code]] }] }
}

export interface Suspicion {
  /** The envelope is parked with this code if the peer accepts a later envelope. */
  code: string
  /** The usual cause of such a failure. If it is the peer, later envelopes are tried much later and more rarely. */
  likely: 'envelope' | 'peer'
}

/** Hands envelopes to a peer. */
export interface EnvelopeSink {
  /**
   * `count` and `bytes` limit a batch. `depth` is how many batches may be in flight without losing their order. With
   * `lanes` above 1, that many topics are sent concurrently, each one envelope at a time.
   */
  capacity: { count: number; bytes: number; depth: number; lanes?: number }
  /** The longest `Retry-After` that is honoured. */
  patienceMs: number
  /** Resolves once the peer's location is confirmed. Called before content is read, and periodically when idle. */
  greet?(signal: AbortSignal): Promise<void>
  /**
   * `follows` says that the previous batch is still in flight, and the peer must commit that batch first. If this
   * throws, no envelope is settled.
   */
  send(items: Outgoing[], follows: boolean, signal: AbortSignal): Promise<Report>
}

/** Sends calls to a peer. Any number of sends may be in flight at once. */
export interface CallTransport extends Pick<EnvelopeSink, 'greet'> {
  capacity: { count: number; bytes: number }
  /** Whether the peer executes requests itself. Such a peer must never be sent a request twice. */
  isFinal?: boolean
  /** For a partner's gateway: its store, as of its last greeting. */
  readonly store?: PartnerStore
  /** Like `EnvelopeSink.send`. `forStore` is the token of the partner's store that the requests are meant for. */
  send(items: Outgoing[], follows: boolean, signal: AbortSignal, forStore?: string): Promise<Report>
  tell?(notices: FailureNotice[], signal: AbortSignal): Promise<void>
}
