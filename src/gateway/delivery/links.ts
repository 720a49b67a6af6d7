import { attempt } from '../../base/refusal.js'
import { readFact, writeFact } from '../../store/schema.js'
import type { Store } from '../../store/store.js'
import type { Log } from '../runtime.js'

export type Via = 'push' | 'pull' | 'webhook' | 'nats'

export interface LinkState {
  peer: string
  via: Via
  /** Failures in a row. The link is up at 0. */
  failures: number
  error?: string
  /** Nothing is sent before this time, as the peer asked. */
  holdUntil?: number
}

interface Known {
  states: LinkState[]
  /** Each peer's clock less ours, in milliseconds. */
  drifts: [string, number][]
}

/** How each link last fared. It is stored on a change, since a Durable Object forgets when it sleeps. */
export class Links {
  #states: LinkState[]
  readonly #drifts: Map<string, number>

  constructor(
    private readonly store: Store,
    private readonly log: Log,
  ) {
    const known = readFact<Known>(store.sql, 'links')
    this.#states = known?.states ?? []
    this.#drifts = new Map(known?.drifts)
  }

  state(peer: string, via: Via): LinkState | undefined {
    return this.#states.find((state) => state.peer === peer && state.via === via)
  }

  drift(peer: string): number | undefined {
    return this.#drifts.get(peer)
  }

  up(peer: string, via: Via): void {
    if (this.state(peer, via)?.failures === 0) return
    this.log('info', 'link-up', { peer, via })
    this.#put({ peer, via, failures: 0 })
  }

  /** Returns how many failures in a row that makes. */
  down(peer: string, via: Via, error: string, holdUntil?: number): number {
    const before = this.state(peer, via)
    const failures = (before?.failures ?? 0) + 1
    if (before?.error !== error) this.log('warn', 'link-down', { peer, via, error })
    this.#put({ peer, via, failures, error, holdUntil })
    return failures
  }

  /** The peer's clock read `theirs` at some moment between our `from` and now. */
  sawClock(peer: string, theirs: number, from: number = Date.now()): void {
    const drift = theirs - Math.min(Math.max(theirs, from), Date.now())
    const changed = !(Math.abs(drift - (this.#drifts.get(peer) ?? Number.NaN)) < 1000)
    if (!changed || Number.isNaN(drift)) return
    this.#drifts.set(peer, drift)
    this.#save()
  }

  #put(state: LinkState): void {
    this.#states = [...this.#states.filter(({ peer, via }) => peer !== state.peer || via !== state.via), state]
    this.#save()
  }

  /** A store that cannot be written must not stop a link. */
  #save(): void {
    const known: Known = { states: this.#states, drifts: [...this.#drifts] }
    attempt(() => this.store.transact(() => writeFact(this.store.sql, 'links', known)))
  }
}
