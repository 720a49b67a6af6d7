// Counters that summarise many envelopes in little memory.
import type { Header } from '../read/facts.js'

/** One envelope, as the report names it. */
export interface Example {
  at: number
  digest: string
  header?: Header
  detail: string
}

/** Counts by a composite key. */
export class Counts<Key extends string[]> {
  readonly #counts = new Map<string, number>()

  add(key: Key, count = 1): void {
    const name = key.join('\n')
    this.#counts.set(name, (this.#counts.get(name) ?? 0) + count)
  }

  /** Counts one envelope under each of its keys. A key that is repeated counts once. */
  addOnce(keys: Iterable<Key>): void {
    const names = new Set<string>()
    for (const key of keys) names.add(key.join('\n'))
    for (const name of names) this.#counts.set(name, (this.#counts.get(name) ?? 0) + 1)
  }

  get(...key: Key): number {
    return this.#counts.get(key.join('\n')) ?? 0
  }

  /** The counts above zero, sorted by key. */
  get entries(): [Key, number][] {
    return [...this.#counts]
      .filter(([, count]) => count > 0)
      .sort(([a], [b]) => a.localeCompare(b, 'en', { numeric: true }))
      .map(([name, count]) => [name.split('\n') as Key, count])
  }
}

/** Counts envelopes, and keeps the earliest few as examples. */
export class Examples {
  count = 0
  #kept: Example[] = []

  constructor(private readonly most: number) {}

  add(example: Example): void {
    this.count++
    if (this.#kept.push(example) > 2 * this.most) this.#kept = this.earliest
  }

  get earliest(): Example[] {
    return this.#kept.toSorted((a, b) => a.at - b.at || nameOf(a).localeCompare(nameOf(b))).slice(0, this.most)
  }
}

function nameOf({ header, digest }: Example): string {
  return header?.messageId ?? digest
}
