// Builds consumer records from what releases 0.1.0 and 0.2.0 stored: each name's offset, the `takers` notes, and the
// ranges in each peer's state. The migrations of both stores use it.
import { ensure } from '../base/collections.js'
import { type Consumer, DELETED, type SentRange } from './records.js'
import { NEW_PEER, type PeerState } from './state.js'

export interface OldOffset {
  peer: string
  name: string
  position: number
}

/** All that one subscription's sockets may have been sent. */
interface Taker {
  name: string
  topics?: string[]
  from: number
  to: number
  openAt: string[]
  hears: boolean
}

/** The ranges of closed and of open sockets. They do not say which subscription each socket had. */
type OldPeer = PeerState & { sent?: SentRange[]; reading?: SentRange[] }

/** `takers` has the notes named `takers HUB PAGE`, by `HUB PAGE`. Every socket counts as lost in a crash. */
export function convertConsumers(
  peers: Map<string, OldPeer>,
  offsets: OldOffset[],
  takers: Map<string, unknown>,
): { peer: string; state: PeerState; consumers: Consumer[] }[] {
  const byPeer = new Map([...peers.keys()].map((peer) => [peer, new Map<string, Consumer>()]))
  const consumerOf = (peer: string, name: string): Consumer => {
    const consumers = ensure(byPeer, peer, () => new Map())
    return ensure(consumers, name, () => ({ name, sent: [] }))
  }
  for (const { peer, name, position } of offsets) consumerOf(peer, name).offset = position
  for (const [key, page] of takers) {
    const hub = key.slice(0, key.indexOf(' '))
    for (const { name, topics, from, to, openAt, hears } of page as Taker[]) {
      const range = { topics, from, to: openAt.length > 0 ? (peers.get(hub)?.tail ?? 0) : to, isWidened: true }
      Object.assign(consumerOf(hub, name), { answersNotices: hears, sent: [range] })
    }
  }
  return [...byPeer].map(([peer, consumers]) => {
    const { sent = [], reading = [], ...state }: OldPeer = peers.get(peer) ?? NEW_PEER
    const ranges = [...sent, ...reading.map(({ topics, from }) => ({ topics, from, to: state.tail }))]
    if (ranges.length > 0) consumerOf(peer, DELETED).sent = ranges
    const names = offsets.filter((offset) => offset.peer === peer).length
    return { peer, state: { ...state, names }, consumers: [...consumers.values()] }
  })
}
