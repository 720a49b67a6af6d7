// How far each party's cosignatures reach into one run.
import type { Key } from '../../chain/trust.js'
import { isWitness } from '../../chain/witness.js'
import type { Cosigning } from '../finding.js'

/** A cosignature on a checkpoint that has the entries through `seq`. */
export interface WitnessedPrefix extends Cosigning {
  seq: number
  origin: string
  /** Whether the checkpoint ends at `seq`, so that the gateway had written no more by then. */
  isEnd: boolean
}

export class Witnessing {
  readonly #byWitness = new Map<string, WitnessedPrefix>()
  readonly #earliest = new Map<string, number>()
  readonly #beforeRevocation = new Map<Key, WitnessedPrefix>()

  constructor(private readonly revokedKeys: Key[]) {}

  /** The furthest cosignature of each witness. */
  get reaches(): WitnessedPrefix[] {
    return [...this.#byWitness.values()]
  }

  add(reach: WitnessedPrefix): void {
    const { by, at, isVouched } = reach
    keepFurther(this.#byWitness, `${isVouched} ${by}`, reach)
    this.#earliest.set(treeKey(reach), Math.min(at, this.since(reach)))
    for (const key of isVouched ? this.revokedKeys : [])
      if (isWitness({ key: { owner: by }, at }, key)) keepFurther(this.#beforeRevocation, key, reach)
  }

  /** When the same witness first cosigned the same tree. A witness checks consistency only within one tree. */
  since(reach: WitnessedPrefix): number {
    return this.#earliest.get(treeKey(reach)) ?? reach.at
  }

  /** The furthest cosignature that another party made before the key was revoked. */
  before(revoked: Key): WitnessedPrefix | undefined {
    return this.#beforeRevocation.get(revoked)
  }
}

function treeKey({ by, isVouched, origin }: WitnessedPrefix): string {
  return `${isVouched} ${by} ${origin}`
}

function keepFurther<Name>(reaches: Map<Name, WitnessedPrefix>, name: Name, reach: WitnessedPrefix): void {
  const known = reaches.get(name)
  if (!known || (reach.seq - known.seq || reach.at - known.at) > 0) reaches.set(name, reach)
}
