// Which parts of a feed a hub's sockets were really sent. An ack for earlier sockets counts only within those.
import { matchesTopic } from '../../envelope/topic.js'
import type { OpenStretch, PeerState, SentStretch } from '../../store/state.js'
import type { Draft } from '../commit/transaction.js'
import type { Session } from './session.js'

/** A subscriber asks soon after its socket has closed, so only the latest are kept. */
const KEPT = 16

export function wasSent(stretches: SentStretch[], position: number, topic: string): boolean {
  return stretches.some(
    ({ from, to, topics }) => from < position && position <= to && matchesTopic(topics ?? ['>'], topic),
  )
}

export function stretchOf({ start, position, topics }: Session): SentStretch {
  return { topics, from: start, to: position }
}

/** Whether a socket that began so is written down as open. A full list may have had to let it go. */
export function isBegun({ reading }: PeerState, begun: OpenStretch): boolean {
  return reading.length >= KEPT || reading.some((open) => isSameReader(open, begun) && open.from <= begun.from)
}

/** A crash leaves no word of how far a socket got, so where it began is written down before it is sent anything. */
export function beginStretch(draft: Draft, peer: string, begun: OpenStretch): void {
  const { reading } = draft.peer(peer)
  if (reading.some((open) => isSameReader(open, begun) && open.from <= begun.from)) return
  draft.editPeer(peer).reading = [...reading.filter((open) => !isSameReader(open, begun)), begun].slice(-KEPT)
}

/** `others` are the peer's sockets that are still open on the same replica. */
export function endStretch(draft: Draft, peer: string, ended: SentStretch & OpenStretch, others: Session[]): void {
  const before = draft.peer(peer)
  const reading = others.some((other) => isSameFilter(other, ended))
    ? before.reading
    : before.reading.filter((open) => !isSameReader(open, ended))
  const sent = before.queued > 0 ? joined(before.sent, ended) : []
  if (JSON.stringify([reading, sent]) !== JSON.stringify([before.reading, before.sent]))
    Object.assign(draft.editPeer(peer), { reading, sent })
}

/** The chosen of the open stretches, for whose sockets all that can be said is that they got no further than the feed. */
export function atMost(
  { reading, tail }: PeerState,
  isChosen: (open: OpenStretch) => boolean,
): (SentStretch & OpenStretch)[] {
  return reading.filter(isChosen).map((open) => ({ ...open, to: tail }))
}

function joined(stretches: SentStretch[], added: SentStretch): SentStretch[] {
  if (added.to <= added.from) return stretches
  const touches = (other: SentStretch): boolean =>
    isSameFilter(other, added) && other.from <= added.to && added.from <= other.to
  const parts = [added, ...stretches.filter(touches)]
  const whole = {
    topics: added.topics,
    from: Math.min(...parts.map(({ from }) => from)),
    to: Math.max(...parts.map(({ to }) => to)),
  }
  return [...stretches.filter((other) => !touches(other)), whole].slice(-KEPT)
}

function isSameReader(one: OpenStretch, other: OpenStretch): boolean {
  return one.replica === other.replica && isSameFilter(one, other)
}

export function isSameFilter(one: { topics?: string[] }, other: { topics?: string[] }): boolean {
  return String(one.topics) === String(other.topics)
}
