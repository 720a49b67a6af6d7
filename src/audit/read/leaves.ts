// The hash and date of each export's entries, by number. They are used later to rebuild trees and check checkpoints.
import type { Sql } from '../../base/sql.js'
import { PAGE, pageOf, Spill } from '../spill.js'

export interface Leaf {
  seq: number
  hash: string
  at: number
  /** False for entries about witnessing, which do not themselves need to be witnessed. */
  needsWitness: boolean
}

/** An intact export. */
interface Source {
  part: number
  opening: { first_seq: number }
}

export class Leaves {
  readonly #spill: Spill<[hash: string, at: number, needsWitness: number]>
  readonly #counts: number[] = []

  constructor(sql: Sql) {
    this.#spill = new Spill(sql, 'leaves')
  }

  add(part: number, { hash, at, needsWitness }: Omit<Leaf, 'seq'>): void {
    const index = this.#counts[part] ?? 0
    this.#counts[part] = index + 1
    this.#spill.add(pageOf(part, index), [hash, at, Number(needsWitness)])
  }

  *read({ part, opening }: Source, first: number, last: number): Generator<Leaf> {
    for (let seq = Math.max(first, opening.first_seq); seq <= last; ) {
      const index = seq - opening.first_seq
      const page = this.#spill.read(pageOf(part, index)).slice(index % PAGE, (index % PAGE) + last - seq + 1)
      if (page.length === 0) return
      for (const [hash, at, needsWitness] of page) yield { seq: seq++, hash, at, needsWitness: needsWitness === 1 }
    }
  }

  at(source: Source, seq: number): Leaf | undefined {
    const [leaf] = this.read(source, seq, seq)
    return leaf
  }
}
