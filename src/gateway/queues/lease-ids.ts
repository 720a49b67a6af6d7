// A lease's id names the shard, the queue and the item, and says which attempt it is. A queue's id is random, so a lease
// means nothing to any other queue.

export interface LeaseId {
  shard: number
  queue: string
  position: number
  /** The item's tag, which tells it from an item that took its place after a restore. `NOTICE` for an erasure notice. */
  tag: string
  attempt: number
}

export const NOTICE = 'erasure'

export function writeLeaseId({ shard, queue, position, tag, attempt }: LeaseId): string {
  return `${shard}.${queue}.${position}.${tag}.${attempt}`
}

export function readLeaseId(text: string): LeaseId | undefined {
  const [, shard, queue, position, tag, attempt] = /^(\d{1,3})\.(\w+)\.(\d{1,15})\.(\w+)\.(\d{1,15})$/.exec(text) ?? []
  if (!queue || !tag) return undefined
  return { shard: Number(shard), queue, position: Number(position), tag, attempt: Number(attempt) }
}
