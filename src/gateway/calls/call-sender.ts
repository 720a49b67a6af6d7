// Sends one peer's call requests and replies, over a link or over its sockets. Each request and each piece of a reply
// is its own ordering key, so none waits for another. The caller's gateway puts the pieces in order.

import { groupBy, inRuns, merged } from '../../base/collections.js'
import { latest } from '../../base/latest.js'
import { Refusal, reasonOf } from '../../base/refusal.js'
import { wantsEndlessReply } from '../../envelope/call.js'
import { attributesIn } from '../../envelope/stored-attributes.js'
import type { Outgoing } from '../delivery/feed.js'
import type { OutboxContext } from '../delivery/outbox.js'
import type { Attempt, Outcome, Sender } from '../delivery/scheduler.js'
import type { Report } from '../delivery/transport.js'
import type { Claims, Destination } from './claims.js'

/** Failures that a retry before the call's timeout will not fix. */
const PERMANENT_FAILURES =
  /^(unauthenticated|unknown-key|key-revoked|peer-removed|location-mismatch|clock-skew|greeting-invalid)$/

export interface CallTarget {
  /** The token of the partner's store that the requests are meant for. */
  store?: string
  /** Whether they have been sent to that store before. */
  isRepeat?: boolean
  /** Whether the replies to the requests may have several pieces. */
  streams?: boolean
}

/** Hands calls to a peer. Any number of sends may be in flight at once. */
export interface CallTransport {
  capacity: { count: number; bytes: number }
  /** A partner's store is unknown until it has answered a greeting. A hub must never be sent a request twice. */
  readonly destination?: Destination
  /** A greeting is due before the next send. It may fail, so a request is not claimed until it has been answered. */
  readonly mustGreet?: boolean
  /** The peer is known to give only whole replies. */
  readonly lacksStreams?: boolean
  /** Whether the peer takes a request that is a file. By default it does. */
  takesFiles?(signal: AbortSignal): Promise<boolean>
  /** While this is false, nothing is sent. */
  readonly takesCalls?: boolean
  /** Whether another process may be sending the same calls. This sender then cannot know that a call was never sent. */
  isShared?: boolean
  /** Resolves once the peer's location is confirmed. Called before content is read. */
  greet?(signal: AbortSignal): Promise<void>
  /** Returns an outcome for a call that this transport cannot take now. Such a call is not claimed. */
  decline?(call: Outgoing): Outcome | undefined
  sendCalls(calls: Outgoing[], signal: AbortSignal, target: CallTarget): Promise<Report>
}

export type CallsContext = OutboxContext & { claims: Claims }

type Outcomes = Map<number, Outcome | Promise<Outcome>>

export class CallSender implements Sender<number> {
  readonly type = 'call'
  /** The calls that are due together are read, claimed and sent together. */
  readonly #due = new Map<number, AbortSignal>()
  readonly #dispatch = latest(() => this.#dispatchDue())
  /** Positions that may have reached the peer. An earlier process may have sent any position up to `#inherited`. */
  readonly #sent = new Set<number>()
  readonly #inherited: number
  /** A sender is replaced when the store rolls back, and must not settle positions of the new history. */
  readonly #losses: number

  constructor(
    private readonly options: CallsContext,
    private readonly peer: string,
    private readonly transport: CallTransport,
  ) {
    this.#inherited = options.writer.peer(peer).tail
    this.#losses = options.writer.losses
  }

  keys(): number[] {
    const { calls = [] } = this.options.writer.peer(this.peer)
    return calls.length > 0 && this.transport.takesCalls !== false ? calls : []
  }

