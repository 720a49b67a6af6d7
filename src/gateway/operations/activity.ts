// What the console shows of a shard beside its status.
import { readTrail } from '../../envelope/decode.js'
import type { Entry } from '../../evidence/entry.js'
import { isAccepted } from '../../store/records.js'
import type { PeerState } from '../../store/state.js'
import {
  causesInQueue,
  causesOf,
  isSameCause,
  type Listed,
  type ParkedPage,
  parkedPage,
  type Source,
} from './parked.js'

const ENTRIES_READ = 60

/** Selects one page of the envelopes parked for one cause. */
export interface PageQuery extends Listed {
  /** For each shard, the position that the page follows. */
  after: number[]
}

export interface Activity {
  /** Newest first. */
  recent: Entry[]
  /** The envelopes that `recent` names only by digest. */
  subjects: Record<string, { messageId: string; topic: string }>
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
  return { parked, ...(only ? { recent: [], subjects: {} } : await latest(source)) }
}

/** The digest that an entry is about: the request that it answers or fails, or the only envelope that it lists. */
export function subjectOf(entry: Entry): string | undefined {
  if (entry.type === 'call-failed' || entry.type === 'streamed') return entry.digest
  if (entry.type === 'admitted') return entry.answers && readTrail(entry, []).derivedFrom
  return 'digests' in entry && entry.type !== 'delivered' && entry.digests.length === 1 ? entry.digests[0] : undefined
}

async function latest({ store, state: { head, floor } }: Source): Promise<Omit<Activity, 'parked'>> {
  const lines = await store.lines(Math.max(head.seq - ENTRIES_READ, floor.seq) + 1, head.seq, Number.POSITIVE_INFINITY)
  const recent = lines.map((line) => JSON.parse(line) as Entry).reverse()
  const digests = recent.flatMap((entry) => subjectOf(entry) ?? [])
  const found = digests.length > 0 ? (await store.find({ digests })).filter(isAccepted) : []
  const subjects = Object.fromEntries(found.map(({ digest, messageId, topic }) => [digest, { messageId, topic }]))
  return { recent, subjects }
}
