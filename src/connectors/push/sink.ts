import { wait } from '../../base/clock.js'
import { Refusal } from '../../base/refusal.js'
import { linkFailureOf, MAX_BACKOFF_MS } from '../../client/http.js'
import { inOwnWords } from '../../client/own-words.js'
import { PartUploader } from '../../client/part-uploader.js'
import type { Result } from '../../client/protocol.js'
import { FOR_STORE, isPending, MAX_BATCH, MAY_STREAM, PIPELINE } from '../../client/protocol.js'
import { FILES, GREETING_MS, STREAMS } from '../../evidence/greeting.js'
import { checkReceipts, keysIn } from '../../evidence/receipt.js'
import type { CallTarget, CallTransport } from '../../gateway/calls/call-sender.js'
import type { PartnerStore } from '../../gateway/calls/claims.js'
import type { Outgoing } from '../../gateway/delivery/feed.js'
import { settlementsOf } from '../../gateway/delivery/settle.js'
import { type EnvelopeSink, type Report, refusedAs } from '../../gateway/delivery/transport.js'
import type { FileTransport } from '../../gateway/files/file-sender.js'
import type { LinkContext } from '../../gateway/links/connector.js'
import type { PartnerApi } from '../../gateway/partner/api.js'
import { Runs, requeueLost } from '../../gateway/witnessing/exchange.js'
import { jwtFor } from '../credential.js'
import { greet, postBatch } from '../partner.js'

const MAX_DEPTH = 4

/** Content is sent only within this time after the partner last proved its location, by a statement or a receipt. */
const FRESH_MS = 500

/** If a statement expires this soon, the partner is about to switch keys, and the sink waits for the switch. */
const MARGIN_MS = 1000

const GREETINGS_TIMED = 32

/** Calls have a sink of their own, so that they never wait for the backlog. */
export class PushSink implements EnvelopeSink, CallTransport, FileTransport {
  readonly patienceMs = MAX_BACKOFF_MS
  readonly capacity: EnvelopeSink['capacity']
  /**
   * The partner's store, as of the last greeting. If the partner does not name its store, each start counts as a new
   * one.
   */
  destination?: PartnerStore
  lacksStreams?: boolean
  /**
   * The store whose lost envelopes have been queued again. Any other store must be checked before it gets new
   * envelopes.
   */
  #comparedStore?: string
  #lastBatch = ''
  #takesFiles = false
  #renewing?: Promise<void>
  readonly #parts: PartUploader
  readonly #compared = new Runs()
  /**
   * Both by `Clock.elapsed`: until when content may be sent without a new greeting, and how far receipts can extend
   * that.
   */
  #freshUntil = 0
  #greetedUntil = 0
  /** How long the latest greetings took. */
  #greetingsMs: number[] = []

