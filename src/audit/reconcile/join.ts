// Joins one shard's exports by `seq` and hash. It ignores their periods, which are only the signer's claim.
import type { Finding } from '../finding.js'
import { isEmpty } from '../period.js'
import type { Evidence } from '../read/evidence.js'
import type { Export } from './exports.js'
import type { Rewrites } from './rewrites.js'
import { type DiscardedBy, Run } from './run.js'

/** Returns the runs. Adds the gaps that should not be there to `failures`. */
export function joinExports(
  exports: Export[],
  discardedBy: DiscardedBy | undefined,
  { evidence, rewrites, failures }: { evidence: Evidence; rewrites: Rewrites; failures: Finding[] },
): Run[] {
  const runs: Run[] = []
  for (const next of exports.toSorted((a, b) => a.firstSeq - b.firstSeq)) {
    const run = runs.at(-1)
    const alone = new Run(next, evidence, discardedBy)
    const meets = run !== undefined && next.firstSeq <= run.last.lastSeq + 1
    const forked = meets && fork(run, alone)
    // Discarded entries may be pieces of several branches.
    const gap = run && !meets && run.isCurrent && hiddenGap(run, next)
    if (forked) rewrites.add(next.opening.gateway, forked, { file: next.file }, 'export')
    if (gap) failures.push(gap)
    if (meets && !forked) run.add(next)
    else runs.push(alone)
  }
  return runs
}

/** Describes how two runs disagree, if they do. Each hash covers all earlier entries, so one comparison is enough. */
function fork(run: Run, next: Run): string | undefined {
  const { opening, firstSeq, lastSeq } = next.first
  const shared = Math.min(run.last.lastSeq, lastSeq)
  if (run.hashAt(shared) !== next.hashAt(shared))
    return `This export of ${opening.gateway} and ${run.last.file} differ at or before entry ${shared}: its ledger was rewritten, or put back without a record.`
  if (beginsTreeWithin(run, next.first))
    return `This export of ${opening.gateway} begins a new tree at entry ${firstSeq}, where ${run.last.file} has one and no restore ends it: its witnesses may have seen another history.`
  if (run.termsAt(firstSeq - 1)?.hash === next.termsAt(firstSeq - 1)?.hash) return undefined
  return `This export of ${opening.gateway} opens with other terms than ${run.last.file} has in force there.`
}

/** A tree may start at an ordinary entry only where a 0.1.0 ledger was upgraded. No other tree can come before it. */
function beginsTreeWithin(run: Run, { check: { trees }, opening }: Export): boolean {
  const first = opening.first_seq
  return (
    trees[0]?.first === first &&
    !trees.some((tree) => tree.first === first && tree.replacesAnother) &&
    run.exports.some((each) => each.opening.version > 1 && each.check.trees.some((tree) => tree.first < first))
  )
}

/** If two exports' periods are adjacent, no entries may be missing between them. */
function hiddenGap({ last }: Run, next: Export): Finding | undefined {
  const [before, after] = [last.declared, next.declared]
  // After a clock reset, the same time occurs twice.
  const wasReset = last.check.resets.length + next.check.resets.length > 0
  if (after.since > before.until || isEmpty(before) || isEmpty(after) || wasReset) return undefined
  const message = `Entries ${last.lastSeq + 1} to ${next.firstSeq - 1} of ${next.opening.gateway} are in neither ${last.file} nor this export, though their periods leave no time for them. Ask for one export of both periods.`
  return { kind: 'reconciliation', file: next.file, authentic: false, fault: { code: 'entries-missing', message } }
}
