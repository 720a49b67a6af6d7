// What the hubs at the two ends do with an open call: the caller reads the reply, the hub that answers follows its
// progress, and either may end the call. All of it goes through the store, so any process may serve any of them.

import { wait } from '../../base/clock.js'
import type { Code } from '../../base/codes.js'
import { foreignCode, statusOf } from '../../base/codes.js'
import { attempt, Refusal } from '../../base/refusal.js'
import type { Bearer } from '../../chain/jwt.js'
import type { CallProgress } from '../../client/answer.js'
import { CALL_SECONDS } from '../../envelope/call.js'
import { replyIdOf } from '../../envelope/pieces.js'
import type { CallFailure, FailureNotice, ReadNotice } from '../../evidence/call-failure.js'
import { whereabouts } from '../../evidence/call-outcome.js'
import { reasonFor } from '../../evidence/reasons.js'
import type { RequestRecord } from '../../store/records.js'
import { isAccepted, isRequest } from '../../store/records.js'
import type { Lookup } from '../../store/store.js'
import type { RouteRules } from '../../terms/route-rules.js'
import { toolRoutesOf } from '../../terms/terms.js'
import { stillEntitled } from '../auth.js'
import { askerOf, deadlineOfCall, openStreamOf } from '../commit/call-state.js'
import type { Transaction } from '../commit/transaction.js'
import { stopping } from '../commit/writer.js'
import type { OutboxContext } from '../delivery/outbox.js'
import { endCall, endOverdueCalls, takeFailures, takeReads } from './endings.js'

/** The statuses that are passed on to the caller. Others would mislead it, for example by implying a bad token. */
const FORWARDED_STATUSES = [400, 403, 405, 409, 413, 429, 502, 504]

const RETRY_MS = 200

/** A client that has lost its connection sends its request again within this time. */
const RECONNECT_MS = 500

/** The longest that a hub's question about a call's progress is left unanswered. */
const POLL_MS = 20_000

/** The methods that `Gateway` calls on a shard. Arguments and results are plain data. */
export type OpenCallsApi = Pick<OpenCalls, 'readPiece' | 'progress' | 'end' | 'takeFailures' | 'takeReads'>

export interface ReadPiece {
  /** The envelope, as JSON. */
  text: string
  isLast: boolean
  /** With the first piece: the routes whose `tools` limit the reply, if any do. */
  toolRoutes?: RouteRules[]
}

interface Waiter {
  isCaller: boolean
  /** Ends the wait if its condition holds. */
  look(): void
  fail(reason: Refusal): void
}

export class OpenCalls {
  readonly #waiters = new Set<Waiter>()
  #isStopping = false

  constructor(private readonly options: OutboxContext) {}