  /**
   * `feed` is given for a shard's envelopes, which must wait behind any that the partner has lost. Calls do not wait.
   */
  constructor(
    private readonly context: LinkContext,
    private readonly url: string,
    private readonly feed?: { shard: number; partner: PartnerApi },
  ) {
    this.capacity = { count: MAX_BATCH.envelopes, bytes: this.#maxBytes, depth: 1 }
    const { clock, network } = context
    const token = (signal: AbortSignal): Promise<string> => this.#stayFresh(signal).then(() => jwtFor(context))
    this.#parts = new PartUploader({ url, clock, network, token, failureOf: linkFailureOf })
  }

  get mustGreet(): boolean {
    return this.context.clock.elapsed() >= this.#freshUntil
  }

  /** With `aheadMs`, it greets that much earlier than it must. */
  async greet(signal: AbortSignal, aheadMs = 0): Promise<void> {
    const { clock, health } = this.context
    while (clock.elapsed() + aheadMs >= this.#freshUntil) {
      const askedAt = clock.elapsed()
      const greeting = await greet(this.context, this.url, signal)
      this.#greetingsMs = [clock.elapsed() - askedAt, ...this.#greetingsMs].slice(0, GREETINGS_TIMED)
      const holdsMs = Date.parse(greeting.until) - Date.parse(greeting.at)
      if (holdsMs < 2 * MARGIN_MS) {
        await wait(clock, Math.max(holdsMs, MARGIN_MS / 10))
        continue
      }
      const token = greeting.store ?? greeting.run
      this.destination = token === undefined ? undefined : { token, isChecked: greeting.store !== undefined }
      this.lacksStreams = !greeting.features?.includes(STREAMS)
      if (await this.#requeueLost(greeting.run)) continue
      this.#comparedStore = greeting.store
      this.#takesFiles = greeting.features?.includes(FILES) ?? false
      this.#greetedUntil = askedAt + Math.min(holdsMs - MARGIN_MS, GREETING_MS / 2)
      this.#freshUntil = Math.min(clock.elapsed() + FRESH_MS, this.#greetedUntil)
      return
    }
    health.checkCard()
  }

  async send(
    items: Outgoing[],
    follows: boolean,
    signal: AbortSignal,
    { store: forStore = this.#comparedStore, streams }: CallTarget = {},
  ): Promise<Report> {
    const body = `${items.map(({ text }) => text).join('\n')}\n`
    try {
      return await this.#post(items, body, signal, {
        ...(follows && { [PIPELINE.after]: this.#lastBatch }),
        ...(forStore && { [FOR_STORE]: forStore }),
        ...(streams && { [MAY_STREAM]: '1' }),
      })
    } catch (error) {
      // Greet again before the next batch, because another server may answer at this URL.
      this.#freshUntil = this.#greetedUntil = 0
      throw error
    }
  }

  sendCalls(calls: Outgoing[], signal: AbortSignal, target: CallTarget): Promise<Report> {
    return this.send(calls, false, signal, target)
  }

  async takesFiles(signal: AbortSignal): Promise<boolean> {
    await this.greet(signal)
    return this.#takesFiles
  }

  sendFile(file: Outgoing, signal: AbortSignal): Promise<Report> {
    return this.send([file], false, signal)
  }

  /**
   * The response to a part does not prove the partner's location. So this greets the partner early, and parts seldom
   * wait for a greeting.
   */
  async #stayFresh(signal: AbortSignal): Promise<void> {
    this.#renewing ??= this.greet(signal, FRESH_MS * 0.8)
      .catch(() => undefined)
      .finally(() => (this.#renewing = undefined))
    if (this.mustGreet) await this.#renewing
    await this.greet(signal)
  }

  /** The partner lacks parts of the file, or room for it. Once it has the parts, the envelope is sent again. */
  async #complete(file: Outgoing, result: Result, answerMs: number, signal: AbortSignal): Promise<Report> {
    if (result.code !== 'parts-missing') throw inOwnWords(String(result.code), Number(result.retry_after))
    // The quickest answer counts. A busy partner would otherwise seem distant, and be sent more parts at once.
    const roundTripMs = Math.min(answerMs, ...this.#greetingsMs)
    try {
      await this.#parts.upload(await this.context.payload(file.digest, file.topic), result, roundTripMs, signal)
      return { settlements: [], cutOff: true }
    } catch (error) {
      if (error instanceof Refusal && error.code === 'http-413') return refusedAs('proxy-limit', file)
      throw error
    }
  }

  /** Queues again what a restarted partner has lost. Returns whether that took so long that the greeting is stale. */
  async #requeueLost(run?: string): Promise<boolean> {
    const { context, feed } = this
    if (!feed || run === undefined || this.#compared.has(run)) return false
    const startedAt = context.clock.elapsed()
    const [own, { shard, partner }] = [context.ownApi(), feed]
    await requeueLost(own, partner, shard, context.clock).catch(async (error: unknown) => {
      // Only a known loss blocks new envelopes. Otherwise the search runs later.
      if ((await own.search({ shard })).urgent) throw error
    })
    this.#compared.add(run)
    return context.clock.elapsed() - startedAt > MARGIN_MS
  }

  get #maxBytes(): number {
    return Math.min(MAX_BATCH.bytes, this.context.memoryBudget() / 16)
  }

  async #post(items: Outgoing[], body: string, signal: AbortSignal, more: object): Promise<Report> {
    const { peer, setup, health, clock } = this.context
    const batch = crypto.randomUUID()
    const headers = { [PIPELINE.batch]: batch, ...more }
    this.#lastBatch = batch
    const { response, answer, sentAt } = await postBatch(this.context, this.url, { body, headers, signal }).catch(
      (error: unknown) => {
        // Send smaller batches, in case the connection is too slow for a full batch, or a proxy hangs up on one.
        if (!signal.aborted) this.#shrink(body.length)
        throw error
      },
    )
    if (response.status === 413) return this.#tooLarge(items, body.length, answer.code === undefined)
    if (response.status !== 200) throw linkFailureOf(response, answer)

    for (const keyId of keysIn(answer.receipts, peer)) health.signedWith(keyId)
    const { receipts } = checkReceipts(answer.receipts, items, peer, setup().id, setup().trust)
    for (const { at } of receipts) health.sawClock(Date.parse(at), true, sentAt)
    this.#freshUntil = Math.max(this.#freshUntil, Math.min(clock.elapsed() + FRESH_MS, this.#greetedUntil))
    const [[first], [result]] = [items, Array.isArray(answer.results) ? (answer.results as Result[]) : []]
    if (first?.file && result && isPending(result)) return this.#complete(first, result, clock.now() - sentAt, signal)
    // A receiver that does not offer to keep batches in order gets one at a time.
    this.capacity.depth = Math.min(Math.max(Number(response.headers.get(PIPELINE.depth)) || 1, 1), MAX_DEPTH)
    this.capacity.bytes = Math.min(this.capacity.bytes * 1.05, this.#maxBytes)
    const positions = items.map(({ position }) => position)
    return { settlements: settlementsOf(receipts, positions) }
  }

  /**
   * A proxy may have a lower limit than the gateway behind it. That has its own code, because an operator can raise the
   * limit.
   */
  #tooLarge([first, second]: Outgoing[], bytes: number, byProxy: boolean): Report {
    this.#shrink(bytes)
    if (!first || second) return { settlements: [], cutOff: true }
    return { ...refusedAs(byProxy ? 'proxy-limit' : 'envelope-too-large', first), cutOff: true }
  }

  #shrink(bytes: number): void {
    this.capacity.bytes = Math.min(Math.max(bytes / 2, 1024), this.#maxBytes)
    this.capacity.depth = 1
  }
}
