// Counters that summarise many envelopes in little memory.
import type { Sql } from '../../base/sql.js'
import type { Header } from '../read/facts.js'
import { InputOrder, type Position } from '../spill.js'

/** One envelope, as the report names it. */
interface Case {
  at: number
  digest: string
  messageId?: string
  topic?: string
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
    const names = new Set(Array.from(keys, (key) => key.join('\n')))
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

/** Envelopes that the report lists one by one, in the order of the input. They are kept on disk. */
export class Cases extends InputOrder<Case> {
  constructor(sql: Sql, name: string) {
    super(sql, `cases_${name}`)
  }

  override add(position: Position, { header, ...rest }: Case & { header?: Header }): void {
    super.add(position, { messageId: header?.messageId, topic: header?.topic, ...rest })
  }
}
