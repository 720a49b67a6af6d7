// Tracks which peers still need a notice of an erasure. Notices are items of the peer's queue, so any number of
// them can wait out an outage.

import { hasDeliveryLink } from '../../config/setup.js'
import {
  byId,
  type Consumer,
  type ErasableRecord,
  type Erasure,
  isAccepted,
  isErasable,
  isSubjectRecord,
  type Notice,
  originOf,
  UNKNOWN_LIFE_MS,
  type Untold,
} from '../../store/records.js'
import type { Transaction } from '../commit/transaction.js'
import { untoldAt } from '../consumers/consumers.js'
import { UNSUPPORTED } from './requests.js'

type NoticeState = Notice['state']

/** The record's erasure, with this transaction's changes. Unlike `tx.edit`, it does not force a commit. */
export function erasureIn({ changes }: Transaction, record: ErasableRecord): Erasure {
  return (changes.records.get(record.id) ?? record).erasure as Erasure
}

/** Queues a notice, unless the peer has one. `consumers` are the hub's subscriptions that may have the envelope. */
export function addNotice(tx: Transaction, record: ErasableRecord, peer: string, consumers: Consumer[] = []): void {
  const erasure = erasureIn(tx, record)
  if (erasure.gateways.includes(peer) || erasure.hubs.includes(peer)) return
  // A peer that was removed from the settings counts as a gateway, unless it has subscribed as a hub.
  const known = tx.setup.peers.get(peer)
  const kind = (known?.gateway ?? consumers.length === 0) ? 'gateways' : 'hubs'
  tx.edit(record).erasure = { ...erasure, [kind]: [...erasure[kind], peer] }
  const { tail = 0, queued = 0, parked = 0 } = tx.peer(peer).notices ?? {}
  tx.editPeer(peer).notices = { tail: tail + 1, queued: queued + 1, parked }
  const notice: Notice = {
    type: 'notice',
    peer,
    position: tail + 1,
    envelope: record.id,
    state: 'queued',
    queuedAt: tx.now,
  }
  tx.putItem(notice, true)
  if (kind === 'gateways') return
  const subscriptions = consumers.map(({ name, answersNotices }) => ({
    hub: peer,
    name,
    code: answersNotices ? undefined : UNSUPPORTED,
  }))
  const others = consumers.length === 0 || hasDeliveryLink(known) ? [{ hub: peer }] : []
  reviseUntold(tx, record, notice, () => [...subscriptions, ...others])
}

/** Updates which of a hub's recipients have not acknowledged the notice, and sets the notice's state to match. */
export function reviseUntold(
  tx: Transaction,
  record: ErasableRecord,
  notice: Notice,
  revise: (untold: Untold[]) => Untold[],
): void {
  const [{ digest }, origin, to] = [record, originOf(record), notice.peer]
  const erasure = erasureIn(tx, record)
  const untold = revise(untoldAt(erasure, to))
  if (JSON.stringify(untold) === JSON.stringify(untoldAt(erasure, to))) return
  const atOtherHubs = erasure.untold?.filter(({ hub }) => hub !== to) ?? []
  const revised: Erasure = { ...erasure, untold: [...atOtherHubs, ...untold] }
  tx.edit(record).erasure = revised

  const code = untold.every((each) => each.code) ? untold[0]?.code : undefined
  const state = untold.length === 0 ? 'delivered' : code ? 'parked' : 'queued'
  if (!changeNotice(tx, record, notice, state, code)) return
  if (code) tx.append('erasure-unconfirmed', { digest, origin, to, code })
  else if (state === 'delivered') tx.append('erasure-told', { digest, origin, to })
}

/** Applies `reviseUntold` to each of a hub's notices that is in one of these states. */
export async function reviseAllUntold(
  tx: Transaction,
  hub: string,
  states: NoticeState[],
  revise: (untold: Untold[], record: ErasableRecord) => Untold[],
): Promise<void> {
  for (const [record, notice] of await noticesOf(tx, hub, states))
    reviseUntold(tx, record, notice, (untold) => revise(untold, record))
}

/** Queues a restored gateway's notices again: it may once more hold unexpired envelopes that it confirmed as erased. */
export async function askAgain(tx: Transaction, gateway: string): Promise<void> {
  for (const [record, notice] of await noticesOf(tx, gateway, ['delivered']))
    if (expiryOf(record) > tx.now) changeNotice(tx, record, notice, 'queued')
}

/** For an envelope that has never been seen, this is a generous guess. */
export function expiryOf(record: ErasableRecord): number {
  if (isAccepted(record)) return record.policy.expires_at
  return record.lost?.expiresAt ?? (record.erasure?.at ?? 0) + UNKNOWN_LIFE_MS
}

/** The peer's notices in these states, and any that this transaction has changed. */
async function noticesOf(tx: Transaction, peer: string, states: NoticeState[]): Promise<[ErasableRecord, Notice][]> {
  const count = tx.peer(peer).notices?.tail ?? 0
  const notices = new Map(tx.changes.notices.get(peer))
  for (const state of count > 0 ? states : [])
    for (const notice of (await tx.feed(peer, 0, count, state, 'notice')).items) notices.set(notice.position, notice)
  const records = byId((await tx.records([...notices.values()].map(({ envelope }) => envelope))).filter(isErasable))
  return [...notices.values()].flatMap((notice) => {
    const record = records.get(notice.envelope)
    return record ? [[record, notice]] : []
  })
}

/** Returns whether the notice changed. */
export function changeNotice(
  tx: Transaction,
  record: ErasableRecord,
  notice: Notice,
  state: NoticeState,
  code?: string,
): boolean {
  if (notice.state === state && notice.code === code) return false
  // Marking the record as edited stops a prune in the same commit from removing it and its items.
  const edited = tx.edit(record)
  // The gateway now forgets what this peer has had about the person.
  if (state === 'delivered' && isSubjectRecord(edited))
    edited.subject = {
      ...edited.subject,
      exchanges: edited.subject.exchanges.filter(({ peer }) => peer !== notice.peer),
    }
  const changed = { ...notice, state, code, settledAt: tx.now }
  countNotice(tx, notice, -1)
  countNotice(tx, changed, 1)
  tx.putItem(changed)
  return true
}

/** Updates the peer's counts of queued and parked notices. */
export function countNotice(tx: Transaction, { peer, state }: Notice, by: 1 | -1): void {
  if (state === 'delivered') return
  const counts = { tail: 0, queued: 0, parked: 0, ...tx.peer(peer).notices }
  tx.editPeer(peer).notices = { ...counts, [state]: counts[state] + by }
}

/**
 * Whether a gateway, a link or a named subscription still has to answer the notice. An operator can remove any
 * of those, so the wait can always be ended.
 */
export function isAwaited({ setup }: Transaction, erasure: Erasure, { peer, state }: Notice): boolean {
  if (state !== 'queued') return false
  const isKnown = (name?: string): boolean =>
    name === undefined ? hasDeliveryLink(setup.peers.get(peer)) : name.length > 0
  return !erasure.hubs.includes(peer) || untoldAt(erasure, peer).some(({ name, code }) => !code && isKnown(name))
}
