// How far a stream has been read, what it removed unread, and which of its messages wait for their signer's card.
import type { ConsumerInfo, StreamInfo } from '@nats-io/jetstream'

/**
 * Beyond this many runs, the two nearest are merged. Reading the messages between them again yields only duplicates.
 */
const MAX_RUNS = 256

/** `count` of the messages numbered `first` to `last`. */
export type SeqRange = [first: number, last: number, count: number]

/** Kept in our own store, because the broker moves a consumer past what it purges. */
export interface Bookmark {
  /** The stream's name and time of creation. */
  stream: string
  /** Every message up to this number has been dealt with. */
  read: number
  /** How many messages after `read` were already removed when we first read the stream. They do not count as lost. */
  neverSeen?: number
  setAside: SeqRange[]
  /** A hash of the cards and routes with which the messages in `setAside` were last tried. */
  triedUnder?: string
}

export interface Loss {
  /** Absent if it is not known. */
  count?: number
  reason: string
}

/**
 * Where to resume, and what was lost since `saved`. Messages removed before we first read the stream do not count as
 * lost.
 */
export function resume(
  saved: Bookmark | undefined,
  { config, created, state }: StreamInfo,
  consumer: ConsumerInfo | undefined,
  isShared: boolean,
): { bookmark: Bookmark; losses: Loss[] } {
  const stream = `${config.name} ${created}`
  const removed = state.messages > 0 ? state.first_seq - 1 : state.last_seq
  const losses: Loss[] = []
  let bookmark: Bookmark = { stream, read: removed, neverSeen: state.num_deleted, setAside: [] }
  if (saved?.stream === stream && saved.read <= state.last_seq) bookmark = saved
  else if (consumer) bookmark = { setAside: [], ...saved, stream, read: acknowledged(consumer) }
  else if (saved) {
    if (saved.stream.startsWith(`${config.name} `)) bookmark = { stream, read: 0, setAside: [] }
    losses.push({
      count: saved.setAside.reduce((sum, [, , count]) => sum + count, 0),
      reason:
        'The stream was replaced. The count covers only messages that the gateway had set aside, and the old stream may have held more.',
    })
  }
  const { neverSeen, loss } = removedUnread(Math.max(removed - bookmark.read, 0), bookmark, isShared)
  return { bookmark: { ...bookmark, neverSeen, read: Math.max(bookmark.read, removed) }, losses: [...losses, ...loss] }
}

/** `removed` is undefined if it is not known. `isShared` says that the stream also has subjects that we skip. */
export function removedUnread(
  removed: number | undefined,
  { neverSeen = 0 }: Bookmark,
  isShared: boolean,
): { neverSeen: number; loss: Loss[] } {
  if (removed === undefined)
    return {
      neverSeen: 0,
      loss: [
        {
          reason:
            'The stream has too many gaps to list, so the gateway cannot count the unread messages that it removed.',
        },
      ],
    }
  const count = removed - neverSeen
  const doubt = isShared ? ' It takes other subjects too, so how many were for this gateway is not known.' : ''
  const reason = `The stream's limits, a purge or a delete removed these before they were read.${doubt}`
  return { neverSeen: Math.max(-count, 0), loss: count > 0 ? [{ count, reason }] : [] }
}

/** `numbers` ascend, and come after those in `runs`. */
export function withNumbers(runs: SeqRange[], numbers: number[]): SeqRange[] {
  const all = [...runs]
  const gapAfter = (index: number): number => (all[index + 1] as SeqRange)[0] - (all[index] as SeqRange)[1]
  const join = (index: number): void => {
    const [a, b] = all.slice(index, index + 2) as [SeqRange, SeqRange]
    all.splice(index, 2, [a[0], b[1], a[2] + b[2]])
  }
  for (const number of numbers) {
    all.push([number, number, 1])
    if (all.length > 1 && gapAfter(all.length - 2) === 1) join(all.length - 2)
    if (all.length <= MAX_RUNS) continue
    const gaps = all.slice(1).map((_, index) => gapAfter(index))
    join(gaps.indexOf(Math.min(...gaps)))
  }
  return all
}

function acknowledged({ ack_floor, config }: ConsumerInfo): number {
  return ack_floor.consumer_seq ? ack_floor.stream_seq : (config.opt_start_seq ?? 1) - 1
}
