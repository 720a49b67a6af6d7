// Works out how much of a run can be trusted. An export's signed head vouches for all its entries, unless the head's
// key has been revoked. In that case the declared period is ignored, and the entries are trusted only as far as other
// evidence has their hash.

import type { Key } from '../../chain/trust.js'
import { isWitness } from '../../chain/witness.js'
import { ALL_TIME } from '../period.js'
import type { Evidence } from '../read/evidence.js'
import type { Restores } from '../restores/restores.js'
import { bucketOf } from '../spill.js'
import type { Export } from './exports.js'
import type { Run } from './run.js'
import type { Shard } from './shards.js'

/** The entries through `seq` are trusted, and no entry dated before `until` is missing. */
interface End {
  seq: number
  until: number
}

/** Works out each run's `vouchedThrough` and `period`. The current runs come first, and may vouch for the others. */
export function vouchFor({ allRuns }: Shard, evidence: Evidence, restores: Restores): void {
  for (const run of allRuns) {
    const ends = run.exports.flatMap((each): End[] => {
      const { key, lastSeq, declared } = each
      if (key.revokedAt === undefined) return [{ seq: lastSeq, until: declared.until }]
      const found = [...receipted(each, evidence), ...cosigned(each, run), ...restores.vouchFor(run)]
      return found.map(({ seq, until }) => ({ seq: Math.min(seq, lastSeq), until: Math.min(until, declared.until) }))
    })
    const [end] = ends.sort((a, b) => b.seq - a.seq || b.until - a.until)
    if (!end) continue
    const starts = run.exports
      .filter(({ firstSeq }) => firstSeq === run.first.firstSeq)
      .map(({ key, declared, check }) =>
        key.revokedAt === undefined ? declared.since : (check.firstEntryAt ?? end.until) + 1,
      )
    run.vouchedThrough = end.seq
    run.period = { since: run.first.firstSeq === 1 ? ALL_TIME.since : Math.min(...starts), until: end.until }
  }
}

/**
 * The revoked key that leaves a run's end unvouched. Final entries about witnessing are exempt: nobody witnesses them.
 */
export function unvouchedKey(run: Run): Key | undefined {
  const { last, vouchedThrough } = run
  if (vouchedThrough >= last.lastSeq) return undefined
  return vouchedThrough < 0 || run.firstToWitnessAfter(vouchedThrough) ? last.key : undefined
}

function receipted({ head, key, hash, lastSeq }: Export, evidence: Evidence): End[] {
  return evidence.receipts.read(bucketOf(hash)).flatMap((receipt) => {
    const holder = evidence.parts[receipt.part]?.export?.signed?.key
    const isSeen =
      receipt.head === hash && receipt.issuer === head.by && holder && isWitness({ key: holder, at: receipt.at }, key)
    return isSeen ? { seq: lastSeq, until: receipt.issuedAt + 1 } : []
  })
}

function cosigned({ key }: Export, run: Run): End[] {
  const reach = run.witnessing.before(key)
  const leaf = reach && run.leafAt(reach.seq)
  if (!reach || !leaf) return []
  const quietUntil = Math.max(leaf.at, reach.isEnd ? reach.at : leaf.at) + 1
  return [{ seq: leaf.seq, until: Math.min(quietUntil, run.firstToWitnessAfter(leaf.seq)?.at ?? quietUntil) }]
}
