// What became of one envelope in each work queue of the hubs that it was released to.
import { isoTime } from '../../base/time.js'
import { matchesTopic } from '../../envelope/topic.js'
import type { EnvelopeRecord, FeedItem } from '../../store/records.js'
import type { PeerState } from '../../store/state.js'
import type { StoreReader } from '../../store/store.js'
import type { WorkItem } from '../../store/work.js'
import { consumerOfQueue } from '../consumers/consumers.js'

export interface QueueDestination extends Pick<WorkItem, 'peer' | 'state' | 'code' | 'attempts'> {
  queue: string
  at: string
}

export async function queuesWith(
  { store, peers }: { store: StoreReader; peers: ReadonlyMap<string, PeerState> },
  record: EnvelopeRecord,
  releases: FeedItem[],
): Promise<QueueDestination[]> {
  const latest = new Map(
    releases.flatMap((item) => (peers.get(item.peer)?.queues && !item.call ? [[item.peer, item]] : [])),
  )
  const work = latest.size > 0 ? await store.itemsOf([record.id], 'work') : []
  const found: QueueDestination[] = []
  for (const [peer, release] of latest)
    for (const { id, name: queue, topics, filledTo } of peers.get(peer)?.queues ?? []) {
      if (queue === undefined) continue
      const items = work.filter((item) => item.queue === id && item.state !== 'moved')
      for (const { state, code, position, attempts, settledAt, queuedAt } of items) {
        const [consumer] = state === 'queued' ? await store.consumers(peer, consumerOfQueue(queue)) : []
        const head = consumer?.progress?.heads.find((each) => each.position === position)
        found.push({
          peer,
          queue,
          state,
          code,
          attempts: attempts ?? head?.attempts,
          at: isoTime(settledAt ?? queuedAt),
        })
      }
      // A new queue has yet to reach the envelope.
      if (items.length === 0 && release.position > filledTo && release.stamp && matchesTopic(topics, record.topic))
        found.push({ peer, queue, state: 'queued', at: isoTime(release.queuedAt) })
    }
  return found
}
