// Computes the last hour's traffic from periodic samples of the counters that a shard already keeps.
import { sum } from '../../base/collections.js'
import { isoTime } from '../../base/time.js'
import type { ShardState } from '../../store/state.js'
import type { Snapshot } from '../../store/store.js'

const SLOT_MS = 300_000
const SLOTS = 12

export interface TrafficSlot {
  /** The start of the slot. A slot lasts five minutes, and the last slot is still running. */
  from: string
  accepted: number
  refused: number
  delivered: number
  expired: number
  withheld: number
}

/** The first commit of a slot notes the counts as they were before it. */
export function noteTraffic(next: ShardState, before: Snapshot, now: number): void {
  const [slot, { traffic = [] }] = [Math.floor(now / SLOT_MS), next]
  if (traffic.at(-1)?.[0] !== slot)
    next.traffic = [...traffic.filter(([each = 0]) => each < slot && each > slot - SLOTS), [slot, ...countsIn(before)]]
}

/** One shard's counts for each slot, oldest first. */
export function trafficOf(snapshot: Snapshot, now: number): number[][] {
  const [first, latest] = [Math.floor(now / SLOT_MS) - SLOTS + 1, countsIn(snapshot)]
  const before = (slot: number): number[] =>
    snapshot.shard.traffic?.find(([each = 0]) => each >= slot)?.slice(1) ?? latest
  return Array.from({ length: SLOTS }, (_, index) => {
    const [start, end] = [before(first + index), index + 1 < SLOTS ? before(first + index + 1) : latest]
    return end.map((count, kind) => Math.max(count - (start[kind] ?? count), 0))
  })
}

export function mergeTraffic(shards: number[][][], now: number): TrafficSlot[] {
  return Array.from({ length: SLOTS }, (_, index) => {
    const total = (kind: number): number => sum(shards.map((slots) => slots[index]?.[kind] ?? 0))
    const from = isoTime((Math.floor(now / SLOT_MS) - SLOTS + 1 + index) * SLOT_MS)
    return { from, accepted: total(0), refused: total(1), delivered: total(2), expired: total(3), withheld: total(4) }
  })
}

function countsIn({ shard: { decisions }, peers }: Snapshot): number[] {
  const counted = (kind: string): number =>
    sum(Object.entries(decisions).flatMap(([name, count]) => (name.startsWith(`${kind} `) ? count : [])))
  const all = [...peers.values()]
  return [
    decisions.accepted ?? 0,
    counted('refused'),
    sum(all.map((each) => each.delivered)),
    sum(all.map((each) => each.expired - each.late)),
    counted('withheld'),
  ]
}
