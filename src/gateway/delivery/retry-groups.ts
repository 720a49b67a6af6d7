// Envelopes that a peer has refused for a cause that it can mend. They wait in their places, along with those behind
// them that the same cause would refuse, and only the first of each cause is tried again.
import type { Clock } from '../../base/clock.js'
import type { EnvelopeRecord, FeedItem } from '../../store/records.js'

const RETRY_MS = { least: 2000, most: 60_000 }

/** While nothing gets through, a round tries the oldest cause and this many others, which take turns. */
const OTHERS_PER_ROUND = 15

/** In a round, a cause is `untried`, then `trying`, and then `mended` or `refused`. The rest are `resting`. */
type RetryState = 'resting' | 'untried' | 'trying' | 'mended' | 'refused'

interface RetryGroup {
  code: string
  /** No item that it holds is before this position. */
  first: number
  state: RetryState
}

export class RetryGroups {
  readonly #groups = new Map<string, RetryGroup>()
  /** The smallest envelope that a proxy has refused. */
  #tooLarge = Number.POSITIVE_INFINITY
  /** The round that is on: how far it has read, and what it has out. */
  #round?: { after: number; inFlight: Map<number, RetryGroup> }
  #turn = 0
  #triedAt: number
  #wait = RETRY_MS.least

  constructor(private readonly clock: Clock) {
    this.#triedAt = clock.elapsed()
  }

  /** Milliseconds until a round has something to send. */
  get dueIn(): number {
    if (this.#round) return this.#round.inFlight.size > 0 ? Number.POSITIVE_INFINITY : 0
    return this.#groups.size > 0 ? this.#triedAt + this.#wait - this.clock.elapsed() : Number.POSITIVE_INFINITY
  }

  /** While this is true, nothing else may be sent: it could overtake what the round is about to release. */
  get isTrying(): boolean {
    return this.#round !== undefined
  }

  /** Notes an item that is parked for such a cause. */
  add(item: FeedItem, record: EnvelopeRecord, code: string): void {
    if (this.#groups.size === 0) [this.#triedAt, this.#wait] = [this.clock.elapsed(), RETRY_MS.least]
    if (code === 'proxy-limit') this.#tooLarge = Math.min(this.#tooLarge, record.size)
    const cause = causeOf(code, item, record)
    const first = Math.min(this.#groups.get(cause)?.first ?? item.position, item.position)
    this.#groups.set(cause, Object.assign(this.#groups.get(cause) ?? { code }, { first, state: 'refused' as const }))
  }

  /** The code under which an item must wait, if some cause that is not mended would refuse it. */
  codeFor(item: FeedItem, record: EnvelopeRecord): string | undefined {
    if (this.#groups.size === 0) return undefined
    const codes = ['unknown-key', 'no-route', 'clock-skew', ...(record.size >= this.#tooLarge ? ['proxy-limit'] : [])]
    const groups = codes.map((code) => this.#groups.get(causeOf(code, item, record)))
    return groups.find((group) => group && group.first < item.position && group.state !== 'mended')?.code
  }

  /** There is reason to try soon: new envelopes have had to wait, or someone has asked. */
  hurry(atOnce = false): void {
    this.#wait = atOnce ? 0 : Math.min(this.#wait, RETRY_MS.least)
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
   * What the round does with the next waiting item. The batch ends before one that follows a cause on trial. `batch` has
   * the first position of each cause in it.
   */
  choose(item: FeedItem, record: EnvelopeRecord, batch: Map<string, number>): 'send' | 'pass' | 'stop' {
    const cause = causeOf(item.code ?? '', item, record)
    const state = this.#groups.get(cause)?.state ?? 'mended'
    const first = Math.min(batch.get(cause) ?? item.position, item.position)
    if (state === 'untried' && first < item.position) return 'stop'
    if (state !== 'untried' && state !== 'mended') return 'pass'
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
      const group: RetryGroup = this.#groups.get(cause) ?? { code, first: item.position, state: 'mended' }
      if (group.state === 'untried') Object.assign(group, { state: 'trying', first: item.position })
      this.#groups.set(cause, group)
      this.#round.inFlight.set(item.position, group)
    }
    if (exhausted && items.length === 0)
      this.#endRound((group) => group.state === 'untried' || group.state === 'mended')
  }

  /** These positions have been answered for. Call `add` first for those that were refused again. */
  answered(positions: number[]): void {
    const round = this.#round
    if (!round) return
    for (const position of positions) {
      const group = round.inFlight.get(position)
      round.inFlight.delete(position)
      if (group?.state !== 'trying') continue
      group.state = 'mended'
      // What mended one cause may have mended those that were to sit this round out.
      for (const other of this.#groups.values()) {
        if (other.state !== 'resting') continue
        other.state = 'untried'
        round.after = Math.min(round.after, other.first - 1)
      }
    }
    const isOpen = ({ state }: RetryGroup): boolean => state !== 'refused' && state !== 'resting'
    if (round.inFlight.size === 0 && ![...this.#groups.values()].some(isOpen)) this.#endRound(() => false)
  }

  /** What the round has out will not be answered. It starts over as soon as the link allows. */
  abandon(): void {
    if (!this.#round) return
    this.#endRound(() => false)
    this.#wait = 0
  }

  #endRound(isOver: (group: RetryGroup) => boolean): void {
    for (const [cause, group] of this.#groups) {
      if (isOver(group)) this.#groups.delete(cause)
      group.state = 'resting'
    }
    if (!this.#groups.has('proxy-limit')) this.#tooLarge = Number.POSITIVE_INFINITY
    this.#round = undefined
    this.#triedAt = this.clock.elapsed()
    this.#wait = Math.min(Math.max(this.#wait * 1.25, RETRY_MS.least), RETRY_MS.most)
  }
}

/** What the envelopes that one refusal would strike have in common. */
function causeOf(code: string, item: FeedItem, record: EnvelopeRecord): string {
  if (code === 'no-route') return `route ${record.origin} ${record.topic} ${record.addressee}`
  if (code === 'clock-skew') return `clock ${record.origin} ${Math.floor(item.queuedAt / 86_400_000)}`
  if (code === 'proxy-limit') return code
  return `signers ${record.arrivals.find(({ from }) => from === item.sender)?.path}`
}
