// What each of a hub's subscriptions may have taken, and which of them have yet to be told of its erasure.
import { matchesTopic } from '../../envelope/topic.js'
import type { Erasure, FeedItem, Untold } from '../../store/records.js'
import type { Draft } from '../commit/transaction.js'

/** The name that all of a hub's subscribers without one share. */
export const UNNAMED = ''

/** A hub may have thousands of names, which must not make one large row. */
const PER_NOTE = 64

/** A subscription that has had more patterns than this counts as taking all topics. */
const MAX_PATTERNS = 32

/** All sockets that one subscription has had, taken together. It errs towards more. */
export interface Taker {
  name: string
  topics?: string[]
  /** Nothing up to `from` was sent, and unless a socket is open, nothing after `to`. */
  from: number
  to: number
  /** The replicas where it has a socket open. A gateway without replicas is ''. */
  openAt: string[]
  /** Whether its latest socket said that it answers notices. */
  hears: boolean
}

export function untoldAt(erasure: Erasure | undefined, hub: string): Untold[] {
  return erasure?.untold?.filter((each) => each.hub === hub) ?? []
}

export async function takersOf(draft: Draft, hub: string): Promise<Taker[]> {
  const takers: Taker[] = []
  for (let page = 0; takers.length === page * PER_NOTE; page++)
    takers.push(...((await draft.note<Taker[]>(noteOf(hub, page))) ?? []))
  return takers
}

/** Writes only the notes that differ. */
export async function reviseTakers(draft: Draft, hub: string, revise: (takers: Taker[]) => Taker[]): Promise<void> {
  const before = await takersOf(draft, hub)
  const after = revise(before)
  for (let first = 0; first < Math.max(before.length, after.length); first += PER_NOTE) {
    const [was, is] = [before.slice(first, first + PER_NOTE), after.slice(first, first + PER_NOTE)]
    if (JSON.stringify(was) !== JSON.stringify(is))
      draft.change().notes.set(noteOf(hub, first / PER_NOTE), is.length > 0 ? is : undefined)
  }
}

export function withOpened(takers: Taker[], opened: Taker): Taker[] {
  const known = takers.find(({ name }) => name === opened.name)
  if (!known) return [...takers, opened]
  const patterns = known.topics && opened.topics && [...new Set([...known.topics, ...opened.topics])]
  const joined = {
    ...opened,
    topics: patterns && patterns.length <= MAX_PATTERNS ? patterns : undefined,
    from: Math.min(known.from, opened.from),
    to: known.to,
    openAt: [...new Set([...known.openAt, ...opened.openAt])],
  }
  return takers.map((each) => (each === known ? joined : each))
}

/** `tail` is the end of the hub's feed, which no socket can have got past. */
export function withClosed(takers: Taker[], tail: number, isClosed: (name: string, at: string) => boolean): Taker[] {
  return takers.map((taker) => {
    const openAt = taker.openAt.filter((at) => !isClosed(taker.name, at))
    return openAt.length < taker.openAt.length ? { ...taker, to: tail, openAt } : taker
  })
}

/** A request is sent out of turn, wherever a socket began, and a reply never goes to a socket. */
export function mayHaveTaken(
  { topics, from, to, openAt }: Taker,
  { position, call }: FeedItem,
  topic: string,
): boolean {
  const isReached = (call ? call === 'request' : from < position) && (openAt.length > 0 || position <= to)
  return isReached && matchesTopic(topics ?? ['>'], topic)
}

function noteOf(hub: string, page: number): string {
  return `takers ${hub} ${page}`
}
