// Records which ranges of a feed a hub's sockets were sent. An ack for earlier sockets counts only within those ranges.
import { matchesTopic } from '../../envelope/topic.js'
import type { OpenRange, PeerState, SentRange } from '../../store/state.js'
import type { Transaction } from '../commit/transaction.js'
import type { Session } from './session.js'

/** A subscriber acknowledges soon after it reconnects, so only this many of the latest ranges are kept. */
const KEPT = 16

export function wasSent(ranges: SentRange[], position: number, topic: string): boolean {
  return ranges.some(
    ({ from, to, topics }) => from < position && position <= to && matchesTopic(topics ?? ['>'], topic),
  )
}

export function rangeOf({ start, position, topics }: Session): SentRange {
  return { topics, from: start, to: position }
}

/** Whether this range is recorded as open. A full list counts as yes, since the range may have been evicted from it. */
export function isBegun({ reading }: PeerState, begun: OpenRange): boolean {
  return reading.length >= KEPT || reading.some((open) => isSameReader(open, begun) && open.from <= begun.from)
}

/**
 * Records where a socket starts, before it is sent anything. After a crash, nothing else shows what it may have
 * received.
 */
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

/**
 * The chosen open ranges, each extended to the end of the feed. That is the most that their sockets can have been sent.
 */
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
