// Reports whether each ledger is one unbroken history: its restores, the consistency proofs across its gaps, and the
// divergences that its partners recorded.
import { addIfNew, groupBy } from '../../base/collections.js'
import { type Doubt, doubt, type Finding, type Notice } from '../finding.js'
import { timeInWords } from '../period.js'
import { type Divergence, foundNewTree } from '../read/evidence.js'
import type { Context } from './context.js'
import { isSameTree } from './exports.js'
import type { Run } from './run.js'
import type { Shard } from './shards.js'

const DIVERGENCE_WORDS: Record<Divergence['finding'], string> = {
  restored: 'had been restored',
  replaced: 'had been replaced',
  'went-back': 'had gone back',
  forked: 'had forked',
}

/** `isAudited` is false for a partner that is outside the audit. */
export function* reportContinuity(context: Context, isAudited: (peer: string) => boolean): Generator<Finding | Doubt> {
  const { ledgers, rewrites } = context
  for (const { gateway, shards, beginsTooLate } of ledgers.all) {
    if (!beginsTooLate) yield* ledgers.restores.report(gateway)
    if (!rewrites.has(gateway)) yield* reportTies(gateway, shards)
  }
  yield* reportDivergences(context, isAudited)
}

export function witnessRefused(witness: string, gateway: string): Doubt {
  return doubt(
    'witness-refused',
    `${witness} refuses to countersign the records of ${gateway}, and says that it has signed another version of them. Ask it for what it signed last, and ask ${gateway} for a new export of all its records.`,
  )
}

/** One notice for two files, whatever the number of shards in them. */
function* reportTies(gateway: string, shards: Shard[]): Generator<Finding> {
  const gaps = shards.flatMap(({ runs, failures }) =>
    failures.length > 0 ? [] : runs.slice(1).map((after, index) => ({ before: runs[index] as Run, after })),
  )
  for (const [files, same] of groupBy(gaps, ({ before, after }) => `${before.last.file} and ${after.first.file}`)) {
    const untied = same.find(({ before, after }) => !before.tiedTo.has(after))
    const lead = `The exports of ${gateway} in ${files}`
    const notice: Notice = untied
      ? {
          code: 'exports-untied',
          message: `${lead} are not shown to be one history. ${howToTie(untied.before, untied.after)}`,
        }
      : {
          code: 'exports-tied',
          message: `${lead} belong to one history. A consistency proof connects them across the time between them.`,
        }
    yield { kind: 'reconciliation', file: same[0]?.after.first.file, authentic: true, notice }
  }
}

function howToTie({ last }: Run, { first }: Run): string {
  const [ended, opened] = [last.check.trees.at(-1), first.check.trees[0]]
  if (ended && opened && !isSameTree(ended, opened))
    return 'They belong to different Merkle trees, so no proof can connect them. Ask for an export of the time between them.'
  if (!ended)
    return 'The first export has format version 1, which has no proofs. Ask for both periods to be exported again.'
  return `Ask for the later one again, made with: stampgate ledger export --tie ${last.file}`
}

/** Reports the `diverged` entries that no rewrite or restore already explains. */
function* reportDivergences(
  { evidence, ledgers, rewrites }: Context,
  isAudited: (peer: string) => boolean,
): Generator<Finding | Doubt> {
  const reported = new Set<string>()
  for (const divergence of evidence.divergences.values()) {
    const { gateway, peer, finding, at, line } = divergence
    const isExplained = rewrites.has(peer) || ledgers.restores.explainDivergence(divergence)
    const key = [gateway, peer, finding].join(' ')
    if (isExplained || !isAudited(peer) || ledgers.isBroken(divergence)) continue
    const hasCosignedSince = ledgers
      .runsOf(peer)
      .some(({ witnessing }) => witnessing.reaches.some((reach) => reach.by === gateway && reach.at > at))
    if (!foundNewTree(divergence) && !hasCosignedSince) yield witnessRefused(gateway, peer)
    if (!addIfNew(reported, key)) continue
    const rest = ledgers.isGiven(peer)
      ? `Only its own record says so, but the exports of ${peer} do not contradict the checkpoints that it kept.`
      : `Only its own record says so. Ask for the export of ${peer} to check it.`
    const message = `On ${timeInWords(at)} ${gateway} recorded that the ledger of ${peer} ${DIVERGENCE_WORDS[finding]}. ${rest}`
    yield {
      kind: 'reconciliation',
      file: evidence.fileOf(divergence),
      line,
      authentic: true,
      notice: { code: 'diverged', message },
    }
  }
}
