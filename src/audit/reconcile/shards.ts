// Groups the intact exports by gateway and shard, and joins each shard's exports into runs.
import { groupBy } from '../../base/collections.js'
import type { Finding } from '../finding.js'
import type { Evidence } from '../read/evidence.js'
import { branchesOf } from './branches.js'
import { type Export, intactExports } from './exports.js'
import { joinExports } from './join.js'
import { type Restore, restoresIn } from './restores.js'
import type { Rewrites } from './rewrites.js'
import type { Run } from './run.js'

export interface Shard {
  gateway: string
  shard: number
  exports: Export[]
  /** The runs of the current ledger, in order. */
  runs: Run[]
  /** `runs`, followed by the runs that restores discarded. */
  allRuns: Run[]
  restores: Restore[]
  failures: Finding[]
}

export function joinShards(evidence: Evidence, rewrites: Rewrites): Shard[] {
  return [...groupBy(intactExports(evidence), ({ opening }) => shardKey(opening)).values()].map((exports) => {
    const { gateway, shard } = (exports[0] as Export).opening
    const joined = branchesOf(exports, evidence.leaves).map((branch) => joinExports(branch, evidence, rewrites))
    const allRuns = joined.flatMap(({ runs }) => runs)
    const runs = allRuns.filter(({ lostAt }) => !lostAt)
    const failures = joined.flatMap((each) => each.failures)
    return { gateway, shard, exports, runs, allRuns, restores: restoresIn(allRuns), failures }
  })
}

export function shardKey({ gateway, shard }: Pick<Shard, 'gateway' | 'shard'>): string {
  return `${gateway}/${shard}`
}