  async send(position: number, { signal }: Attempt): Promise<Outcome> {
    this.#due.set(position, signal)
    // A call that is left out can no longer be sent, and leaves the queue when it expires.
    return (await this.#dispatch()).get(position) ?? 'sent'
  }

  async #dispatchDue(): Promise<Outcomes> {
    const signals = new Map(this.#due)
    const due = [...signals.keys()]
    this.#due.clear()
    const queued = new Set(this.keys())
    for (const position of this.#sent) if (!queued.has(position)) this.#sent.delete(position)
    const window = new Set(await this.options.outbox.callWindow(this.peer))
    const outcomes: Outcomes = new Map(due.flatMap((each) => (window.has(each) ? [] : [[each, 'idle']])))
    const positions = due.filter((each) => window.has(each))
    try {
      if (positions.length > 0) await this.#start(positions, signals, outcomes)
    } catch (failure) {
      await this.#giveUp(positions, failure)
      for (const position of positions) outcomes.set(position, 'retry')
    }
    return outcomes
  }

  /** A batch uses the signal of its first call. One signal for all batches would have hundreds of listeners. */
  async #start(positions: number[], signals: Map<number, AbortSignal>, outcomes: Outcomes): Promise<void> {
    const { peer, transport } = this
    const { outbox, claims } = this.options
    const signalOf = ([first = 0]: number[]): AbortSignal => signals.get(first) as AbortSignal
    await transport.greet?.(signalOf(positions))
    const due = await outbox.forCalls(peer, positions)
    const lacksFiles = due.some(({ file }) => file) && (await transport.takesFiles?.(signalOf(positions))) === false
    const calls = due.filter((call) => {
      const declined = this.#withdraw(call, lacksFiles) ?? transport.decline?.(call)
      if (declined) outcomes.set(call.position, declined)
      return !declined
    })
    // A request that is claimed and then not sent would count as one that may have run.
    signalOf(positions).throwIfAborted()
    const to = transport.destination ?? 'hub'
    const { fresh, repeats, inDoubt } = await claims.take(peer, calls, to)
    const follow = (batch: Outgoing[], outcome: Promise<Outcome>): void => {
      const caught = outcome.catch((): Outcome => 'retry')
      for (const { position } of batch) outcomes.set(position, caught)
    }
    // A hub's request is in doubt while another process has sent it, and that process will record the outcome.
    if (inDoubt.length > 0 && !(transport.isShared && to === 'hub'))
      follow(inDoubt, this.#refuse(positionsOf(inDoubt), 'outcome-unknown'))
    const transmit = (group: Outgoing[], target: CallTarget): void => {
      for (const [streams, alike] of groupBy(group, ({ request }) => request?.call.mayStream !== undefined))
        for (const batch of batchesOf(alike, transport.capacity))
          follow(batch, this.#transmit(batch, signalOf(positionsOf(batch)), merged(target, { streams })))
    }
    transmit(fresh, { store: to === 'hub' ? undefined : to.token })
    for (const [store, group] of repeats) transmit(group, { store, isRepeat: true })
  }

  /** Gives up a request whose call has ended since its last attempt, or that needs a feature which the peer lacks. */
  #withdraw(call: Outgoing, lacksFiles: boolean): Promise<Outcome> | undefined {
    const code =
      (call.request?.call.failure && 'outcome-unknown') ||
      (lacksFiles && call.file && 'envelope-too-large') ||
      (this.transport.lacksStreams && needsStream(call) && 'streaming-unsupported')
    return code ? this.#refuse([call.position], code).catch((): Outcome => 'retry') : undefined
  }

  async #transmit(calls: Outgoing[], signal: AbortSignal, target: CallTarget): Promise<Outcome> {
    for (const { position } of calls) this.#sent.add(position)
    const { settlements, failure, cutOff } = await this.transport.sendCalls(calls, signal, target)
    await this.options.outbox.settleCalls(this.peer, settlements, this.#losses)
    // A partner that asks for a file's parts a second time must wait for a backoff.
    const isStuck = cutOff && target.isRepeat && calls[0]?.file
    return failure || isStuck ? 'retry' : cutOff ? 'done' : 'sent'
  }

  /** After a permanent failure, fails the calls that were never sent. */
  async #giveUp(positions: number[], failure: unknown): Promise<void> {
    if (this.transport.isShared || !(failure instanceof Refusal && PERMANENT_FAILURES.test(failure.code))) return
    const unsent = positions.filter((position) => position > this.#inherited && !this.#sent.has(position))
    if (unsent.length === 0) return
    this.options.log('warn', 'call-not-sent', { peer: this.peer, error: reasonOf(failure) })
    await this.#refuse(unsent, failure.code)
  }

  async #refuse(positions: number[], code: string): Promise<Outcome> {
    const refused = positions.map((position): [number, string] => [position, code])
    await this.options.outbox.settleCalls(this.peer, [{ delivered: [], refused }], this.#losses)
    return 'sent'
  }
}

function needsStream({ request, text }: Outgoing): boolean {
  const attributes = request ? attributesIn(text) : {}
  return wantsEndlessReply(attributes['http.method'], attributes['http.header.accept'])
}

function positionsOf(calls: Outgoing[]): number[] {
  return calls.map(({ position }) => position)
}

/** A file goes alone. */
function batchesOf(calls: Outgoing[], { count, bytes }: CallTransport['capacity']): Outgoing[][] {
  return inRuns(calls, bytes, ({ size, file }) => (file ? bytes + 1 : Math.max(size, bytes / count)))
}
