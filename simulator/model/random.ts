import { createHash } from 'node:crypto'

/** Choices that follow from a seed. Each purpose has its own sequence, so that more envelopes change no fault. */
export class Random {
  #block = Buffer.alloc(0)
  #used = 0
  #blocks = 0

  constructor(
    private readonly seed: number,
    private readonly purpose: string,
  ) {}

  /** From 0 up to, and without, 1. */
  fraction(): number {
    if (this.#used === this.#block.length) {
      const name = `${this.seed} ${this.purpose} ${this.#blocks++}`
      this.#block = createHash('shake256', { outputLength: 1024 }).update(name).digest()
      this.#used = 0
    }
    this.#used += 4
    return this.#block.readUInt32BE(this.#used - 4) / 2 ** 32
  }

  /** A whole number from `low` up to, and without, `high`. */
  between(low: number, high: number): number {
    return low + Math.floor(this.fraction() * (high - low))
  }

  chance(probability: number): boolean {
    return probability > 0 && this.fraction() < probability
  }

  pick<T>(items: readonly T[]): T {
    return items[this.between(0, items.length)] as T
  }

  shuffled<T>(items: readonly T[]): T[] {
    const left = [...items]
    return items.flatMap(() => left.splice(this.between(0, left.length), 1))
  }
}