  /**
   * Returns a piece of the reply to one of this hub's requests, or throws the reason why there is none. Transient errors
   * are retried here, because a caller that is told to try again would make the service act twice. With `reports`, the
   * service's side is told that the earlier pieces have been read.
   */
  async readPiece(
    bearer: Bearer,
    digest: string,
    index: number,
    reports: boolean,
    hasGone?: () => boolean,
  ): Promise<ReadPiece> {
    const { clock, writer } = this.options
    const start = clock.now()
    for (let request: RequestRecord | undefined; ; await wait(clock, RETRY_MS)) {
      try {
        request ??= await this.#find(digest, (found) => askerOf(found) === bearer.id)
        if (reports) await this.takeReads(bearer.id, [{ digest, topic: request.topic, read: index }])
        return await this.#collect(bearer, request, index, hasGone)
      } catch (error) {
        const isTransient = !(error instanceof Refusal) || statusOf(error.code) === 503
        const usual = start + (request?.call.mayStream?.timeoutMs ?? CALL_SECONDS.usual * 1000)
        const until =
          request && index === 0 ? request.policy.expires_at : ((request && deadlineOfCall(writer, request)) ?? usual)
        if (!isTransient || this.#isStopping || hasGone?.() || clock.now() + RETRY_MS >= until) throw error
      }
    }
  }

  /** For a subscriber that answers: `awaitRead`, for a limited time. */
  async progress({ id }: Bearer, digest: string, known: number): Promise<CallProgress> {
    const { writer, clock } = this.options
    await writer.catchUp()
    const request = await this.#find(digest, ({ call }) => call.to === id)
    return this.awaitRead(request, known, clock.now() + POLL_MS)
  }

  /** Waits until the caller has read more than `known` pieces, or the call has ended. */
  async awaitRead(request: RequestRecord, known: number, giveUpAt?: number): Promise<CallProgress> {
    const { writer, clock } = this.options
    const read = (): number => openStreamOf(writer, request)?.read ?? 0
    await this.#until(request, false, () => read() > known, giveUpAt)
    return (deadlineOfCall(writer, request) ?? 0) > clock.now() ? { read: read() } : {}
  }

  /**
   * Ends a call for the hub at either end of it. A caller that may repeat its request gives the time of its last attempt
   * as `askedAt`. The call then goes on if another attempt comes at once.
   */
  async end({ id }: Bearer, digest: string, code: 'cancelled' | 'reply-broken', askedAt?: number): Promise<void> {
    const { writer, clock } = this.options
    // A gateway that stops closes its callers' connections itself.
    if (this.#isStopping && code === 'cancelled') return
    if (askedAt !== undefined) await wait(clock, RECONNECT_MS)
    const end = async (tx: Transaction): Promise<void> => {
      const request = tx.withDigest(digest).find(isRequest)
      if (!request || (askerOf(request) !== id && request.call.to !== id)) throw notYours()
      const { failure, streamed, repeatedAt = 0 } = request.call
      const isOpen = deadlineOfCall(tx, request) !== undefined
      const isUnread = streamed && askerOf(request) === id && !failure
      if ((isOpen || isUnread) && repeatedAt <= (askedAt ?? repeatedAt)) await endCall(tx, request, code)
    }
    await writer.submit(end, { digests: [digest] })
  }

  takeFailures(from: string, notices: FailureNotice[]): Promise<void> {
    return this.options.writer.submit((tx) => takeFailures(tx, from, notices), digestsIn(notices))
  }

  takeReads(from: string, notices: ReadNotice[]): Promise<void> {
    return this.options.writer.submit((tx) => takeReads(tx, from, notices), digestsIn(notices))
  }

  /** Runs after every commit. */
  look(): void {
    for (const waiter of this.#waiters) waiter.look()
  }

  async stop(graceMs: number): Promise<void> {
    const { clock } = this.options
    this.#isStopping = true
    const hasCallers = (): boolean => [...this.#waiters].some(({ isCaller }) => isCaller)
    for (const waiter of this.#waiters) if (!waiter.isCaller) waiter.fail(stopping())
    for (const end = clock.elapsed() + graceMs; hasCallers() && clock.elapsed() < end; ) await wait(clock, 20)
    const advice = 'The gateway stopped before the reply came. The service may or may not have acted on the request.'
    for (const waiter of this.#waiters) waiter.fail(new Refusal('outcome-unknown', advice))
  }

  async #find(digest: string, isTheirs: (request: RequestRecord) => boolean): Promise<RequestRecord> {
    const request = (await this.options.store.find({ digests: [digest] })).find(isRequest)
    if (request && isTheirs(request)) return request
    throw notYours()
  }

  async #collect(bearer: Bearer, asked: RequestRecord, index: number, hasGone?: () => boolean): Promise<ReadPiece> {
    const { store, writer, outbox, setup, clock } = this.options
    const hasArrived = (): boolean => (openStreamOf(writer, asked)?.pieces ?? 0) > index
    await this.#until(asked, true, hasArrived)
    const current = async (): Promise<RequestRecord> => (await store.records([asked.id])).find(isRequest) ?? asked
    const found = hasArrived() ? await this.#streamed(asked, index) : await this.#closed(await current(), index)
    const [piece] = found ? await outbox.forCalls(bearer.id, [found.position]) : []
    // The read itself may have withheld the piece, which records a new failure.
    if (!found || !piece) {
      const ended = await current()
      throw refusalFor(ended.call.failure, ended)
    }
    const peer = attempt(() => stillEntitled(setup(), bearer, clock.now()))
    if (peer instanceof Refusal) throw refusalFor({ code: peer.code, by: setup().id, leg: 'reply' }, asked)
    const taken = { proof: 'call', delivered: [piece.position], refused: [] }
    if (!hasGone?.()) outbox.settleCalls(bearer.id, [taken]).catch(() => undefined)
    const toolRoutes = index === 0 ? toolRoutesOf(setup().terms, askerOf(asked), asked) : undefined
    return { text: piece.text, isLast: found.isLast, toolRoutes }
  }

  /** The caller still gets the pieces that came before a stream broke off, but nothing after an erasure. */
  async #closed(request: RequestRecord, index: number): Promise<{ position: number; isLast: boolean } | undefined> {
    const { reply, failure, streamed, answerer } = request.call
    if (!answerer) return failure || reply === undefined ? undefined : { position: reply, isLast: true }
    return index < (streamed?.pieces ?? 0) && failure?.code !== 'erased' ? this.#streamed(request, index) : undefined
  }

  async #streamed(
    { id, digest }: RequestRecord,
    index: number,
  ): Promise<{ position: number; isLast: boolean } | undefined> {
    const { store } = this.options
    const messageIds = [false, true].map((isLast) => replyIdOf(digest, { index, isLast }))
    const records = (await store.find({ messageIds })).filter(isAccepted)
    const record = records.find(({ call }) => call?.role === 'reply' && call.request === id)
    const [item] = record ? await store.itemsOf([record.id]) : []
    return item && { position: item.position, isLast: record?.messageId === messageIds[1] }
  }

  /** Resolves once `isReady`, or the call has closed, or its deadline has passed. */
  #until(
    request: RequestRecord,
    isCaller: boolean,
    isReady: () => boolean,
    giveUpAt = Number.POSITIVE_INFINITY,
  ): Promise<void> | undefined {
    const { clock, writer } = this.options
    const deadline = (): number | undefined => deadlineOfCall(writer, request)
    const isDone = (): boolean => deadline() === undefined || isReady()
    if (isDone()) return undefined
    if (this.#isStopping && !isCaller) throw stopping()
    return new Promise((resolve, reject) => {
      let cancel = (): void => undefined
      const finish = (reason?: Refusal): void => {
        cancel()
        this.#waiters.delete(waiter)
        if (reason) reject(reason)
        else resolve()
      }
      // A stream's deadline moves, so the timer looks again when it fires.
      const watchTime = (): void => {
        const ms = Math.min(deadline() ?? 0, giveUpAt) - clock.now()
        if (ms > 0) cancel = clock.after(ms, watchTime)
        else {
          // The ledger should say where the call stopped before anyone is told, but a store that hangs must not delay that.
          cancel = clock.after(RECONNECT_MS, finish)
          const done = (): void => finish()
          writer.submit(endOverdueCalls).then(done, done)
        }
      }
      const waiter: Waiter = { isCaller, look: () => void (isDone() && finish()), fail: finish }
      this.#waiters.add(waiter)
      watchTime()
    })
  }
}

function digestsIn(notices: { digest: string }[]): Lookup {
  return { digests: notices.map(({ digest }) => digest) }
}

function notYours(): Refusal {
  return new Refusal('not-found', 'No call of yours has this digest.')
}

function refusalFor(failure: CallFailure | undefined, { call, messageId }: RequestRecord): Refusal {
  const traced = `Its id is ${messageId}`
  if (!failure || failure.code === 'expired' || failure.code === 'call-timeout') {
    const where = whereabouts(failure ?? { code: 'call-timeout', by: call.to, leg: 'request' })
    const what = call.streamed
      ? 'The service began to answer, but the next piece of its stream did not come, or was not read, in time.'
      : `No reply came by way of ${call.to} in time. ${where}`
    return new Refusal(
      'call-timeout',
      `${what} Give it a longer timeout, or ask the operator to run \`stampgate check\`. ${traced}`,
    )
  }
  const { code, by, leg, stage } = failure
  const status = statusOf(foreignCode(code))
  // 429 invites a repeat, which is safe only if the service has not had the request.
  const isForwarded = FORWARDED_STATUSES.includes(status) && (status !== 429 || leg === 'request')
  const shown: Code = isForwarded ? foreignCode(code) : 'link-refused'
  const what =
    leg === 'reply'
      ? `The service has answered, but its reply got no further than ${by}.`
      : stage
        ? whereabouts(failure)
        : code === 'outcome-unknown'
          ? `The call failed at ${by}.`
          : `The request got no further than ${by}.`
  const retryAfter = statusOf(shown) === 429 ? 1 : undefined
  return new Refusal(shown, `${what} ${reasonFor(code)} (${code}). ${traced}`, { retryAfter })
}
