// Records which gateway and which shard a store belongs to, and how many shards the gateway has.

import type { Sql } from '../../base/sql.js'
import { newStoreId, otherGateway, otherShards } from '../owner.js'
import { hasDecided } from '../state.js'
import type { StoreKey } from '../store-key.js'
import { readFact, writeFact } from './facts.js'
import { latestShard } from './recent.js'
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
    : hasDecided(latestShard(sql))
  return { shards: readFact<Owner>(sql, 'owner')?.shards, used }
}

/** Refuses a new number of shards if any old one holds data, since topics would move away from their history. */
export async function checkLayout(
  shards: number,
  layoutAt: (shard: number) => Layout | Promise<Layout>,
): Promise<void> {
  const before = (await layoutAt(0)).shards ?? shards
  if (before === shards) return
  for (let shard = 0; shard < before; shard++) if ((await layoutAt(shard)).used) throw otherShards(before, shards)
}

/** Records the store's owner. Call `checkLayout` first: an empty shard 0 would otherwise forget the old count. */
export function claim(sql: Sql, owner: Owner): void {
  const { used } = layoutOf(sql)
  const known = readFact<Owner>(sql, 'owner')
  if (known && known.gateway !== owner.gateway) throw otherGateway(known.gateway, owner.gateway)
  if (known?.shards === owner.shards) return
  if (known && used) throw otherShards(known.shards, owner.shards)
  sql.transaction(() => writeFact(sql, 'owner', { id: newStoreId(), ...known, ...owner }))
}

/** Throws if the store was written under another key. A store that has no key yet adopts this key. */
export function claimKey(sql: Sql, key: StoreKey): void {
  const kept = readFact<string>(sql, 'key_check')
  if (kept === undefined) sql.transaction(() => writeFact(sql, 'key_check', key.check))
  else key.confirm(kept)
}

export function ownerOf(sql: Sql): Owner & { id: string } {
  prepareSchema(sql)
  return readFact(sql, 'owner') as Owner & { id: string }
}
