// A ledger that was rewritten, replaced or put back disagrees with every record of what it has lost. That is one finding.
import { ensure } from '../../base/collections.js'
import { plural } from '../../base/text.js'
import type { Finding, Reason, Remark } from '../finding.js'

/** What shows it, the most telling first. The first three are checkpoints. */
const GROUNDS = ['origin', 'root', 'date', 'export', 'receipt'] as const

/** So many of the records that it contradicts stay findings of their own, unless a checkpoint says it all. */
const FEW = 3

export type Ground = (typeof GROUNDS)[number]

interface Rewrite extends Pick<Finding, 'file' | 'line'> {
  problem: string
  rank: number
  lacking: number
  examples: Remark[]
  /** The party whose date all that shows it rests on, if there is one. */
  datedBy?: string
}

export class Rewrites {
  readonly #byGateway = new Map<string, Rewrite>()

  has(gateway: string): boolean {
    return this.#byGateway.has(gateway)
  }

  add(gateway: string, problem: string, where: Pick<Finding, 'file' | 'line'>, ground: Ground, datedBy?: string): void {
    const found = { line: undefined, ...where, problem, rank: GROUNDS.indexOf(ground) }
    const known = ensure(this.#byGateway, gateway, () => ({ ...found, datedBy, lacking: 0, examples: [] }))
    if (found.rank < known.rank) Object.assign(known, found)
    if (datedBy === undefined) known.datedBy = undefined
  }

  /** Takes a remark over, if it only follows from a rewrite. */
  absorb(remark: Remark): boolean {
    const rewrite = this.#byGateway.get(remark.lackedBy ?? '')
    if (rewrite && rewrite.lacking++ < FEW) rewrite.examples.push(remark)
    return rewrite !== undefined
  }

  *conclude(): Generator<Finding | Remark> {
    for (const [gateway, { file, line, problem, rank, lacking, examples, datedBy }] of this.#byGateway) {
      const areOwnFindings = lacking <= FEW && rank >= GROUNDS.indexOf('export')
      const more =
        lacking > 0 && !areOwnFindings
          ? ` It also disagrees with ${plural(lacking, 'record')} of envelopes, whose rows --csv marks.`
          : ''
      const fault: Reason = datedBy
        ? {
            code: 'checkpoint-disputed',
            message: `Either the date that ${datedBy} gives a checkpoint is false, or this is so: ${problem}${more} Ask ${gateway} for an export that has the entries under that checkpoint.`,
          }
        : { code: 'ledger-rewritten', message: `${problem}${more} Ask it why.` }
      yield { kind: 'reconciliation', file, line, authentic: false, fault }
      if (areOwnFindings) yield* examples
    }
  }
}
