// Decides when each fault strikes. It also paces publishing, so that no fault strikes an idle system.

import { Random } from '../simulator/model/random.js'
import { FAULTS, KINDS, type Kind, type Strike } from './faults.js'
import type { System } from './system.js'

const GAP_MS = 1000

export class Schedule {
  /** The kind of each fault that has begun. */
  readonly struck: Kind[] = []
  readonly #kinds: Kind[]
  readonly #turns = new Map<string, Promise<void>>()
  readonly #startedAt = performance.now()

  constructor(
    private readonly system: System,
    private readonly seed: number,
    count: number,
  ) {
    const random = new Random(seed, 'kinds')
    const round = KINDS.flatMap((kind) => Array<Kind>(FAULTS[kind].weight).fill(kind))
    const kinds = random.shuffled(KINDS)
    while (kinds.length < count) kinds.push(...random.shuffled(round))
    this.#kinds = kinds.slice(0, count)
  }

  /** How many envelopes may have been published by now. The number grows evenly, but waits for faults that are late. */
  readonly released = (): number => {
    const steps = this.#kinds.length + 3
    const step = Math.min((performance.now() - this.#startedAt) / GAP_MS, this.struck.length + 3)
    return Math.floor((this.system.book.envelopes.length * step) / steps)
  }

  /** Resolves once every fault has been mended, or has given up because the run is ending. */
  async run(): Promise<void> {
    const { system, seed } = this
    const strikes = this.#kinds.map(async (kind, index) => {
      const random = new Random(seed, `fault ${index}`)
      await system.workspace.sleep((index + 1) * GAP_MS + random.between(0, GAP_MS))
      await this.inTurn(kind, await FAULTS[kind].aim(system, random), () => this.struck.push(kind))
    })
    await Promise.all(strikes.map((strike) => strike.catch(system.workspace.abort)))
  }

  inTurn(name: string, { target, run }: Strike, onBegin?: () => void): Promise<void> {
    const { workspace } = this.system
    const log = (event: string): void =>
      workspace.log('faults', `${new Date().toISOString()} ${name} ${event}: ${target}\n`)
    const turn = Promise.resolve(this.#turns.get(target)).then(async () => {
      workspace.signal.throwIfAborted()
      onBegin?.()
      log('begins')
      await run()
      log('ends')
    })
    this.#turns.set(target, turn)
    return turn
  }
}
