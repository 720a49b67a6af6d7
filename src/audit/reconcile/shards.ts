// Groups the intact exports by gateway and shard, and joins each shard's exports into runs.
import { groupBy } from '../../base/collections.js'
import type { Finding } from '../finding.js'
import type { Evidence } from '../read/evidence.js'
import type { Restores } from '../restores/restores.js'
import { type Export, intactExports } from './exports.js'
import { joinExports } from './join.js'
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
  failures: Finding[]
}

export function joinShards(evidence: Evidence, rewrites: Rewrites, restores: Restores): Shard[] {
  return [...groupBy(intactExports(evidence), ({ opening }) => shardKey(opening)).values()].map((exports) => {
    const { gateway, shard } = (exports[0] as Export).opening
    const failures: Finding[] = []
    const allRuns = restores.split(exports, (branch, discardedBy) =>
      joinExports(branch, discardedBy, { evidence, rewrites, failures }),
    )
    return { gateway, shard, exports, runs: allRuns.filter(({ isCurrent }) => isCurrent), allRuns, failures }
  })
}

export function shardKey({ gateway, shard }: Pick<Shard, 'gateway' | 'shard'>): string {
  return `${gateway}/${shard}`
}
