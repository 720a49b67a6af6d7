import type { Sql } from '../base/sql.js'

/** Running totals, each named by a kind and a subject. They live in memory, and each commit writes those it changed. */
export class Counters {
  #values = new Map<string, number>()
  readonly #changed = new Set<string>()

  constructor(private readonly sql: Sql) {}

  load(): void {
    const rows = this.sql.all<{ name: string; value: number }>('SELECT name, value FROM counters')
    this.#values = new Map(rows.map(({ name, value }) => [name, value]))
    this.#changed.clear()
  }

  get(kind: CounterKind, subject: string): number {
    return this.#values.get(`${kind} ${subject}`) ?? 0
  }

  add(kind: CounterKind, subject: string, amount = 1): number {
    const name = `${kind} ${subject}`
    const value = (this.#values.get(name) ?? 0) + amount
    this.#values.set(name, value)
    this.#changed.add(name)
    return value
  }

  all(kind: CounterKind): Record<string, number> {
    const prefix = `${kind} `
    const matching = [...this.#values].filter(([name]) => name.startsWith(prefix))
    return Object.fromEntries(matching.map(([name, value]) => [name.slice(prefix.length), value]))
  }

  save(): void {
    for (const name of this.#changed)
      this.sql.run('INSERT OR REPLACE INTO counters VALUES (?, ?)', name, this.#values.get(name) ?? 0)
    this.#changed.clear()
  }
}

/** `decision` is counted by outcome and code. The rest are counted by peer. */
export type CounterKind = 'decision' | 'tail' | 'stored' | 'delivered' | 'expired' | 'dropped'
