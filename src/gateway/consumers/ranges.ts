// Keeps a consumer's list of sent ranges short. The list may overstate what was sent, but never understates it.
import { matchesTopic } from '../../envelope/topic.js'
import type { FeedItem, SentRange } from '../../store/records.js'

/** The most open ranges, and the most exact closed ranges. A subscriber acknowledges soon after it reconnects. */
const KEPT = 16

/** A widened range with more patterns than this covers all topics. */
const MAX_PATTERNS = 32

type Filter = Pick<SentRange, 'topics'>

/** A call's request bypasses the feed, so it may reach a socket that started after it. A reply never goes to a socket. */
export function mayHaveBeenSent(
  ranges: SentRange[],
  { position, call }: Pick<FeedItem, 'position' | 'call'>,
  topic: string,
): boolean {
  return ranges.some(
    ({ topics = ['>'], from, to = position }) =>
      (call ? call === 'request' : from < position) && position <= to && matchesTopic(topics, topic),
  )
}

/** A widened range must not make an envelope count as delivered, because it covers envelopes that no socket had. */
export function isExact({ isWidened }: SentRange): boolean {
  return !isWidened
}

/** Whether an open range stands for a socket with this filter. */
export function covers(range: SentRange, filter: Filter): boolean {
  return range.isWidened || isSameFilter(range, filter)
}

export function withOpened(ranges: SentRange[], opened: SentRange): SentRange[] {
  const open = ranges.filter(({ openAt }) => openAt === opened.openAt)
  const same = open.find((range) => isExact(range) && isSameFilter(range, opened))
  if (same) return ranges.map((range) => (range === same ? { ...same, from: Math.min(same.from, opened.from) } : range))
  if (open.length < KEPT) return [...ranges, opened]
  const merged = open.filter(({ isWidened }) => isWidened)
  const others = ranges.filter((range) => !merged.includes(range))
  return [...others, { ...widen([...merged, opened]), to: undefined, openAt: opened.openAt }]
}

/**
 * Adds a closed range, and merges the oldest closed ranges into one widened range. Exact ranges matter only for queued
 * envelopes, so all are merged if nothing is queued.
 */
export function withClosed(ranges: SentRange[], added: SentRange, isAnyQueued: boolean): SentRange[] {
  const closed = ranges.filter(({ openAt }) => openAt === undefined)
  const touching = closed.filter((range) => touches(range, added))
  const { from, to } = widen([added, ...touching])
  const all = [...closed.filter((range) => !touching.includes(range)), { ...added, from, to }]
  const recent = isAnyQueued ? all.filter(isExact).slice(-KEPT) : []
  const old = all.filter((range) => !recent.includes(range))
  return [...(old.length > 0 ? [widen(old)] : []), ...recent, ...ranges.filter(({ openAt }) => openAt !== undefined)]
}

/** Closes the chosen open ranges at the end of the feed. That is the most that their sockets can have been sent. */
export function withLost(
  ranges: SentRange[],
  isLost: (open: SentRange) => boolean,
  { tail, queued }: { tail: number; queued: number },
): SentRange[] {
  const lost = ranges.filter((range) => range.openAt !== undefined && isLost(range))
  return lost.reduce(
    (rest, { openAt: _, ...range }) => withClosed(rest, { ...range, to: tail }, queued > 0),
    ranges.filter((range) => !lost.includes(range)),
  )
}

function touches(one: SentRange, other: SentRange): boolean {
  const isAdjacent = one.from <= (other.to as number) && other.from <= (one.to as number)
  return isAdjacent && isExact(one) && isExact(other) && isSameFilter(one, other)
}

function widen(ranges: SentRange[]): SentRange {
  const patterns = [...new Set(ranges.flatMap(({ topics = ['>'] }) => topics))]
  return {
    topics: patterns.includes('>') || patterns.length > MAX_PATTERNS ? undefined : patterns,
    from: Math.min(...ranges.map(({ from }) => from)),
    to: Math.max(...ranges.map(({ to = 0 }) => to)),
    isWidened: true,
  }
}

function isSameFilter(one: Filter, other: Filter): boolean {
  return String(one.topics) === String(other.topics)
}
