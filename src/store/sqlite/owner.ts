// Whose store this is, and which of how many shards.
import { Refusal } from '../../base/refusal.js'
import type { Sql } from '../../base/sql.js'
import type { ShardState } from '../records.js'
import { readFact, writeFact } from './facts.js'
import { needsUpgrade, prepareSchema } from './schema.js'

export interface Owner {
  gateway: string
  shard: number
  shards: number
}

/** How a store was last claimed, and whether it has decided on an envelope since it was made. */
export interface Layout {
  shards?: number
  used: boolean
}

export function layoutOf(sql: Sql): Layout {
  prepareSchema(sql)
  const used = needsUpgrade(sql)
    ? sql.first("SELECT 1 FROM counters WHERE name LIKE 'decision %'") !== undefined
    : Object.keys(readFact<ShardState>(sql, 'shard')?.decisions ?? {}).length > 0
  return { shards: readFact<Owner>(sql, 'owner')?.shards, used }
}

/** Refuses a new number of shards if any old one holds data, since topics would move away from their history. */
export async function checkLayout(
  shards: number,
  layoutAt: (shard: number) => Layout | Promise<Layout>,
): Promise<void> {
  const before = (await layoutAt(0)).shards ?? shards
  if (before === shards) return
  for (let shard = 0; shard < before; shard++) if ((await layoutAt(shard)).used) throw reshard(before, shards)
}

/** Records the store's owner. Call `checkLayout` first: an empty shard 0 would otherwise forget the old count. */
export function claim(sql: Sql, owner: Owner): void {
  const { used } = layoutOf(sql)
  const known = readFact<Owner>(sql, 'owner')
  if (known && known.gateway !== owner.gateway)
    throw new Refusal(
      'wrong-store',
      `The store belongs to ${known.gateway}, not ${owner.gateway}. Put the id back, or start a new folder.`,
    )
  if (known?.shards === owner.shards) return
  if (known && used) throw reshard(known.shards, owner.shards)
  sql.transaction(() => writeFact(sql, 'owner', { id: crypto.randomUUID().slice(0, 8), ...known, ...owner }))
}

export function ownerOf(sql: Sql): Owner & { id: string } {
  prepareSchema(sql)
  return readFact(sql, 'owner') as Owner & { id: string }
}

function reshard(before: number, after: number): Refusal {
  return new Refusal(
    'shards-changed',
    `The store holds data for shards = ${before}, and cannot be spread over ${after}. Put the setting back, or start a new gateway.`,
  )
}
