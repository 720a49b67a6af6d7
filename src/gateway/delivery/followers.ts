// Tracks a link's progress through the envelopes that were set aside behind files which have since arrived. One page of them is
// in flight at a time, and nothing newer is sent meanwhile.

import type { PeerState } from '../../store/state.js'
import type { Page } from './feed.js'
import { freedTopics } from './transfers.js'

const START = { after: 0, under: '' }

export class Followers {
  /** The last position read. It holds only for the files and topics of that read, which passed over whatever had to wait. */
  #read = START
  readonly #inFlight = new Set<number>()
  /** The counts when the last pass ended. What was left then cannot be sent, as when it has expired. */
  #exhaustedAt = ''

  get isSending(): boolean {
    return this.#inFlight.size > 0
  }

  /** The position after which to read, if there may be something to send. */
  from(state: PeerState): number | undefined {
    if (this.#read.after > 0 && this.#read.under !== filesAndTopicsOf(state)) this.#read = START
    if (this.#exhaustedAt && this.#exhaustedAt !== countsOf(state)) this.#exhaustedAt = ''
    return freedTopics(state).length === 0 || this.isSending || this.#exhaustedAt ? undefined : this.#read.after
  }

  /** `state` is from before the page was read. */
  sent({ items, position, exhausted }: Page, state: PeerState): void {
    for (const item of items) this.#inFlight.add(item.position)
    const isOver = exhausted && items.length === 0
    this.#exhaustedAt = isOver ? countsOf(state) : ''
    this.#read = isOver || freedTopics(state).length === 0 ? START : { after: position, under: filesAndTopicsOf(state) }
  }

  answered(positions: number[]): void {
    for (const position of positions) this.#inFlight.delete(position)
  }

  /** Call when the envelopes in flight will get no answer. */
  abandon(): void {
    this.#inFlight.clear()
    this.#read = START
    this.#exhaustedAt = ''
  }
}

function filesAndTopicsOf(state: PeerState): string {
  return JSON.stringify([state.transfers, freedTopics(state)])
}

function countsOf({ transfers, behindFiles }: PeerState): string {
  return JSON.stringify([transfers, behindFiles])
}
