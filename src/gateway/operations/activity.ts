// What the console shows of a shard beside its status.
import type { Entry } from '../../evidence/entry.js'
import type { EnvelopeRecord, ShardState } from '../../store/records.js'
import type { StoreReader } from '../../store/store.js'

const SHOWN = { entries: 60, parked: 20 }

export interface Activity {
  /** Newest first. */
  recent: Entry[]
  parked: { peer: string; messageId: string; topic: string; digest: string; code?: string }[]
}

export async function activity(store: StoreReader, { head, floor }: ShardState, peers: string[]): Promise<Activity> {
  const lines = await store.lines(Math.max(head.seq - SHOWN.entries, floor.seq) + 1, head.seq, Number.POSITIVE_INFINITY)
  const parked: Activity['parked'] = []
  for (const peer of peers) {
    for (const { envelope, code } of await store.feed(peer, 0, SHOWN.parked, 'parked')) {
      const records = (await store.records([envelope])) as EnvelopeRecord[]
      parked.push(...records.map(({ messageId, topic, digest }) => ({ peer, messageId, topic, digest, code })))
    }
  }
  return { recent: lines.map((line) => JSON.parse(line) as Entry).reverse(), parked }
}
