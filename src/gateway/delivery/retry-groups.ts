// Retries envelopes that a peer has refused for a cause that can be fixed. They keep their positions in the feed, and
// so do later envelopes that would be refused for the same cause. Each cause has one retry group, and only the first
// envelope of a group is retried until that envelope is accepted.
import type { Clock } from '../../base/clock.js'
import type { EnvelopeRecord, FeedItem } from '../../store/records.js'
import { retryDelay } from './retry.js'

/** While no retry succeeds, a round tries the oldest group and this many others, in rotation. */
const OTHERS_PER_ROUND = 15

/** In a round, a group goes from `untried` to `trying` to `fixed` or `refused`. Groups left out are `resting`. */
type RetryState = 'resting' | 'untried' | 'trying' | 'fixed' | 'refused'

interface RetryGroup {
  code: string
  /** No item of the group is before this position. */
  first: number
  state: RetryState
}

export class RetryGroups {
  readonly #groups = new Map<string, RetryGroup>()
  /** The smallest envelope that a proxy has refused. */
  #tooLarge = Number.POSITIVE_INFINITY
  /** The current round: how far it has read, and which items are in flight. */
  #round?: { after: number; inFlight: Map<number, RetryGroup> }
  #turn = 0
  /** By `Clock.elapsed`: when the last round ended, when the next is due, and since when the backoff has grown. */
  #triedAt = 0
  #retryAt = 0
  #failingSince = 0

  constructor(private readonly clock: Clock) {}

