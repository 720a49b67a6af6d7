// Sends different topics concurrently, and keeps the order within each. A failing topic holds up no other topic. Its
// first envelope is parked only if the peer accepts a later envelope of the same topic.

import type { Outgoing, Page } from '../delivery/feed.js'
import type { Runtime } from '../runtime.js'
import type { Report } from './connector.js'
import { type Line, Overtaking } from './overtaking.js'
import { backoffAfter, waitAskedIn } from './retry.js'

/** The queue is read no further while this many topics are waiting. */
const MAX_LANES = 10_000

/**
 * The pause after a failed retry, so that a peer which is down does not get a request for each of thousands of topics.
 */
const BETWEEN_RETRIES_MS = 250

export interface LanesOptions extends Pick<Runtime, 'clock' | 'nextTurn'>, Pick<Line, 'send' | 'settle'> {
  /** How many topics may have a request in flight. */
  width: number
  patienceMs: number
  /** A page of up to `count` queued envelopes. */
  read(after: number, count: number): Promise<Page>
  hasMore(after: number): boolean
  maySend(): boolean
  up(): void
  down(failure: unknown): void
}

/** One topic's queue. It holds only positions, because policy is checked again just before each envelope is sent. */
interface Lane {
  topic: string
  positions: number[]
  overtaking?: Overtaking
  /**
   * Set while the lane's first envelope fails. Times are by `Clock.elapsed`. `answers` is the value of `#answers` at
   * the last attempt.
   */
  trouble?: { since: number; retryAt: number; holdUntil: number; answers: number }
}

export class Lanes {
  readonly #lanes = new Map<string, Lane>()
  /** Each lane is in exactly one of these three sets. Ready and failing lanes are served in the order of insertion. */
  readonly #ready = new Set<Lane>()
  readonly #failing = new Set<Lane>()
  readonly #busy = new Set<Lane>()
  #readTo = 0
  #retryAt = 0
  /** How many envelopes the peer has taken or refused. */
  #answers = 0
  /** A failure that concerns every topic. It ends the drain. */
  #failure?: { failure: unknown }
  #wake?: () => void

  constructor(private readonly options: LanesOptions) {}

  /** Milliseconds until there is something to drain. */
  get dueIn(): number {
    return this.#ready.size > 0 || this.#canRead ? 0 : this.#retryIn
  }

  get hasTrouble(): boolean {
    return this.#failing.size > 0
  }

  /** Makes a paused drain look for new work. */
  wake(): void {
    this.#wake?.()
  }

