// Counts what waits for a peer, in its feed and in its work queues.
import { number, plural } from '../../base/text.js'
import type { Discard } from '../delivery/backlog.js'
import { causesOf } from './parked.js'
import type { PeerStatus } from './status.js'

export interface Waiting {
  /** A lower bound, because the status does not say whether the feed and the queues count the same envelopes. */
  count: number
  /** Such as "3 envelopes" or "at least 3 envelopes (1 in its feed, 3 in queue orders)". */
  words: string
}

/** The envelopes that a discard with this state or cause would give up. */
export function waitingFor(peer: PeerStatus, { state, cause }: Pick<Discard, 'state' | 'cause'> = {}): Waiting {
  const feed = { ...peer, place: 'its feed', depth: peer.backlog }
  const queues = (peer.queues ?? []).map((queue) => ({ ...queue, place: `queue ${queue.name}`, retrying_by_code: {} }))
  const places = [feed, ...queues].flatMap(({ place, depth, parked, parked_by_code, retrying_by_code }) => {
    const causes = causesOf(peer.id, { parked: parked_by_code, retrying: retrying_by_code })
    const byState = { queued: depth, parked, both: depth + parked }
    const count = cause
      ? causes.find(({ code, retries }) => code === cause.code && retries === cause.retries)?.count
      : byState[state ?? 'both']
    return count ? { place, count } : []
  })
  const count = Math.max(0, ...places.map((each) => each.count))
  const envelopes = plural(count, 'envelope')
  if (places.every(({ place }) => place === feed.place)) return { count, words: envelopes }
  const listed = places.map((each) => `${number(each.count)} in ${each.place}`).join(', ')
  return { count, words: `${places.length > 1 ? 'at least ' : ''}${envelopes} (${listed})` }
}

export function commandToDelete(hub: string, queue: string): string {
  // A name that begins with a hyphen would be read as a flag.
  return `stampgate queue delete ${queue.startsWith('-') ? `--peer ${hub} -- ${queue}` : `${queue} --peer ${hub}`}`
}
