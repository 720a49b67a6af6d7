// Sends different topics side by side, each in its own order. A topic that fails waits by itself, and only a later
// envelope of that same topic can show that its first should be parked.

import type { Outgoing, Page } from '../delivery/feed.js'
import type { Runtime } from '../runtime.js'
import type { Report } from './connector.js'
import { type Line, Overtaking } from './overtaking.js'
import { backoffAfter, waitAskedIn } from './retry.js'

/** The queue is read no further while this many topics are waiting. */
const MAX_LANES = 10_000

/** After a retry that fails, so that a peer which is down is not called once for each of thousands of topics. */
const BETWEEN_RETRIES_MS = 250

export interface LanesOptions extends Pick<Runtime, 'clock' | 'nextTurn'>, Pick<Line, 'send' | 'settle'> {
  /** How many topics may have a call out. */
  width: number
  patienceMs: number
  /** A page of up to `count` queued envelopes. */
  read(after: number, count: number): Promise<Page>
  hasMore(after: number): boolean
  mayCall(): boolean
  up(): void
  down(failure: unknown): void
}

/** One topic's queue. It holds only positions, since each envelope is decided on again just before it goes. */
interface Lane {
  topic: string
  positions: number[]
  overtaking?: Overtaking
  /** While its first envelope fails. Times are by `Clock.elapsed`, and `answers` is the peer's count at the last try. */
  trouble?: { since: number; retryAt: number; holdUntil: number; answers: number }
}

export class Lanes {
  readonly #lanes = new Map<string, Lane>()
  /** A lane is in one of these three. The first two take turns in order. */
  readonly #ready = new Set<Lane>()
  readonly #failing = new Set<Lane>()
  readonly #busy = new Set<Lane>()
  #readTo = 0
  #retryAt = 0
  /** How many envelopes the peer has taken or refused. */
  #answers = 0
  /** One that concerns every topic. It ends the drain. */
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

  /** There may be more to send than when the drain last looked. */
  wake(): void {
    this.#wake?.()
  }

  /** Cuts short our own backoffs, but not a wait that the peer asked for. */
  hurry(): void {
    for (const { trouble } of this.#failing) if (trouble) trouble.retryAt = trouble.holdUntil
  }

  /** Resolves, or throws, only when no call is out. */
  async drain(): Promise<void> {
    const { width, mayCall } = this.options
    if (this.#lanes.size === 0) this.#readTo = 0
    this.#failure = undefined
    for (;;) {
      const hasRoom = !this.#failure && this.#busy.size < width && mayCall()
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

  /** Retries may hang, so they leave one call for the topics that work. */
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

  /** Forgets, on the way, those that have been delivered out of turn, have expired, or are otherwise gone. */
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

  /** The failure counts as the peer's too, unless other topics have been answered since this one last failed. */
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

  /** Of several, the one that asks for the longest wait stands. */
  #failAll(failure: unknown): void {
    if (!this.#failure || waitAskedIn({ failure }) > waitAskedIn(this.#failure)) this.#failure = { failure }
  }
}
