// A lease's id names the shard, the queue and the item, and says which attempt it is. A queue's id is random, so a lease
// means nothing to any other queue.

export interface LeaseId {
  shard: number
  queue: string
  position: number
  /** Distinguishes the item from another that has taken its position after a restore. */
  tag: string
  attempt: number
}

const NOTICE = 'erasure'

/** The tag of an erasure notice. An envelope's tag is hexadecimal, so the two cannot be confused. */
export function noticeTag({ digest }: { digest: string }): string {
  return NOTICE + digest.slice(0, 10)
}

export function isForNotice({ tag }: LeaseId): boolean {
  return tag.startsWith(NOTICE)
}

export function writeLeaseId({ shard, queue, position, tag, attempt }: LeaseId): string {
  return `${shard}.${queue}.${position}.${tag}.${attempt}`
}

export function readLeaseId(text: string): LeaseId | undefined {
  const [, shard, queue, position, tag, attempt] = /^(\d{1,3})\.(\w+)\.(\d{1,15})\.(\w+)\.(\d{1,15})$/.exec(text) ?? []
  if (!queue || !tag) return undefined
  return { shard: Number(shard), queue, position: Number(position), tag, attempt: Number(attempt) }
}
