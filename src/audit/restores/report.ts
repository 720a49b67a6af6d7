import { SKEW_MS } from '../../base/time.js'
import { type Doubt, doubt, type Finding, shortfall } from '../finding.js'
import { timeInWords } from '../period.js'
import { byShard, entriesInWords } from '../words.js'
import type { Restore } from './restore.js'

/** One finding for each time that a gateway was restored, however many shards it has. `restores` are its own, in order. */
export function* reportRestores(restores: Restore[]): Generator<Finding | Doubt> {
  for (const shards of restoreEventsIn(restores)) {
    const [{ gateway, entry, run }] = shards
    const lead =
      entry.backupAt > 0
        ? `${gateway} was restored on ${timeInWords(entry.at)} from a backup of ${timeInWords(entry.backupAt)}.`
        : `${gateway} recorded on ${timeInWords(entry.at)} that it had lost history, and could not tell since when.`
    const missing = shards.filter(({ state }) => state === 'missing')
    if (missing.length > 0) {
      const advice = 'Ask for an export that was made before the restore, as late as possible.'
      yield shortfall('restored', `${lead} ${lacking(missing)}, so what it did then is unknown. ${advice}`)
      continue
    }
    const given = shards.filter(({ givenThrough, entry }) => givenThrough >= entry.seq)
    const ranges = byShard(given, ({ entry, givenThrough }) => entriesInWords(entry.seq, givenThrough))
    const message = `${lead} ${given.length > 0 ? `It lost ${ranges}, which an earlier export has.` : 'Nothing shows that it lost an entry.'}`
    yield { kind: 'reconciliation', file: run.last.file, authentic: true, notice: { code: 'restored', message } }
    const open = shards.filter(({ state }) => state === 'open-ended')
    if (open.length > 0)
      yield doubt(
        'restore-open-ended',
        `${gateway} does not record where the entries that its restore lost ended, and no export covers its time from ${timeInWords(Math.min(...open.map(({ hole }) => hole.since)))} to ${timeInWords(entry.at)}. Only an export that was made just before the restore can narrow that time. Exports that begin after the restore can be audited without it.`,
      )
  }
}

function restoreEventsIn(restores: Restore[]): [Restore, ...Restore[]][] {
  const events: [Restore, ...Restore[]][] = []
  for (const restore of restores) {
    const same = events.at(-1)
    const isSame = same && restore.entry.at - same[0].entry.at <= SKEW_MS
    if (isSame && !same.some(({ shard }) => shard === restore.shard)) same.push(restore)
    else events.push([restore])
  }
  return events
}

function lacking(shards: Restore[]): string {
  const ranges = byShard(shards, ({ givenThrough, reach, entry }) => {
    if (entry.isLate) return 'an unknown number of entries'
    if (reach <= givenThrough) return `any entries after ${givenThrough}`
    const known = entriesInWords(givenThrough + 1, reach)
    return reach === entry.lost?.through_seq ? known : `${known} or more`
  })
  const since = Math.min(...shards.map(({ hole }) => hole.since))
  return `That lost ${ranges}, written ${since > 0 ? `from ${timeInWords(since)}` : 'before it'}, and no export has them`
}
