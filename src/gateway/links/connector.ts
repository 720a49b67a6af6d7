// A connector is one way to reach a peer: its settings, its outlet, its inlet and its probe.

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
  /** All that a link is made from, as plain data. It may throw. A link is replaced when its plan changes. */
  plan(peer: Peer & Settings, setup: Setup, readFile: ReadFile): Plan
  /** No fault in a link may escape it: each is reported to `health`, and tried again. */
  open(plan: Plan, context: LinkContext): Link
  /** For `stampgate check`: tries what the link would do, and delivers nothing. It says what it found, or throws why not. */
  probe(plan: Plan, context: CallContext): Promise<string>
}

export interface Link {
  /** Asked once for each shard, if the connector delivers. */
  sink?(shard: number): EnvelopeSink
  /** The same, if it carries calls. */
  transport?(shard: ShardIngress): CallTransport
  /** Tells a hub of erasures, if the connector delivers. Answers are in the order of the notices. It throws if the hub is away. */
  notify?(notices: ErasureNotice[], signal: AbortSignal): Promise<ErasureAnswer[]>
  /** Asks a partner's gateway to erase. It throws if the partner is away. */
  askToErase?(erasures: PendingErasure[], signal: AbortSignal): Promise<ErasureAnswer[]>
  /** Asks a partner's gateway out of turn, for its time. */
  greet?(signal: AbortSignal): Promise<unknown>
  /** A partner's gateway, as a log and as a witness. */
  ledgerApi?: PartnerLedgerApi
  stop?(): Promise<unknown>
}

/** What it takes to call a peer. */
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
  /** Only where shard 0 is, so that a gateway takes each peer's envelopes in once. */
  ingress?: Ingress
  /** The peer is back, so outlets need not sit out their wait. */
  hurry(): void
  /** A partner's gateway has answered a greeting, and named its run. */
  greeted(run: string, features?: string[]): void
  /** The token of our own store. It is known only where shard 0 is. */
  storeToken(): string | undefined
  /** This gateway's, towards the peer. */
  ownLedgerApi(): PartnerLedgerApi
  /** Aborts when the gateway stops. */
  signal: AbortSignal
}

/** Where a link hands in what comes from its peer. */
export interface AdmissionApi {
  /** Resolves once the peer's envelopes are committed or refused. */
  admit(submissions: Submission[], forStore?: string): Promise<{ results: Result[]; receipts: Receipt[] }>
  /** Requests that the peer was handed will get no reply. */
  fail(notices: FailureNotice[]): Promise<void>
}

export interface ShardIngress extends AdmissionApi {
  index: number
}

/** For whichever shards. */
export interface Ingress extends AdmissionApi {
  /** Erases what the peer asks for, if it may, and returns the answers. */
  erase(requests: ErasureRequest[]): Promise<ErasureAnswer[]>
  /** The link's own note, as it was last kept. */
  note<T>(): Promise<T | undefined>
  /** The hub's own ids for these aliases. */
  aliases(aliases: string[]): Promise<Map<string, string>>
  /** Stores these in one commit. `dropped` counts messages that were lost before they could be admitted, exactly or not. */
  keep(what: {
    note?: unknown
    aliases?: [alias: string, id: string][]
    dropped?: number
    isInexact?: boolean
  }): Promise<void>
}

/** What a batch came to. Whatever no settlement covers is sent again: at once, or with `failure` after a wait. */
export interface Report {
  settlements: Settlement[]
  failure?: unknown
  /** The failure may be this envelope's alone. */
  suspect?: Suspicion
  /** The batch never reached the peer, so those in flight behind it cannot land. */
  cutOff?: boolean
}

export function refusedAs(code: string, { position }: Outgoing): Report {
  return { settlements: [{ delivered: [], refused: [[position, code]] }] }
}

export interface Suspicion {
  /** The envelope is parked under this if others pass. */
  code: string
  /** Whose doing such a failure usually is. Where that is the peer's, others are tried much later and more rarely. */
  likely: 'envelope' | 'peer'
}

/** Hands envelopes to a peer. */
export interface EnvelopeSink {
  /**
   * The largest batch, and how many may be in flight at once without losing their order. With `lanes` above 1, that
   * many topics go side by side, one envelope at a time.
   */
  capacity: { count: number; bytes: number; depth: number; lanes?: number }
  /** The longest `Retry-After` that is honoured. */
  patienceMs: number
  /** Resolves once the far end is known to be where it should. Asked before content is read, and now and then. */
  greet?(signal: AbortSignal): Promise<void>
  /** `follows` says that the previous batch is still unsettled, and must land first. A throw settles nothing. */
  send(items: Outgoing[], follows: boolean, signal: AbortSignal): Promise<Report>
}

/** Hands calls to a peer. Any number of sends may be out at once. */
export interface CallTransport extends Pick<EnvelopeSink, 'greet'> {
  capacity: { count: number; bytes: number }
  /** Whether the peer acts on a request, and so must never be sent one twice. */
  isFinal?: boolean
  /** Otherwise the partner's store, as of its last greeting. */
  readonly store?: PartnerStore
  /** As an outlet's. `forStore` is the token of the partner's store that the requests are for. */
  send(items: Outgoing[], follows: boolean, signal: AbortSignal, forStore?: string): Promise<Report>
  tell?(notices: FailureNotice[], signal: AbortSignal): Promise<void>
}
