// Who has yet to hear of an erasure. Each peer has a second feed for that, so any number can wait out an outage.

import { hasOutlet } from '../../config/setup.js'
import {
  byId,
  copyItem,
  type ErasableRecord,
  type Erasure,
  type FeedItem,
  isAccepted,
  isErasable,
  noticeFeedOf,
  originOf,
  peerOfNotice,
  UNKNOWN_LIFE_MS,
  type Untold,
} from '../../store/records.js'
import type { Draft } from '../commit/transaction.js'
import { type Taker, untoldAt } from '../consumers/consumers.js'
import { UNSUPPORTED } from './requests.js'

/** A notice is `queued` while it is tried, `parked` once the peer cannot confirm, and `delivered` when all is said. */
type NoticeState = 'queued' | 'parked' | 'delivered'

/** As this commit has left it so far. Unlike `draft.edit`, it makes no commit. */
export function erasureIn({ changes }: Draft, record: ErasableRecord): Erasure {
  return (changes.records.get(record.id) ?? record).erasure as Erasure
}

/** Does nothing if the peer has one already. `takers` are those of a hub's subscriptions that may have the envelope. */
export function addNotice(draft: Draft, record: ErasableRecord, peer: string, takers: Taker[] = []): void {
  const erasure = erasureIn(draft, record)
  if (erasure.gateways.includes(peer) || erasure.hubs.includes(peer)) return
  // One that has been removed counts as a gateway, unless it has subscribed as a hub.
  const known = draft.setup.peers.get(peer)
  const kind = (known?.gateway ?? takers.length === 0) ? 'gateways' : 'hubs'
  draft.edit(record).erasure = { ...erasure, [kind]: [...erasure[kind], peer] }
  const { tail = 0, queued = 0, parked = 0 } = draft.peer(peer).notices ?? {}
  draft.editPeer(peer).notices = { tail: tail + 1, queued: queued + 1, parked }
  wakeNotifier(draft)
  const unstamped = { tag: '', sender: '', keyId: '', toLocation: '', signature: '', entry: record.id }
  const place = { peer: noticeFeedOf(peer), position: tail + 1, envelope: record.id }
  const notice = copyItem({ ...unstamped, ...place, state: 'queued', queuedAt: draft.now })
  draft.putItem(notice, true)
  if (kind === 'gateways') return
  const subscriptions = takers.map(({ name, hears }) => ({ hub: peer, name, code: hears ? undefined : UNSUPPORTED }))
  const others = takers.length === 0 || hasOutlet(known) ? [{ hub: peer }] : []
  reviseUntold(draft, record, notice, () => [...subscriptions, ...others])
}

/** It looks at the feeds only when this count has moved, whichever replica moved it. */
function wakeNotifier({ shard }: Draft): void {
  shard.notices = (shard.notices ?? 0) + 1
}

/** Changes who at a hub is still untold, and with that the state of its notice. */
export function reviseUntold(
  draft: Draft,
  record: ErasableRecord,
  notice: FeedItem,
  revise: (untold: Untold[]) => Untold[],
): void {
  const [{ digest }, origin, to] = [record, originOf(record), peerOfNotice(notice) as string]
  const erasure = erasureIn(draft, record)
  const untold = revise(untoldAt(erasure, to))
  if (JSON.stringify(untold) === JSON.stringify(untoldAt(erasure, to))) return
  const atOtherHubs = erasure.untold?.filter(({ hub }) => hub !== to) ?? []
  const revised: Erasure = { ...erasure, untold: [...atOtherHubs, ...untold] }
  draft.edit(record).erasure = revised

  const code = untold.every((each) => each.code) ? untold[0]?.code : undefined
  const state = untold.length === 0 ? 'delivered' : code ? 'parked' : 'queued'
  if (!changeNotice(draft, record, notice, state, code)) return
  if (code) draft.append('erasure-unconfirmed', { digest, origin, to, code })
  else if (state === 'delivered') draft.append('erasure-told', { digest, origin, to })
}

/** The same for each of a hub's notices that is in one of these states. */
export async function reviseAllUntold(
  draft: Draft,
  hub: string,
  states: NoticeState[],
  revise: (untold: Untold[], record: ErasableRecord) => Untold[],
): Promise<void> {
  for (const [record, notice] of await noticesOf(draft, hub, states))
    reviseUntold(draft, record, notice, (untold) => revise(untold, record))
}

/** A gateway that has lost history may hold again what it has confirmed as erased, until that expires. */
export async function askAgain(draft: Draft, gateway: string): Promise<void> {
  for (const [record, notice] of await noticesOf(draft, gateway, ['delivered']))
    if (expiryOf(record) > draft.now && changeNotice(draft, record, notice, 'queued')) wakeNotifier(draft)
}

/** For an envelope that has never been seen, this is a generous guess. */
export function expiryOf(record: ErasableRecord): number {
  if (isAccepted(record)) return record.policy.expires_at
  return record.lost?.expiresAt ?? (record.erasure?.at ?? 0) + UNKNOWN_LIFE_MS
}

/** Those in these states, and any that this commit has changed. */
async function noticesOf(draft: Draft, peer: string, states: NoticeState[]): Promise<[ErasableRecord, FeedItem][]> {
  const [feed, count] = [noticeFeedOf(peer), draft.peer(peer).notices?.tail ?? 0]
  const notices = new Map(draft.changes.items.get(feed))
  for (const state of count > 0 ? states : [])
    for (const notice of (await draft.feed(feed, 0, count, state)).items) notices.set(notice.position, notice)
  const records = byId((await draft.records([...notices.values()].map(({ envelope }) => envelope))).filter(isErasable))
  return [...notices.values()].flatMap((notice) => {
    const record = records.get(notice.envelope)
    return record ? [[record, notice]] : []
  })
}

/** Returns whether that is news. */
export function changeNotice(
  draft: Draft,
  record: ErasableRecord,
  notice: FeedItem,
  state: NoticeState,
  code?: string,
): boolean {
  if (notice.state === state && notice.code === code) return false
  // A prune in the same commit then leaves the record and its items alone.
  draft.edit(record)
  const changed = Object.assign(copyItem(notice), { state, code, settledAt: draft.now })
  countNotice(draft, notice, -1)
  countNotice(draft, changed, 1)
  draft.putItem(changed)
  return true
}

/** Does nothing for an item that is no open notice. */
export function countNotice(draft: Draft, item: FeedItem, by: 1 | -1): void {
  const [peer, { state }] = [peerOfNotice(item), item]
  if (peer === undefined || (state !== 'queued' && state !== 'parked')) return
  const counts = { tail: 0, queued: 0, parked: 0, ...draft.peer(peer).notices }
  draft.editPeer(peer).notices = { ...counts, [state]: counts[state] + by }
}

/** Whether this is a notice that someone known is expected to answer. An operator can remove each such one. */
export function isAwaited({ setup }: Draft, erasure: Erasure, item: FeedItem): boolean {
  const peer = peerOfNotice(item)
  if (peer === undefined || item.state !== 'queued') return false
  const isKnown = (name?: string): boolean => (name === undefined ? hasOutlet(setup.peers.get(peer)) : name.length > 0)
  return !erasure.hubs.includes(peer) || untoldAt(erasure, peer).some(({ name, code }) => !code && isKnown(name))
}