  /** Milliseconds until a round has something to send. */
  get dueIn(): number {
    if (this.#round) return this.#round.inFlight.size > 0 ? Number.POSITIVE_INFINITY : 0
    return this.#groups.size > 0 ? this.#retryAt - this.clock.elapsed() : Number.POSITIVE_INFINITY
  }

  /** While this is true, nothing else may be sent, because it could overtake the items that the round releases. */
  get isTrying(): boolean {
    return this.#round !== undefined
  }

  /** Adds a parked item to the group for its cause. */
  add(item: FeedItem, record: EnvelopeRecord, code: string): void {
    if (this.#groups.size === 0) {
      this.#failingSince = this.clock.elapsed()
      this.#backOff()
    }
    if (code === 'proxy-limit') this.#tooLarge = Math.min(this.#tooLarge, record.size)
    const cause = causeOf(code, item, record)
    const first = Math.min(this.#groups.get(cause)?.first ?? item.position, item.position)
    this.#groups.set(cause, Object.assign(this.#groups.get(cause) ?? { code }, { first, state: 'refused' as const }))
  }

  /** The code to park an item under, if an earlier item waits for an unfixed cause that also applies to this item. */
  codeFor(item: FeedItem, record: EnvelopeRecord): string | undefined {
    if (this.#groups.size === 0) return undefined
    const codes = ['unknown-key', 'no-route', 'clock-skew', ...(record.size >= this.#tooLarge ? ['proxy-limit'] : [])]
    const groups = codes.map((code) => this.#groups.get(causeOf(code, item, record)))
    return groups.find((group) => group && group.first < item.position && group.state !== 'fixed')?.code
  }

  /** Shortens the backoff, because more envelopes have been parked or someone has asked for a retry. */
  hurry(atOnce = false): void {
    this.#failingSince = this.clock.elapsed()
    this.#retryAt = atOnce ? 0 : Math.min(this.#retryAt, this.#triedAt + retryDelay('parked'))
  }

  /** Begins a round if one is due. Returns the position after which it reads, if it has something to send. */
  roundFrom(): number | undefined {
    if (this.dueIn > 0) return undefined
    if (this.#round) return this.#round.after
    const [oldest, ...others] = [...this.#groups.values()].sort((a, b) => a.first - b.first) as [
      RetryGroup,
      ...RetryGroup[],
    ]
    this.#turn = this.#turn < others.length ? this.#turn : 0
    for (const group of others) group.state = 'resting'
    for (const group of [oldest, ...others.slice(this.#turn, this.#turn + OTHERS_PER_ROUND)]) group.state = 'untried'
    this.#turn += OTHERS_PER_ROUND
    this.#round = { after: oldest.first - 1, inFlight: new Map() }
    return this.#round.after
  }

  /**
   * Decides what the round does with the next parked item. The batch ends before the second item of an untried group.
   * `batch` holds the first position of each cause in the batch.
   */
  choose(item: FeedItem, record: EnvelopeRecord, batch: Map<string, number>): 'send' | 'pass' | 'stop' {
    const cause = causeOf(item.code ?? '', item, record)
    const state = this.#groups.get(cause)?.state ?? 'fixed'
    const first = Math.min(batch.get(cause) ?? item.position, item.position)
    if (state === 'untried' && first < item.position) return 'stop'
    if (state !== 'untried' && state !== 'fixed') return 'pass'
    batch.set(cause, first)
    return 'send'
  }

  /** The round has read up to `position`, and these items are going out. */
  sent(items: { item: FeedItem; record: EnvelopeRecord }[], position: number, exhausted: boolean): void {
    if (!this.#round) return
    this.#round.after = position
    for (const { item, record } of items) {
      const { code = '' } = item
      const cause = causeOf(code, item, record)
      const group: RetryGroup = this.#groups.get(cause) ?? { code, first: item.position, state: 'fixed' }
      if (group.state === 'untried') Object.assign(group, { state: 'trying', first: item.position })
      this.#groups.set(cause, group)
      this.#round.inFlight.set(item.position, group)
    }
    if (exhausted && items.length === 0) this.#endRound((group) => group.state === 'untried' || group.state === 'fixed')
  }

  /** Records the peer's answers for these positions. Call `add` first for the items that were refused again. */
  answered(positions: number[]): void {
    const round = this.#round
    if (!round) return
    for (const position of positions) {
      const group = round.inFlight.get(position)
      round.inFlight.delete(position)
      if (group?.state !== 'trying') continue
      group.state = 'fixed'
      // The fix for one cause may also have fixed the groups that were left out of this round.
      for (const other of this.#groups.values()) {
        if (other.state !== 'resting') continue
        other.state = 'untried'
        round.after = Math.min(round.after, other.first - 1)
      }
    }
    const isOpen = ({ state }: RetryGroup): boolean => state !== 'refused' && state !== 'resting'
    if (round.inFlight.size === 0 && ![...this.#groups.values()].some(isOpen)) this.#endRound(() => false)
  }

  /** Ends a round whose items in flight will get no answer. A new round starts as soon as the link allows. */
  abandon(): void {
    if (!this.#round) return
    this.#endRound(() => false)
    this.#retryAt = 0
  }

  #endRound(isOver: (group: RetryGroup) => boolean): void {
    for (const [cause, group] of this.#groups) {
      if (isOver(group)) this.#groups.delete(cause)
      group.state = 'resting'
    }
    if (!this.#groups.has('proxy-limit')) this.#tooLarge = Number.POSITIVE_INFINITY
    this.#round = undefined
    this.#backOff()
  }

  #backOff(): void {
    this.#triedAt = this.clock.elapsed()
    this.#retryAt = this.#triedAt + retryDelay('parked', this.#triedAt - this.#failingSince)
  }
}

/** The key of a retry group: what all envelopes that would get the same refusal have in common. */
function causeOf(code: string, item: FeedItem, record: EnvelopeRecord): string {
  if (code === 'no-route') return `route ${record.origin} ${record.topic} ${record.addressee}`
  if (code === 'clock-skew') return `clock ${record.origin} ${Math.floor(item.queuedAt / 86_400_000)}`
  if (code === 'proxy-limit') return code
  return `signers ${record.arrivals.find(({ from }) => from === item.sender)?.path}`
}
