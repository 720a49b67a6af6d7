// Records what each of a hub's subscriptions may have received, and which of them still need the notice of an erasure.
import { matchesTopic } from '../../envelope/topic.js'
import type { Erasure, FeedItem, Untold } from '../../store/records.js'
import type { Transaction } from '../commit/transaction.js'

/** The name that all of a hub's subscribers without one share. */
export const UNNAMED = ''

/** Consumers are stored in pages of this size, because a hub may have thousands of names. */
const PER_NOTE = 64

/** A subscription that has had more patterns than this counts as taking all topics. */
const MAX_PATTERNS = 32

/**
 * The union of all the sockets that one subscription has had. It may overstate what was sent, but never understates it.
 */
export interface ConsumerState {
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

export async function consumersOf(tx: Transaction, hub: string): Promise<ConsumerState[]> {
  const consumers: ConsumerState[] = []
  for (let page = 0; consumers.length === page * PER_NOTE; page++)
    consumers.push(...((await tx.note<ConsumerState[]>(noteOf(hub, page))) ?? []))
  return consumers
}

/** Writes only the notes that differ. */
export async function reviseConsumers(
  tx: Transaction,
  hub: string,
  revise: (consumers: ConsumerState[]) => ConsumerState[],
): Promise<void> {
  const before = await consumersOf(tx, hub)
  const after = revise(before)
  for (let first = 0; first < Math.max(before.length, after.length); first += PER_NOTE) {
    const [was, is] = [before.slice(first, first + PER_NOTE), after.slice(first, first + PER_NOTE)]
    if (JSON.stringify(was) !== JSON.stringify(is))
      tx.change().notes.set(noteOf(hub, first / PER_NOTE), is.length > 0 ? is : undefined)
  }
}

export function withOpened(consumers: ConsumerState[], opened: ConsumerState): ConsumerState[] {
  const known = consumers.find(({ name }) => name === opened.name)
  if (!known) return [...consumers, opened]
  const patterns = known.topics && opened.topics && [...new Set([...known.topics, ...opened.topics])]
  const joined = {
    ...opened,
    topics: patterns && patterns.length <= MAX_PATTERNS ? patterns : undefined,
    from: Math.min(known.from, opened.from),
    to: known.to,
    openAt: [...new Set([...known.openAt, ...opened.openAt])],
  }
  return consumers.map((each) => (each === known ? joined : each))
}

/** `tail` is the end of the hub's feed, which no socket can have got past. */
export function withClosed(
  consumers: ConsumerState[],
  tail: number,
  isClosed: (name: string, at: string) => boolean,
): ConsumerState[] {
  return consumers.map((consumer) => {
    const openAt = consumer.openAt.filter((at) => !isClosed(consumer.name, at))
    return openAt.length < consumer.openAt.length ? { ...consumer, to: tail, openAt } : consumer
  })
}

/**
 * A call's request bypasses the feed, so it may reach a socket that started after it. A reply never goes to a socket.
 */
export function mayHaveTaken(
  { topics, from, to, openAt }: ConsumerState,
  { position, call }: FeedItem,
  topic: string,
): boolean {
  const isReached = (call ? call === 'request' : from < position) && (openAt.length > 0 || position <= to)
  return isReached && matchesTopic(topics ?? ['>'], topic)
}

function noteOf(hub: string, page: number): string {
  return `takers ${hub} ${page}`
}