  /** Cuts short our own backoffs, but not a wait that the peer asked for. */
  hurry(): void {
    for (const { trouble } of this.#failing) if (trouble) trouble.retryAt = trouble.holdUntil
  }

  /** Resolves, or throws, only when no request is in flight. */
  async drain(): Promise<void> {
    const { width, maySend } = this.options
    if (this.#lanes.size === 0) this.#readTo = 0
    this.#failure = undefined
    for (;;) {
      const hasRoom = !this.#failure && this.#busy.size < width && maySend()
      const lane = hasRoom && this.#nextLane()
      if (lane) void this.#run(lane)
      else if (hasRoom && this.#canRead) await this.#readOn().catch((failure: unknown) => this.#failAll(failure))
      else if (this.#busy.size > 0) await this.#pause(hasRoom ? this.#retryIn : Number.POSITIVE_INFINITY)
      else if (this.#failure) throw (this.#failure as { failure: unknown }).failure
      else return
    }
  }

  get #canRead(): boolean {
    return this.#lanes.size < MAX_LANES && this.options.hasMore(this.#readTo)
  }

  /** Retries may hang, so one slot is always left for the topics that work. */
  get #mayRetry(): boolean {
    return this.hasTrouble && [...this.#busy].filter(({ trouble }) => trouble).length < this.options.width - 1
  }

  get #retryIn(): number {
    let at = Number.POSITIVE_INFINITY
    if (this.#mayRetry) for (const { trouble } of this.#failing) at = Math.min(at, trouble?.retryAt ?? 0)
    return Math.max(at, this.#retryAt) - this.options.clock.elapsed()
  }

  #nextLane(): Lane | undefined {
    const now = this.options.clock.elapsed()
    if (this.#retryAt <= now && this.#mayRetry)
      for (const lane of this.#failing) if ((lane.trouble?.retryAt ?? 0) <= now) return lane
    return this.#ready.values().next().value
  }

  async #readOn(): Promise<void> {
    const page = await this.options.read(this.#readTo, 64)
    this.#readTo = page.position
    for (const { topic, position } of page.items) {
      const lane: Lane = this.#lanes.get(topic) ?? { topic, positions: [] }
      if (!this.#lanes.has(topic)) this.#ready.add(lane)
      this.#lanes.set(topic, lane)
      lane.positions.push(position)
    }
    await this.options.nextTurn()
  }

  #pause(ms: number): Promise<void> {
    return new Promise((resolve) => {
      const cancel = Number.isFinite(ms) ? this.options.clock.after(ms, resolve) : undefined
      this.#wake = (): void => {
        cancel?.()
        resolve()
      }
    })
  }

  async #run(lane: Lane): Promise<void> {
    if (!this.#ready.delete(lane)) this.#failing.delete(lane)
    this.#busy.add(lane)
    await this.#sendFirst(lane).catch((failure: unknown) => {
      lane.trouble = undefined
      this.#failAll(failure)
    })
    this.#busy.delete(lane)
    if (lane.positions.length === 0) this.#lanes.delete(lane.topic)
    else if (lane.trouble) this.#failing.add(lane)
    else this.#ready.add(lane)
    this.wake()
  }

  async #sendFirst(lane: Lane): Promise<void> {
    const { clock, send, settle, up } = this.options
    const next = (after: number): Promise<Outgoing | undefined> => this.#next(lane, after)
    const item = await next(0)
    if (!item) return
    const first = await send(item)
    if (first.suspect) lane.overtaking ??= new Overtaking({ next, send, settle }, clock)
    const failingMs = lane.trouble ? clock.elapsed() - lane.trouble.since : 0
    const report = (await lane.overtaking?.judge(item.position, first, failingMs)) ?? first
    if (report.suspect) return this.#holdBack(lane, report)
    if (report.failure) throw report.failure
    lane.trouble = undefined
    if (report.settlements.length === 0) return
    await settle(report.settlements)
    lane.positions.shift()
    this.#answers++
    up()
  }

  /**
   * The lane's first envelope after `after`. Drops positions that are no longer queued, such as those already delivered
   * or expired.
   */
  async #next({ positions }: Lane, after: number): Promise<Outgoing | undefined> {
    for (;;) {
      const index = positions.findIndex((each) => each > after)
      const position = positions[index]
      if (position === undefined) return undefined
      const page = await this.options.read(position - 1, 1)
      if (page.items[0]?.position === position) return page.items[0]
      const end = positions.findIndex((each) => each > position && each >= page.position)
      positions.splice(index, (end < 0 ? positions.length : end) - index)
      await this.options.nextTurn()
    }
  }

  /**
   * Schedules the lane's retry. The link is also reported as down, unless the peer has answered for another topic since
   * this lane last failed.
   */
  #holdBack(lane: Lane, report: Report): void {
    const { clock, patienceMs, down } = this.options
    const now = clock.elapsed()
    const { since = now, answers = this.#answers } = lane.trouble ?? {}
    if (lane.trouble) this.#retryAt = now + BETWEEN_RETRIES_MS
    const holdUntil = now + Math.min(waitAskedIn(report), patienceMs)
    const retryAt = Math.max(holdUntil, now + backoffAfter(now - since))
    lane.trouble = { since, retryAt, holdUntil, answers: this.#answers }
    if (answers < this.#answers) return
    if (holdUntil > now) this.#failAll(report.failure)
    else down(report.failure)
  }

  /** Of several failures, keeps the one with the longest `Retry-After`. */
  #failAll(failure: unknown): void {
    if (!this.#failure || waitAskedIn({ failure }) > waitAskedIn(this.#failure)) this.#failure = { failure }
  }
}
