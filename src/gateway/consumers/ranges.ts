// Which parts of a feed a hub's sockets were really sent. An ack for earlier sockets counts only within those.
import { matchesTopic } from '../../envelope/topic.js'
import type { OpenRange, PeerState, SentRange } from '../../store/state.js'
import type { Transaction } from '../commit/transaction.js'
import type { Session } from './session.js'

/** A subscriber asks soon after its socket has closed, so only the latest are kept. */
const KEPT = 16

export function wasSent(ranges: SentRange[], position: number, topic: string): boolean {
  return ranges.some(
    ({ from, to, topics }) => from < position && position <= to && matchesTopic(topics ?? ['>'], topic),
  )
}

export function rangeOf({ start, position, topics }: Session): SentRange {
  return { topics, from: start, to: position }
}

/** Whether a socket that began so is written down as open. A full list may have had to let it go. */
export function isBegun({ reading }: PeerState, begun: OpenRange): boolean {
  return reading.length >= KEPT || reading.some((open) => isSameReader(open, begun) && open.from <= begun.from)
}

/** A crash leaves no word of how far a socket got, so where it began is written down before it is sent anything. */
export function beginRange(tx: Transaction, peer: string, begun: OpenRange): void {
  const { reading } = tx.peer(peer)
  if (reading.some((open) => isSameReader(open, begun) && open.from <= begun.from)) return
  tx.editPeer(peer).reading = [...reading.filter((open) => !isSameReader(open, begun)), begun].slice(-KEPT)
}

/** `others` are the peer's sockets that are still open on the same replica. */
export function endRange(tx: Transaction, peer: string, ended: SentRange & OpenRange, others: Session[]): void {
  const before = tx.peer(peer)
  const reading = others.some((other) => isSameFilter(other, ended))
    ? before.reading
    : before.reading.filter((open) => !isSameReader(open, ended))
  const sent = before.queued > 0 ? joined(before.sent, ended) : []
  if (JSON.stringify([reading, sent]) !== JSON.stringify([before.reading, before.sent]))
    Object.assign(tx.editPeer(peer), { reading, sent })
}

/** The chosen of the open stretches, for whose sockets all that can be said is that they got no further than the feed. */
export function atMost(
  { reading, tail }: PeerState,
  isChosen: (open: OpenRange) => boolean,
): (SentRange & OpenRange)[] {
  return reading.filter(isChosen).map((open) => ({ ...open, to: tail }))
}

function joined(ranges: SentRange[], added: SentRange): SentRange[] {
  if (added.to <= added.from) return ranges
  const touches = (other: SentRange): boolean =>
    isSameFilter(other, added) && other.from <= added.to && added.from <= other.to
  const parts = [added, ...ranges.filter(touches)]
  const whole = {
    topics: added.topics,
    from: Math.min(...parts.map(({ from }) => from)),
    to: Math.max(...parts.map(({ to }) => to)),
  }
  return [...ranges.filter((other) => !touches(other)), whole].slice(-KEPT)
}

function isSameReader(one: OpenRange, other: OpenRange): boolean {
  return one.replica === other.replica && isSameFilter(one, other)
}

export function isSameFilter(one: { topics?: string[] }, other: { topics?: string[] }): boolean {
  return String(one.topics) === String(other.topics)
}
