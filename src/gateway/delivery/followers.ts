// Tracks a link's progress through the envelopes that were set aside behind files which have since arrived. One page of them is
// in flight at a time, and nothing newer is sent meanwhile.

import type { PeerState } from '../../store/state.js'
import type { Page } from './feed.js'
import { freedTopics } from './transfers.js'

export class Followers {
  /** The last position read, and the freed topics that it was read for. */
  #read = { after: 0, topics: '' }
  readonly #inFlight = new Set<number>()
  /** The counts when the last pass ended. What was left then cannot be sent, as when it has expired. */
  #exhaustedAt = ''

  get isSending(): boolean {
    return this.#inFlight.size > 0
  }

  /** The position after which to read, if there may be something to send. */
  from(state: PeerState): number | undefined {
    const topics = freedTopics(state).join(' ')
    if (!topics || this.isSending || this.#exhaustedAt === countsOf(state)) return undefined
    if (topics !== this.#read.topics) this.#read = { after: 0, topics }
    return this.#read.after
  }

  /** `state` is from before the page was read. */
  sent({ items, position, exhausted }: Page, state: PeerState): void {
    for (const item of items) this.#inFlight.add(item.position)
    const isOver = exhausted && items.length === 0
    this.#exhaustedAt = isOver ? countsOf(state) : ''
    this.#read.after = isOver ? 0 : position
  }

  answered(positions: number[]): void {
    for (const position of positions) this.#inFlight.delete(position)
  }

  /** Call when the envelopes in flight will get no answer. */
  abandon(): void {
    this.#inFlight.clear()
    this.#read.after = 0
    this.#exhaustedAt = ''
  }
}

function countsOf({ transfers, behindFiles }: PeerState): string {
  return JSON.stringify([transfers, behindFiles])
}
