import { wait } from '../../base/clock.js'
import { linkFailureOf, MAX_BACKOFF_MS } from '../../client/http.js'
import { FOR_STORE, MAX_BATCH, PIPELINE } from '../../client/protocol.js'
import { GREETING_MS } from '../../evidence/greeting.js'
import { checkReceipts, keysIn } from '../../evidence/receipt.js'
import type { PartnerStore } from '../../gateway/calls/claims.js'
import type { Outgoing } from '../../gateway/delivery/feed.js'
import { settlementsOf } from '../../gateway/delivery/settle.js'
import { type EnvelopeSink, type LinkContext, type Report, refusedAs } from '../../gateway/links/connector.js'
import { compareNotes, Runs } from '../../gateway/witnessing/exchange.js'
import type { PartnerLedgerApi } from '../../gateway/witnessing/ledger-api.js'
import { greet, postBatch } from '../partner.js'

const MAX_DEPTH = 4

/** Content goes only this soon after the partner has last signed for where it is, in a statement or a receipt. */
const FRESH_MS = 500

/** A statement that ends sooner than this is waited out, since the partner is about to switch keys. */
const MARGIN_MS = 1000

export class PushSink implements EnvelopeSink {
  readonly patienceMs = MAX_BACKOFF_MS
  readonly capacity: EnvelopeSink['capacity']
  /** As of the last greeting. A partner that does not name its store may have another one after each start. */
  store?: PartnerStore
  /** The store whose losses have been put back in line. Another must not be sent anything new before its own have. */
  #comparedStore?: string
  #lastBatch = ''
  readonly #compared = new Runs()
  /** Both by `Clock.elapsed`: until when content may go unasked, and how far receipts can extend that. */
  #freshUntil = 0
  #greetedUntil = 0

  /** `feed` is given for the envelopes of a shard, which wait for any that the partner has lost. */
  constructor(
    protected readonly context: LinkContext,
    protected readonly url: string,
    private readonly feed?: { shard: number; partner: PartnerLedgerApi },
  ) {
    this.capacity = { count: MAX_BATCH.envelopes, bytes: this.#maxBytes, depth: 1 }
  }

  async greet(signal: AbortSignal): Promise<void> {
    const { clock, health } = this.context
    while (clock.elapsed() >= this.#freshUntil) {
      const askedAt = clock.elapsed()
      const greeting = await greet(this.context, this.url, signal)
      const holdsMs = Date.parse(greeting.until) - Date.parse(greeting.at)
      if (holdsMs < 2 * MARGIN_MS) {
        await wait(clock, Math.max(holdsMs, MARGIN_MS / 10))
        continue
      }
      const token = greeting.store ?? greeting.run
      this.store = token === undefined ? undefined : { token, isChecked: greeting.store !== undefined }
      if (await this.#compare(greeting.run)) continue
      this.#comparedStore = greeting.store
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
    forStore = this.#comparedStore,
  ): Promise<Report> {
    const body = `${items.map(({ text }) => text).join('\n')}\n`
    try {
      return await this.#post(items, body, signal, {
        ...(follows && { [PIPELINE.after]: this.#lastBatch }),
        ...(forStore && { [FOR_STORE]: forStore }),
      })
    } catch (error) {
      // Whoever answers next may be someone else.
      this.#freshUntil = this.#greetedUntil = 0
      throw error
    }
  }

  /** Returns whether that took so long that the greeting is no longer fresh. */
  async #compare(run?: string): Promise<boolean> {
    const { context, feed } = this
    if (!feed || run === undefined || this.#compared.has(run)) return false
    const startedAt = context.clock.elapsed()
    const [own, { shard, partner }] = [context.ownLedgerApi(), feed]
    await compareNotes(own, partner, shard, context.clock).catch(async (error: unknown) => {
      // Only a loss that is known holds envelopes up. Any other is searched for later.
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
        // A line too slow for a full batch must still make progress, and so must one whose proxy hangs up on it.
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
    // A receiver that does not offer to keep batches in order gets one at a time.
    this.capacity.depth = Math.min(Math.max(Number(response.headers.get(PIPELINE.depth)) || 1, 1), MAX_DEPTH)
    this.capacity.bytes = Math.min(this.capacity.bytes * 1.05, this.#maxBytes)
    return {
      settlements: settlementsOf(
        receipts,
        items.map(({ position }) => position),
      ),
    }
  }

  /** A proxy on the way may have a lower limit than the gateway behind it, and may have it raised. */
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
