// What the console shows of a shard beside its status.

import type { PeerState } from '../../store/state.js'
import { type Latest, latest } from './latest.js'
import {
  causesInQueue,
  causesOf,
  isSameCause,
  type Listed,
  type ParkedPage,
  parkedPage,
  type Source,
} from './parked.js'

/** Selects one page of the envelopes parked for one cause. */
export interface PageQuery extends Listed {
  /** For each shard, the position that the page follows. */
  after: number[]
}

export interface Activity {
  latest: Latest
  /** The first page of each cause, or the one that was asked for. */
  parked: ParkedPage[]
}

export async function activity(
  source: Source & { shard: number; peers: ReadonlyMap<string, PeerState> },
  only?: PageQuery,
): Promise<Activity> {
  const parked: ParkedPage[] = []
  const causes = [...source.peers].flatMap(([peer, state]) => [
    ...causesOf(peer, state),
    ...(state.queues ?? []).flatMap(({ id: queueId, name, parked }) =>
      name === undefined ? [] : causesInQueue(peer, name, parked).map((cause) => ({ ...cause, queueId })),
    ),
  ])
  for (const cause of causes)
    if (isSameCause(cause, only ?? cause)) parked.push(await parkedPage(source, cause, only?.after[source.shard] ?? 0))
  return { parked, latest: only ? { entries: [], envelopes: {} } : await latest(source) }
}
