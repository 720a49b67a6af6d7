// What one shard adds to the status.

import { attempt, Refusal } from '../../base/refusal.js'
import { postdatedToOf } from '../../store/state.js'
import type { Space } from '../../store/store.js'
import { storeFull } from '../admission/room.js'
import type { ShardTime } from '../clock/shard-time.js'
import { filesOf } from '../commit/files.js'
import { growthOf } from '../commit/growth.js'
import { trafficOf } from '../commit/traffic.js'
import type { ShardContext } from '../context.js'
import type { Marker } from '../files/marker.js'
import { damageIn } from '../files/releases.js'
import type { Recovery } from '../recovery/recovery.js'
import type { Subscribers } from '../sockets/subscribers.js'
import { checkStampTime } from '../time.js'
import type { Witnessing } from '../witnessing/witnessing.js'
import { INCIDENTS_LISTED } from './incidents.js'
import { openErasures } from './open-erasures.js'
import type { ShardPeer, ShardStatus } from './status.js'

/** Of each peer's open erasures, this many are compared with those of other shards. The status is read often. */
const ERASURES_COMPARED = 200

interface Parts {
  subscribers: Subscribers
  time: ShardTime
  witnessing: Witnessing
  recovery: Recovery
  marker: Marker
}

/** Also works while the store is unreachable, using the last known state. */
export async function shardStatus(parts: Parts, context: ShardContext): Promise<ShardStatus> {
  const { subscribers, time, witnessing } = parts
  const { store, writer, clock, health, setup } = context
  const cluster = await context.cluster.status()
  const ifReadable = async <T>(read: () => Promise<T>): Promise<T | undefined> =>
    cluster.isCutOff ? undefined : read().catch(() => undefined)
  await ifReadable(writer.catchUp)
  const { head, decisions, sizes } = writer.shard
  const space = await store.space(0).catch((): Space => ({ used: 0, hasRoom: true }))
  const files = filesOf(writer)
  subscribers.noteContacts()
  const sockets = new Map(Object.entries(subscribers.countInto({})))
  const oldestIn = async (
    peer: string,
    { queued }: { queued: number },
    queue?: string,
  ): Promise<number | undefined> => {
    const first = { after: 0, most: 1, state: 'queued' } as const
    const oldest =
      queued > 0 ? await ifReadable(() => store.items(peer, first, queue ? 'work' : 'envelope', queue)) : []
    // If the oldest item cannot be read, it is at least as old as the last entry.
    return oldest ? oldest[0]?.queuedAt : head.at
  }
  // One beyond those that the console lists shows that there are more.
  const erasuresRead = setup().config.shards > 1 ? ERASURES_COMPARED : INCIDENTS_LISTED + 1
  const peers = new Map<string, ShardPeer>()
  for (const id of new Set([...setup().peers.keys(), ...writer.peers.keys()])) {
    const counts = writer.peer(id)
    const queues =
      counts.queues &&
      (await Promise.all(
        counts.queues.map(async (queue) => ({ ...queue, oldestQueuedAt: await oldestIn(id, queue, queue.id) })),
      ))
    const uploads = files.uploads.filter(({ peer }) => peer === id).length
    peers.set(id, {
      ...counts,
      queues,
      uploads,
      erasures: await ifReadable(() => openErasures(store, id, counts, erasuresRead)),
      sockets: sockets.get(id) ?? 0,
      oldestQueuedAt: await oldestIn(id, counts),
    })
  }
  const problems = [
    ...(await obstaclesOf(parts, context)),
    space.damage,
    ...damageIn(files, clock.now()),
    parts.marker.problem,
    ...(context.index === 0 ? [...context.documents.problems, ...(context.problems?.() ?? [])] : []),
    ...(cluster.faults ?? []),
    time.mayErase && (await ifReadable(() => time.deadlines.spared())),
  ].flatMap((each) => (each ? [{ code: each.code, message: each.message }] : []))
  return {
    ...{ problems, decisions, peers, store_bytes: space.used + files.bytes, ledger_entries: head.seq },
    postdatedTo: postdatedToOf([writer.shard], clock.now()),
    seen: health.all,
    traffic: trafficOf(writer, clock.now()),
    witnessed: await ifReadable(() => witnessing.log.status()),
    growth: {
      ...growthOf(sizes, space.used, clock.now()),
      used: space.used + files.bytes,
      limit: setup().limits().store_bytes,
      free: space.free,
    },
    cluster,
  }
}

/** The lasting problems that stop admission for all peers. */
export async function obstaclesOf(
  { recovery, time }: Parts,
  { store, writer, clock, setup, cluster }: ShardContext,
): Promise<Refusal[]> {
  const caught = (error: unknown): unknown => error
  const obstacles = [
    await cluster.confirm()?.catch(caught),
    time.doubt,
    attempt(() => checkStampTime(writer.shard.head.at, clock.now())),
    attempt(() => setup().signer(clock.now())),
    await store.space(0).then((space) => storeFull(setup(), space, filesOf(writer)), caught),
    await recovery.ready().catch(caught),
    // Only a commit shows that the store is writable again, and a gateway that is not ready gets no traffic to commit.
    writer.hasFailed && (await writer.submit((tx) => void tx.change()).catch(caught)),
  ]
  return obstacles.filter((each) => each instanceof Refusal)
}
