// The keys by which a store finds records. Each key is 48 bits derived from the record's message id, its digest, its
// parent's digest or one of its data subjects. Keys can collide.
import { sha256 } from '#primitives'
import type { DecisionRecord } from './records.js'
import type { Lookup } from './store.js'

export type KeyPair = [key: number, id: number]

export function pairsOf(record: DecisionRecord): KeyPair[] {
  const { id, messageId, digest } = record
  const pairs: KeyPair[] = [
    [keyOf(sha256(messageId)), id],
    [keyOf(digest), id],
  ]
  const parent = parentOf(record)
  if (parent) pairs.push([keyOf(sha256(parent)), id])
  for (const subject of record.about?.subjects ?? []) pairs.push([keyOf(subject), id])
  return pairs
}

export function keysOf({ messageIds = [], digests = [], parents = [] }: Lookup): number[] {
  return [...[...messageIds, ...parents].map(sha256), ...digests].map(keyOf)
}

export function trueMatches(candidates: DecisionRecord[], lookup: Lookup): DecisionRecord[] {
  if (candidates.length === 0) return []
  const [messageIds, digests, parents] = [new Set(lookup.messageIds), new Set(lookup.digests), new Set(lookup.parents)]
  return candidates.filter(
    (each) => messageIds.has(each.messageId) || digests.has(each.digest) || parents.has(parentOf(each) ?? ''),
  )
}

function parentOf(record: DecisionRecord): string | undefined {
  return record.status === 'accepted' ? record.parent : undefined
}

export function keyOf(hash: string): number {
  return Number.parseInt(hash.slice(0, 12), 16)
}
