// Says which gateway a store belongs to, and has the errors for a store that this gateway must not open.
import { Refusal } from '../base/refusal.js'

export function newStoreId(): string {
  return crypto.randomUUID().slice(0, 8)
}

export function otherGateway(owner: string, ours: string): Refusal {
  return new Refusal('wrong-store', `The store belongs to ${owner}, not ${ours}. Put the id back, or use a new store.`)
}

export function otherShards(before: number, after: number): Refusal {
  return new Refusal(
    'shards-changed',
    `The store holds data for shards = ${before}, and cannot be spread over ${after}. Put the setting back, or start a new gateway.`,
  )
}

export function tooNew(version: number, known: number): Refusal {
  return new Refusal(
    'store-too-new',
    `The store has schema ${version}, and this release knows up to ${known}. Upgrade stampgate.`,
  )
}
