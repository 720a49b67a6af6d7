// A ledger that was rewritten, replaced or rolled back contradicts every other record of the entries that it lost. This
// file merges those contradictions into one finding for each gateway.
import { ensure } from '../../base/collections.js'
import { plural } from '../../base/text.js'
import type { Finding, Reason, Remark } from '../finding.js'

/** The kinds of evidence for a rewrite, strongest first. The first three come from checkpoints. */
const GROUNDS = ['origin', 'root', 'date', 'export', 'receipt'] as const

/** Up to this many contradicted records are also reported singly, unless a checkpoint proves the rewrite. */
const MAX_SEPARATE_FINDINGS = 3

export type Ground = (typeof GROUNDS)[number]

interface Rewrite extends Pick<Finding, 'file' | 'line'> {
  problem: string
  rank: number
  lacking: number
  examples: Remark[]
  /** Set if all the evidence for the rewrite depends on a date that another party gave. It names that party. */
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

  /** Returns true, and counts the remark under the rewrite, if a known rewrite explains the remark. */
  absorb(remark: Remark): boolean {
    const rewrite = this.#byGateway.get(remark.lackedBy ?? '')
    if (rewrite && rewrite.lacking++ < MAX_SEPARATE_FINDINGS) rewrite.examples.push(remark)
    return rewrite !== undefined
  }

  *conclude(): Generator<Finding | Remark> {
    for (const [gateway, { file, line, problem, rank, lacking, examples, datedBy }] of this.#byGateway) {
      const areOwnFindings = lacking <= MAX_SEPARATE_FINDINGS && rank >= GROUNDS.indexOf('export')
      const more =
        lacking > 0 && !areOwnFindings
          ? ` It also disagrees with ${plural(lacking, 'record')} of envelopes, whose rows --csv marks.`
          : ''
      const fault: Reason = datedBy
        ? {
            code: 'checkpoint-disputed',
            message: `Either the date that ${datedBy} gives a checkpoint is false, or the following is true. ${problem}${more} Ask ${gateway} for an export that has the entries under that checkpoint.`,
          }
        : { code: 'ledger-rewritten', message: `${problem}${more} Ask it why.` }
      yield { kind: 'reconciliation', file, line, authentic: false, fault }
      if (areOwnFindings) yield* examples
    }
  }
}
