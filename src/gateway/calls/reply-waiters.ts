// Holds the callers that wait for a reply. Each reads its reply from the store, so any replica may have admitted it.

import { wait } from '../../base/clock.js'
import { type Code, foreignCode, statusOf } from '../../base/codes.js'
import { attempt, Refusal } from '../../base/refusal.js'
import type { Bearer } from '../../chain/jwt.js'
import { CALL_SECONDS } from '../../envelope/call.js'
import type { CallFailure } from '../../evidence/call-failure.js'
import { reasonFor } from '../../evidence/reasons.js'
import { isRequest, type RequestRecord } from '../../store/records.js'
import { stillEntitled } from '../auth.js'
import type { OutboxContext } from '../delivery/outbox.js'

/** The statuses that are passed on to the caller. Others would mislead it, for example by implying a bad token. */
const FORWARDED_STATUSES = [400, 403, 409, 413, 429, 502, 504]

const RETRY_MS = 200

interface Waiter {
  peer: string
  request: number
  wake(reason?: Refusal): void
}

export class ReplyWaiters {
  readonly #waiters = new Set<Waiter>()
  #isStopping = false

  constructor(private readonly options: OutboxContext) {}

  /**
   * Returns the reply to one of this hub's requests as JSON, or throws the reason why there is none. Transient errors
   * are retried here, because a caller that is told to try again would make the service act twice.
   */
  async replyTo(bearer: Bearer, digest: string, hasGone?: () => boolean): Promise<string> {
    const { store, clock } = this.options
    const start = clock.now()
    for (let asked: RequestRecord | undefined; ; await wait(clock, RETRY_MS)) {
      try {
        asked ??= (await store.find({ digests: [digest] })).find(isRequest)
        if (asked?.arrivals[0].from !== bearer.id) throw new Refusal('not-found', 'No call of yours has this digest.')
        return await this.#collect(bearer, asked, hasGone)
      } catch (error) {
        const isTransient = !(error instanceof Refusal) || statusOf(error.code) === 503
        const until = asked?.policy.expires_at ?? start + CALL_SECONDS.usual * 1000
        if (!isTransient || this.#isStopping || hasGone?.() || clock.now() + RETRY_MS >= until) throw error
      }
    }
  }

  /** Runs after every commit, and wakes the callers whose calls have closed. */
  look(): void {
    for (const waiter of this.#waiters) if (!this.#isOpen(waiter)) waiter.wake()
  }

  async stop(graceMs: number): Promise<void> {
    const { clock } = this.options
    this.#isStopping = true
    for (const end = clock.elapsed() + graceMs; this.#waiters.size > 0 && clock.elapsed() < end; ) await wait(clock, 20)
    const advice = 'The gateway stopped before the reply came. The service may or may not have acted on the request.'
    for (const waiter of this.#waiters) waiter.wake(new Refusal('outcome-unknown', advice))
  }

  async #collect(bearer: Bearer, asked: RequestRecord, hasGone?: () => boolean): Promise<string> {
    const { store, outbox, setup, clock } = this.options
    await this.#untilClosed(bearer.id, asked)
    const outcome = async (): Promise<RequestRecord['call']> =>
      ((await store.records([asked.id])).find(isRequest) ?? asked).call

    const { reply: position, failure } = await outcome()
    const [reply] = failure || position === undefined ? [] : await outbox.forCalls(bearer.id, [position])
    // The read itself may have withheld the reply, which records a new failure.
    if (!reply) throw refusalFor(failure ?? (await outcome()).failure, asked)
    const peer = attempt(() => stillEntitled(setup(), bearer, clock.now()))
    if (peer instanceof Refusal) throw refusalFor({ code: peer.code, by: setup().id, leg: 'reply' }, asked)
    const taken = { proof: 'call', delivered: [reply.position], refused: [] }
    if (!hasGone?.()) outbox.settleCalls(bearer.id, [taken]).catch(() => undefined)
    return reply.text
  }

  #isOpen({ peer, request }: Pick<Waiter, 'peer' | 'request'>): boolean {
    return this.options.writer.peer(peer).asking?.[request] !== undefined
  }

  #untilClosed(peer: string, { id: request, policy }: RequestRecord): Promise<void> | undefined {
    const { clock } = this.options
    if (!this.#isOpen({ peer, request })) return undefined
    return new Promise((resolve, reject) => {
      const wake = (reason?: Refusal): void => {
        cancel()
        this.#waiters.delete(waiter)
        if (reason) reject(reason)
        else resolve()
      }
      const waiter = { peer, request, wake }
      const cancel = clock.after(policy.expires_at - clock.now(), wake)
      this.#waiters.add(waiter)
    })
  }
}

function refusalFor(failure: CallFailure | undefined, { call, messageId }: RequestRecord): Refusal {
  const traced = `Its id is ${messageId}`
  if (!failure || failure.code === 'expired' || failure.code === 'call-timeout')
    return new Refusal(
      'call-timeout',
      `No reply came by way of ${call.to} in time. The service may or may not have acted on the request. Give it a longer timeout, or ask the operator to run \`stampgate check\`. ${traced}`,
    )
  const { code, by, leg } = failure
  const status = statusOf(foreignCode(code))
  // 429 invites a repeat, which is safe only if the service has not had the request.
  const isForwarded = FORWARDED_STATUSES.includes(status) && (status !== 429 || leg === 'request')
  const shown: Code = isForwarded ? foreignCode(code) : 'link-refused'
  const what =
    leg === 'reply'
      ? `The service has answered, but its reply got no further than ${by}`
      : `The request got no further than ${by}`
  const retryAfter = statusOf(shown) === 429 ? 1 : undefined
  return new Refusal(shown, `${what}. ${reasonFor(code)} (${code}). ${traced}`, { retryAfter })
}
